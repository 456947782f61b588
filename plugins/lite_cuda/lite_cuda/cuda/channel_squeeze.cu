// The first half of a squeeze-and-excite block. Each block writes its partial sum of mean(x) @ weights[CHANNELS,
// HIDDEN] to out[tile, HIDDEN].
#include "common.cuh"
#include "channel_partition.cuh"

KERNEL channel_squeeze(const Args *table) {
    const Args a = read(table);
    DependentLaunch launch(a.order);
    float *sums = (float *)shared_memory(), *scratch = sums + THREADS * VECTOR, *means = scratch + THREADS;
    EACH_TILE (tile, a.tiles) {
        const Partition partition(a, tile);
        const int channels = minimum(PARTITION_CHANNELS, CHANNELS - partition.first_channel);
        const SmallMatrix<PARTITION_CHANNELS, HIDDEN> matrix(a.weights + partition.first_channel * HIDDEN, HIDDEN,
                                                             channels, HIDDEN);
        launch.wait_for_inputs();

        float own[VECTOR] = {};
        const auto *image = a.x + partition.sample * a.pixels * CHANNELS + partition.channel;
        for (int first = partition.first_pixel; partition.has_work && first < a.pixels;
             first += 4 * partition.pixel_step) {
            decltype(load<VECTOR>(image)) loaded[4];
            UNROLLED_FOR (i, 4) {
                const unsigned pixel = first + i * partition.pixel_step;
                loaded[i] = load_or_zero<VECTOR>(image + pixel * CHANNELS, pixel < (unsigned)a.pixels);
            }
            UNROLLED_FOR (i, 4)
                UNROLLED_FOR (c, VECTOR) own[c] += loaded[i][c];
        }
        UNROLLED_FOR (c, VECTOR) sums[threadIdx.x * VECTOR + c] = own[c];
        __syncthreads();
        sum_columns<PARTITION_CHANNELS>(
            PIXELS_AT_ONCE, scratch, [&](int row, int channel) { return sums[row * PARTITION_CHANNELS + channel]; },
            [&](int channel, float sum) { means[channel] = sum / a.pixels; });
        matrix.multiply(means, [&](int unit, float sum) { write(a.out + tile * HIDDEN + unit, sum); });
    }
}
