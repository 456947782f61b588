// The first half of a channel gate: each block's term of mean(x) @ weights[CHANNELS, HIDDEN], as out[tile, HIDDEN].
#include "common.cuh"
#include "slabs.cuh"

KERNEL squeeze(const Args *table) {
    const Args a = read(table);
    Turn turn(a.order);
    float *sums = (float *)shared_memory(), *scratch = sums + THREADS * VECTOR, *means = scratch + THREADS;
    EACH_TILE (tile, a.tiles) {
        const Slab slab(a, tile);
        const int channels = least(SLAB_CHANNELS, CHANNELS - slab.first_channel);
        const SmallMatrix<SLAB_CHANNELS, HIDDEN> matrix(a.weights + slab.first_channel * HIDDEN, HIDDEN, channels,
                                                        HIDDEN);
        turn.begin();

        float own[VECTOR] = {};
        const auto *image = a.x + slab.sample * a.pixels * CHANNELS + slab.channel;
        for (int first = slab.first_pixel; slab.has_work && first < a.pixels; first += 4 * slab.pixel_step) {
            decltype(load<VECTOR>(image)) loaded[4];
            UNROLLED_FOR (i, 4) {
                const unsigned pixel = first + i * slab.pixel_step;
                loaded[i] = load_or_zero<VECTOR>(image + pixel * CHANNELS, pixel < (unsigned)a.pixels);
            }
            UNROLLED_FOR (i, 4)
                UNROLLED_FOR (c, VECTOR) own[c] += loaded[i][c];
        }
        UNROLLED_FOR (c, VECTOR) sums[threadIdx.x * VECTOR + c] = own[c];
        __syncthreads();
        sum_columns<SLAB_CHANNELS>(
            SLAB_ROWS, scratch, [&](int row, int channel) { return sums[row * SLAB_CHANNELS + channel]; },
            [&](int channel, float sum) { means[channel] = sum / a.pixels; });
        matrix.multiply(means, [&](int unit, float sum) { write(a.out + tile * HIDDEN + unit, sum); });
    }
}
