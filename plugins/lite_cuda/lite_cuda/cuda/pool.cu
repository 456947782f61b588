// The maximum or average of sliding windows.
#include "common.cuh"
#include "images.cuh"

// A small window is loaded all at once, and a large one a pixel at a time.
constexpr int TAPS = WINDOW_Y * WINDOW_X, BATCH = TAPS <= 16 ? TAPS : 1;

KERNEL pool(const Args *table) {
    const Args a = read(table);
    DependentLaunch launch(a.order);
    EACH_ITEM (item, a.count) {
        const Pixel pixel(a, item);
        launch.wait_for_inputs();
        Pooled<IS_MAXIMUM> pooled;
        int counted = 0;
        UNROLLED_BY_4 for (int first = 0; first < TAPS; first += BATCH) {
            decltype(pixel.source(a, 0, 0)) loaded[BATCH];
            bool is_inside[BATCH];
            UNROLLED_FOR (i, BATCH) {
                const int y = pixel.y * STRIDE_Y - a.pad_y + (first + i) / WINDOW_X * DILATION_Y;
                const int x = pixel.x * STRIDE_X - a.pad_x + (first + i) % WINDOW_X * DILATION_X;
                is_inside[i] = within(y, a.height) & within(x, a.width);
                loaded[i] = pixel.source(a, y, x, is_inside[i]);
                counted += IS_EXCLUSIVE ? is_inside[i] : y < a.padded_height && x < a.padded_width;
            }
            UNROLLED_FOR (i, BATCH)
                if (is_inside[i]) pooled.add(loaded[i]);
        }
        pooled.store_over(a, item, counted);
    }
}
