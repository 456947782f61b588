// x[batch, pixels, channels] to out[batch, parts, channels rounded up to 4]: the sums of equal shares of the pixels.
// The second and third axes of the grid count the parts and the batch.

typedef struct {
    Offset x, out;
    int pixels, channels, parts, team;
} Arguments;

kernel void run(const Arguments a, global const float *restrict x, global float4 *restrict out) {
    SEEK(x), SEEK(out);
    local float4 slots[LARGEST_GROUP];
    const Team team = join_team(a.team, false);
    const int vectors = ceil_div(a.channels, 4), part = get_group_id(1), image = get_group_id(2);
    const int channel = 4 * team.job, left = a.channels - channel, share = ceil_div(a.pixels, a.parts);
    const int end = left > 0 ? min((part + 1) * share, a.pixels) : 0;
    x += image * a.pixels * a.channels + channel;

    float4 sum = 0;
#pragma unroll 4
    for (int i = part * share + team.member; i < end; i += team.size)
        sum += load_some(x + i * a.channels, left, ALIGNED);
    TEAM_REDUCE(team, slots, sum, PLUS);
    if (left > 0 && team.member == 0) out[(image * a.parts + part) * vectors + team.job] = sum;
}
