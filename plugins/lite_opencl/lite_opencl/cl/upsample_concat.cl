// One part of a fused upsample-and-concat: an elementwise chain over a channel scale and images that may be upsampled,
// written to a range of the result's channels. A work-group takes a range of the pixels and one partition of the
// channels, which has `vectors` vectors of four. It needs at least `vectors` work-items.
//
// The host generates `chain`, whose inputs are the scale if HAS_SCALE and then IMAGES images, and OPERANDS, which lists
// the first component of each input. It also generates `squeeze` and `excite`, the two activations of the
// squeeze-and-excite block. The rows of w2 are padded to a multiple of 4.

typedef struct {
    Offset partial_sums, b1, w2, b2, in0, in1, in2, in3, in4, in5, in6, in7, out;
    int height, width, channels, out_channels, vectors;
    int partial_count, partial_stride, hidden;
    int factors[8][2], strides[8][3];  // factors for y and x; strides for sample, y and x
} Arguments;

static inline int offset_in(const Arguments a, int i, int image, uint y, uint x) {
    const uint line = a.factors[i][0] == 1 ? y : y / a.factors[i][0];
    const uint column = a.factors[i][1] == 1 ? x : x / a.factors[i][1];
    return image * a.strides[i][0] + line * a.strides[i][1] + column * a.strides[i][2];
}

#define FETCH(i)              \
    operands[HAS_SCALE + i] = \
        i < IMAGES ? LOAD_SOME(in##i + offset_in(a, i, image, y, x) + channel, remaining, ALIGNED) : 0

kernel void run(const Arguments a, global const float *restrict partial_sums, global const b1_t *restrict b1,
                global const w2_t *restrict w2, global const b2_t *restrict b2, global const in0_t *restrict in0,
                global const in1_t *restrict in1, global const in2_t *restrict in2, global const in3_t *restrict in3,
                global const in4_t *restrict in4, global const in5_t *restrict in5, global const in6_t *restrict in6,
                global const in7_t *restrict in7, global out_t *restrict out) {
    SEEK(partial_sums), SEEK(b1), SEEK(w2), SEEK(b2), SEEK(out);
    SEEK(in0), SEEK(in1), SEEK(in2), SEEK(in3), SEEK(in4), SEEK(in5), SEEK(in6), SEEK(in7);
    const int id = get_local_id(0), group = get_local_size(0), image = get_group_id(2);
    const int members = group / a.vectors, member = id / a.vectors, vector = id - member * a.vectors;
    const int channel = 4 * (a.vectors * get_group_id(1) + vector), remaining = a.channels - channel;
    const bool active = remaining > 0 && member < members;

    float4 scale = 0;
#if HAS_SCALE
    local float4 slots[LARGEST_GROUP];
    local float units[LARGEST_GROUP];
    partial_sums += image * a.partial_stride;
    for (int start = 0; start < a.hidden; start += group) {
        const int count = min(group, a.hidden - start), helpers = group / count, helper = id / count;
        float sum = 0;
#pragma unroll 8
        for (int t = helper < helpers ? helper : a.partial_count; t < a.partial_count; t += helpers)
            sum += partial_sums[t * a.hidden + start + id - helper * count];
        units[id] = sum;
        SUM_ROWS(units, count, helpers);
        if (id < count) units[id] = squeeze(units[id] + LOAD(b1 + (start + id)));
        barrier(CLK_LOCAL_MEM_FENCE);
#pragma unroll 4
        for (int unit = member; active && unit < count; unit += members)
            scale += units[unit] * LOAD4(w2 + (start + unit) * ((a.channels + 3) & ~3) + channel);
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    slots[id] = scale;
    SUM_ROWS(slots, a.vectors, members);
    if (active) scale = slots[vector] + LOAD_SOME(b2 + channel, remaining, ALIGNED);
    scale = (float4)(excite(scale.x), excite(scale.y), excite(scale.z), excite(scale.w));
#endif

    const int pixels = a.height * a.width, share = ceil_div(pixels, get_num_groups(0));
    const int begin = get_group_id(0) * share, end = active ? min(begin + share, pixels) : 0;
    for (int pixel = begin + member; pixel < end; pixel += members) {
        const uint y = (uint)pixel / a.width, x = pixel - y * a.width;
        float4 operands[9], result = 0;
        operands[0] = scale;
        FETCH(0), FETCH(1), FETCH(2), FETCH(3), FETCH(4), FETCH(5), FETCH(6), FETCH(7);
        UNROLLED_FOR (channel_index, 4) {
            result = (float4)(result.yzw, chain(OPERANDS));
            UNROLLED_FOR (i, HAS_SCALE + IMAGES) operands[i] = operands[i].yzwx;
        }
        STORE_SOME(out + (image * pixels + pixel) * a.out_channels + channel, result, remaining, ALIGNED);
    }
}
