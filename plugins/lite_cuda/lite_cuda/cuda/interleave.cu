// Turns up to four planes, x[sample, PLANES, pixel], into out[sample, pixel, 4], padded with zeros.
#include "common.cuh"

KERNEL interleave(const Args *table) {
    const Args a = read(table);
    Turn turn(a.order);
    EACH_ITEM (item, a.count) {
        int sample = item;
        const int pixel = a.pixels.peel(sample);
        turn.begin();
        float values[4] = {};
        UNROLLED_FOR (plane, PLANES) values[plane] = read(a.x + (sample * PLANES + plane) * a.pixels.value + pixel);
        store(a.out + item * 4ll, values);
    }
}
