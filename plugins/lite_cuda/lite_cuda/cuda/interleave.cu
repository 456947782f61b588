// Interleaves a channels-first image of up to four channels, x[sample, PLANES, height, width], into pairs of pixels of
// four channels each, out[sample, height, pair, 8], padded with zeros. Each row starts with SHIFT pixels of padding.
#include "common.cuh"

KERNEL interleave(const Args *table) {
    const Args a = read(table);
    DependentLaunch launch(a.order);
    EACH_ITEM (item, a.count) {
        int sample = item;
        const int x = 2 * a.pairs.divmod(sample) - SHIFT, y = a.height.divmod(sample);
        launch.wait_for_inputs();
        float values[8] = {};
        UNROLLED_FOR (plane, PLANES) {
            const auto *from = a.x + ((sample * PLANES + plane) * a.height.value + y) * a.width + x;
            UNROLLED_FOR (i, 2) values[4 * i + plane] = load_or_zero<1>(from + i, within(x + i, a.width))[0];
        }
        store(a.out + item * 8ll, values);
    }
}
