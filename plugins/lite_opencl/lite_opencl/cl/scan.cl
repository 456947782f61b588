// Cumulative sums along the middle axis of x[outer, n, inner]. Each member of a team takes one range of that axis.

typedef struct {
    Offset x, out;
    int outer, n, inner, team;
} Arguments;

kernel void run(const Arguments a, global const T *restrict x, global T *restrict out) {
    SEEK(x), SEEK(out);
    local WRAPPING slots[LARGEST_GROUP];
    const Team team = join_team(a.team, a.inner == 1);
    const uint outer = team.job / a.inner, share = ceil_div(a.n, team.size), begin = team.member * share;
    const uint end = outer < a.outer ? min(begin + share, (uint)a.n) : 0;
    const uint start = outer * a.n * a.inner + (team.job - outer * a.inner);

    WRAPPING sum = 0;
    for (uint i = begin; i < end; i++) sum += x[start + i * a.inner];
    slots[get_local_id(0)] = sum;
    barrier(CLK_LOCAL_MEM_FENCE);
    sum = 0;
    for (int m = 0; m < team.member; m++) sum += slots[team.first + m * team.spacing];
    for (uint i = begin; i < end; i++) out[start + i * a.inner] = sum += x[start + i * a.inner];
}
