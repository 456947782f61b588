// The two small layers of a squeeze-and-excite block, on what channel_sums gave. The host defines `squeeze` and
// `excite`, and pads the weights' rows to a multiple of 4.
//
// The second axis of the grid counts the batch. Each work-group along the first works out the whole hidden layer,
// in a row of `room` of its own, and then its share of the result.

typedef struct {
    Offset sums, w1, b1, w2, b2, room, out;
    int pixels, parts, channels, hidden, outputs;
} Arguments;

// result[vectors] = x[depth] @ weight[depth][stride], or the sum of the weight's rows if there is no x.
static inline ALWAYS_INLINE void multiply(global const float *x, global const float4 *restrict weight, int depth, int stride,
                            int vectors, local float4 *slots, global float4 *result) {
    const int id = get_local_id(0), group = get_local_size(0);
    const int lanes = clamp(vectors, 1, group), members = group / lanes, member = id / lanes;
    for (int start = 0; start < vectors; start += lanes) {
        const int vector = start + id % lanes, end = vector < vectors && member < members ? depth : 0;
        float4 sum = 0;
#pragma unroll 8
        for (int k = member; k < end; k += members) sum += (x ? x[k] : 1) * weight[k * stride + vector];
        slots[id] = sum;
        barrier(CLK_LOCAL_MEM_FENCE);
        if (member == 0 && vector < vectors) {
            for (int m = 1; m < min(members, depth); m++) sum += slots[id + m * lanes];
            result[vector] = sum;
        }
        barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
    }
}

kernel void run(const Arguments a, global const float4 *restrict sums, global const float4 *restrict w1,
                global const float *restrict b1, global const float4 *restrict w2, global const float *restrict b2,
                global float4 *room, global float *restrict out) {
    SEEK(sums), SEEK(w1), SEEK(b1), SEEK(w2), SEEK(b2), SEEK(room), SEEK(out);
    local float4 slots[LARGEST_GROUP];
    const int id = get_local_id(0), group = get_local_size(0), image = get_group_id(1), shares = get_num_groups(0);
    const int ins = ceil_div(a.channels, 4), middles = ceil_div(a.hidden, 4), outs = ceil_div(a.outputs, 4);
    const int share = ceil_div(outs, shares), start = get_group_id(0) * share, count = min(share, outs - start);
    global float4 *totals = room + (image * shares + get_group_id(0)) * (ins + middles + share);
    global float *hidden = (global float *)(totals + ins), *gates = hidden + 4 * middles;

    multiply(0, sums + image * a.parts * ins, a.parts, ins, ins, slots, totals);
    multiply((global const float *)totals, w1, a.channels, middles, middles, slots, (global float4 *)hidden);
    for (int i = id; i < a.hidden; i += group) hidden[i] = squeeze(hidden[i] / a.pixels + b1[i]);
    barrier(CLK_GLOBAL_MEM_FENCE);
    multiply(hidden, w2 + start, a.hidden, outs, count, slots, (global float4 *)gates);
    for (int i = id; i < min(4 * count, a.outputs - 4 * start); i += group)
        out[image * a.outputs + 4 * start + i] = excite(gates[i] + b2[4 * start + i]);
}
