// Adaptive pooling: the maximum or average of each bin of a grid over the image.
#include "common.cuh"
#include "images.cuh"

struct Bin {
    int first, end;
    DEVICE Bin(long long index, int size, int bins)
        : first(index * size / bins), end(((index + 1) * size + bins - 1) / bins) {}
};

KERNEL adaptive_pool(const Args *table) {
    const Args a = read(table);
    DependentLaunch launch(a.order);
    EACH_ITEM (item, a.count) {
        const Pixel pixel(a, item);
        const Bin rows(pixel.y, a.height, a.out_height.value), columns(pixel.x, a.width, a.out_width.value);
        launch.wait_for_inputs();
        Pooled<IS_MAXIMUM> pooled;
        for (int y = rows.first; y < rows.end; y++)
            UNROLLED_BY_4 for (int x = columns.first; x < columns.end; x++) pooled.add(pixel.source(a, y, x));
        pooled.store_over(a, item, (rows.end - rows.first) * (columns.end - columns.first));
    }
}
