// The first half of a squeeze-and-excite block: partial sums out[batch, work-group, hidden] that add up to mean(x) @
// weight. A work-group takes a range of the pixels and one partition of the channels, which has `vectors` vectors of
// four. If it has fewer work-items than that, it takes several narrower partitions in turn.

typedef struct {
    Offset x, weight, out;
    int pixels, channels, hidden, vectors;
} Arguments;

kernel void run(const Arguments a, global const x_t *restrict x, global const weight_t *restrict weight,
                global float *restrict out) {
    SEEK(x), SEEK(weight), SEEK(out);
    local float4 slots[LARGEST_GROUP];
    const int id = get_local_id(0), group = get_local_size(0), image = get_group_id(2);
    const int vectors = min(a.vectors, group), members = group / vectors, member = id / vectors;
    const int share = ceil_div(a.pixels, get_num_groups(0)), begin = get_group_id(0) * share;
    const int first = 4 * vectors * get_group_id(1), step = 4 * vectors * get_num_groups(1);
    x += image * a.pixels * a.channels;
    out += ((image * get_num_groups(1) + get_group_id(1)) * get_num_groups(0) + get_group_id(0)) * a.hidden;

    int start = first;
    do {
        const int channel = start + 4 * (id - member * vectors), remaining = a.channels - channel;
        const int end = remaining > 0 && member < members ? min(begin + share, a.pixels) : 0;
        float4 sum = 0;
#pragma unroll 4
        for (int i = begin + member; i < end; i += members)
            sum += LOAD_SOME(x + channel + i * a.channels, remaining, ALIGNED);
        slots[id] = sum;
        SUM_ROWS(slots, vectors, members);

        const int count = min(4 * vectors, a.channels - start);
        for (int unit = id; unit < a.hidden; unit += group) {
            float partial = 0;
#pragma unroll 16
            for (int c = 0; c < count; c++)
                partial += ((local const float *)slots)[c] * LOAD(weight + ((start + c) * a.hidden + unit));
            out[unit] = (start == first ? 0 : out[unit]) + partial / a.pixels;
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        start += step;
    } while (start < a.channels);
}
