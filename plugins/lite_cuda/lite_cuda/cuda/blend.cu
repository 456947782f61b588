// An elementwise chain over images that may each be enlarged by whole factors, into some channels of the result.
// With HIDDEN units, the chain's first input is a channel gate, finished here from the terms that squeeze.cu left.
#include "common.cuh"
#include "slabs.cuh"

constexpr int UNITS = most(HIDDEN, 1);

struct Pixel {
    int sample, y, x, channel;
    template <int FACTOR_Y, int FACTOR_X>
    DEVICE int offset(const long long (&strides)[3]) const {
        const int row = (unsigned)y / FACTOR_Y, column = (unsigned)x / FACTOR_X;
        return sample * (int)strides[0] + row * (int)strides[1] + column * (int)strides[2] + channel;
    }
};

// Leaves the gate of the slab's channels in shared memory.
DEVICE const float *finish_gate(const Args &a, const Slab &slab, Turn &turn) {
    float *scratch = (float *)shared_memory(), *hidden = scratch + THREADS, *gate = hidden + UNITS;
    const int channels = least(SLAB_CHANNELS, CHANNELS - slab.first_channel);
    const SmallMatrix<UNITS, SLAB_CHANNELS> matrix(a.weights + slab.first_channel, CHANNELS, UNITS, channels);
    __syncthreads();
    for (int unit = threadIdx.x; unit < UNITS; unit += THREADS) hidden[unit] = read(a.hidden_bias + unit);
    if (threadIdx.x < channels) gate[threadIdx.x] = read(a.bias + slab.first_channel + threadIdx.x);
    turn.begin();

    const float *terms = a.terms + slab.sample * a.term_stride;
    sum_columns<UNITS>(
        a.term_count, scratch, [&](int term, int unit) { return read(terms + term * UNITS + unit); },
        [&](int unit, float sum) { hidden[unit] = squeeze_activation(hidden[unit] + sum); });
    matrix.multiply(hidden, [&](int channel, float sum) {
        if (channel < channels) gate[channel] = excite_activation(gate[channel] + sum);
    });
    __syncthreads();
    return gate;
}

KERNEL blend(const Args *table) {
    const Args a = read(table);
    Turn turn(a.order);
    EACH_TILE (tile, a.tiles) {
        const Slab slab(a, tile);
        float gate[VECTOR] = {};
        if constexpr (HIDDEN > 0) {
            const float *gates = finish_gate(a, slab, turn);
            if (slab.has_work)
                UNROLLED_FOR (c, VECTOR) gate[c] = gates[slab.channel - slab.first_channel + c];
        }
        turn.begin();

        for (int first = slab.first_pixel; slab.has_work && first < a.pixels; first += 4 * slab.pixel_step) {
            Operands operands[4];
            UNROLLED_FOR (i, 4) {
                int y = first + i * slab.pixel_step;
                if (!within(y, a.pixels)) break;
                const int x = a.width.peel(y);
                operands[i] = fetch(a, Pixel{slab.sample, y, x, slab.channel});
            }
            UNROLLED_FOR (i, 4) {
                const int pixel = first + i * slab.pixel_step;
                if (!within(pixel, a.pixels)) break;
                float results[VECTOR];
                UNROLLED_FOR (c, VECTOR) results[c] = combine(gate[c], operands[i], c);
                store(a.out + (slab.sample * a.pixels + pixel) * a.out_channels + slab.channel, results);
            }
        }
    }
}
