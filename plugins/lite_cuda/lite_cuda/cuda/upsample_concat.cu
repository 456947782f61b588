// One part of a fused upsample-and-concat: an elementwise chain over images, each of which may be upsampled by whole
// factors, written to a range of the result's channels.
//
// If HIDDEN > 0, the chain's first input is the channel scale of a squeeze-and-excite block with that many hidden
// units. It is computed here from the partial sums that channel_squeeze.cu wrote.
#include "common.cuh"
#include "channel_partition.cuh"

constexpr int UNITS = maximum(HIDDEN, 1);

struct Pixel {
    int sample, y, x, channel;
    template <int FACTOR_Y, int FACTOR_X>
    DEVICE int offset(const long long (&strides)[3]) const {
        const int row = (unsigned)y / FACTOR_Y, column = (unsigned)x / FACTOR_X;
        return sample * (int)strides[0] + row * (int)strides[1] + column * (int)strides[2] + channel;
    }
};

// Computes the scales of the partition's channels, and returns them in shared memory.
DEVICE const float *channel_scales(const Args &a, const Partition &partition, DependentLaunch &launch) {
    float *scratch = (float *)shared_memory(), *hidden = scratch + THREADS, *scale = hidden + UNITS;
    const int channels = minimum(PARTITION_CHANNELS, CHANNELS - partition.first_channel);
    const SmallMatrix<UNITS, PARTITION_CHANNELS> matrix(a.weights + partition.first_channel, CHANNELS, UNITS, channels);
    __syncthreads();
    for (int unit = threadIdx.x; unit < UNITS; unit += THREADS) hidden[unit] = read(a.hidden_bias + unit);
    if (threadIdx.x < channels) scale[threadIdx.x] = read(a.bias + partition.first_channel + threadIdx.x);
    launch.wait_for_inputs();

    const float *partial_sums = a.partial_sums + partition.sample * a.partial_stride;
    sum_columns<UNITS>(
        a.partial_count, scratch, [&](int partial, int unit) { return read(partial_sums + partial * UNITS + unit); },
        [&](int unit, float sum) { hidden[unit] = squeeze_activation(hidden[unit] + sum); });
    matrix.multiply(hidden, [&](int channel, float sum) {
        if (channel < channels) scale[channel] = excite_activation(scale[channel] + sum);
    });
    __syncthreads();
    return scale;
}

KERNEL upsample_concat(const Args *table) {
    const Args a = read(table);
    DependentLaunch launch(a.order);
    EACH_TILE (tile, a.tiles) {
        const Partition partition(a, tile);
        float scale[VECTOR] = {};
        if constexpr (HIDDEN > 0) {
            const float *scales = channel_scales(a, partition, launch);
            if (partition.has_work)
                UNROLLED_FOR (c, VECTOR) scale[c] = scales[partition.channel - partition.first_channel + c];
        }
        launch.wait_for_inputs();

        for (int first = partition.first_pixel; partition.has_work && first < a.pixels;
             first += 4 * partition.pixel_step) {
            Operands operands[4];
            UNROLLED_FOR (i, 4) {
                int y = first + i * partition.pixel_step;
                if (!within(y, a.pixels)) break;
                const int x = a.width.divmod(y);
                operands[i] = fetch(a, Pixel{partition.sample, y, x, partition.channel});
            }
            UNROLLED_FOR (i, 4) {
                const int pixel = first + i * partition.pixel_step;
                if (!within(pixel, a.pixels)) break;
                float results[VECTOR];
                UNROLLED_FOR (c, VECTOR) results[c] = combine(scale[c], operands[i], c);
                store(a.out + (partition.sample * a.pixels + pixel) * a.out_channels + partition.channel, results);
            }
        }
    }
}
