// arg_max or arg_min along the middle axis of x[outer, n, inner], of type T. NaN wins, and then the first of a tie.

typedef struct {
    Offset x, out;
    int outer, n, inner, team, largest;
} Arguments;

static inline bool beats(T a, T b, bool largest) { return b == b && (a != a || (largest ? a > b : a < b)); }

static inline int better(global const T *x, int stride, int i, int j, bool largest) {
    const int early = min(i, j), late = max(i, j);
    return beats(x[late * stride], x[early * stride], largest) ? late : early;
}

#define BETTER(i, j) better(x, a.inner, i, j, a.largest)

kernel void run(const Arguments a, global const T *restrict x, global long *restrict out) {
    SEEK(x), SEEK(out);
    local int slots[LARGEST_GROUP];
    const Team team = join_team(a.team, a.inner == 1);
    const uint outer = team.job / a.inner;
    const bool active = outer < a.outer;
    if (active) x += outer * a.n * a.inner + (team.job - outer * a.inner);

    int best = 0;
    T extreme = x[0];
    for (uint i = team.member; active && i < a.n; i += team.size)
        if (beats(x[i * a.inner], extreme, a.largest)) extreme = x[i * a.inner], best = i;
    TEAM_REDUCE(team, slots, best, BETTER);
    if (active && team.member == 0) out[team.job] = best;
}
