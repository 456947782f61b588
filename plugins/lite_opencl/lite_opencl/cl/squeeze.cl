// The first half of a squeeze-and-excite block: terms[batch, shares * slabs, hidden] that add up to mean(x) @ weight.
// A work-group takes one share of the pixels and one slab of `lanes` times four channels, and gives one term.

typedef struct {
    Offset x, weight, out;
    int pixels, channels, hidden, lanes;
} Arguments;

kernel void run(const Arguments a, global const float *restrict x, global const float *restrict weight,
                global float *restrict out) {
    SEEK(x), SEEK(weight), SEEK(out);
    local float4 slots[LARGEST_GROUP];
    const int id = get_local_id(0), group = get_local_size(0), image = get_group_id(2);
    const int members = group / a.lanes, member = id / a.lanes, start = 4 * a.lanes * get_group_id(1);
    const int channel = start + 4 * (id - member * a.lanes), left = a.channels - channel;
    const int share = ceil_div(a.pixels, get_num_groups(0)), begin = get_group_id(0) * share;
    const int end = left > 0 && member < members ? min(begin + share, a.pixels) : 0;
    x += image * a.pixels * a.channels + channel;

    float4 sum = 0;
#pragma unroll 4
    for (int i = begin + member; i < end; i += members) sum += load_some(x + i * a.channels, left, ALIGNED);
    slots[id] = sum;
    SUM_DOWN_LANES(slots, a.lanes, members);

    out += ((image * get_num_groups(1) + get_group_id(1)) * get_num_groups(0) + get_group_id(0)) * a.hidden;
    const int count = min(4 * a.lanes, a.channels - start);
    for (int unit = id; unit < a.hidden; unit += group) {
        float term = 0;
#pragma unroll 16
        for (int c = 0; c < count; c++) term += ((local const float *)slots)[c] * weight[(start + c) * a.hidden + unit];
        out[unit] = term / a.pixels;
    }
}
