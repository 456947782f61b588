// arg_max or arg_min along the middle axis of x[outer, n, inner], of type T. NaN wins, and then the first of a tie.
//
// It writes out[outer, parts, inner], where each part covers an equal range of n. A second launch then chooses among
// the `candidates` positions that the first has written to `found`.

typedef struct {
    Offset x, out, found;
    int outer, n, inner, parts, team, largest, candidates;
} Arguments;

static inline bool beats(T a, T b, bool largest) { return b == b && (a != a || (largest ? a > b : a < b)); }

static inline int better(global const T *x, int stride, int i, int j, bool largest) {
    const int early = min(i, j), late = max(i, j);
    return beats(x[late * stride], x[early * stride], largest) ? late : early;
}

#define BETTER(i, j) better(x, a.inner, i, j, a.largest)

kernel void run(const Arguments a, global const T *restrict x, global long *restrict out, global const long *found) {
    SEEK(x), SEEK(out), SEEK(found);
    local int slots[LARGEST_GROUP];
    const Team team = join_team(a.team, a.inner == 1);
    const uint row = team.job / a.inner, column = team.job - row * a.inner, outer = row / a.parts;
    const bool active = outer < a.outer;
    const uint share = ceil_div(a.n, a.parts), begin = (row - outer * a.parts) * share;
    const uint end = active && !a.candidates ? min(begin + share, (uint)a.n) : 0;
    if (active) x += outer * a.n * a.inner + column;

    int best = 0;
    T extreme = x[0];
#pragma unroll 4
    for (uint i = begin + team.member; i < end; i += team.size) {
        const T value = x[i * a.inner];
        if (beats(value, extreme, a.largest)) extreme = value, best = i;
    }
    for (uint i = team.member; active && i < a.candidates; i += team.size)
        best = BETTER(best, (int)found[(outer * a.candidates + i) * a.inner + column]);
    TEAM_REDUCE(team, slots, best, BETTER);
    if (active && team.member == 0) out[team.job] = best;
}
