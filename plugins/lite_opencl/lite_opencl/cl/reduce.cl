// Reduces x[outer, n, inner] to out[outer, parts, inner], where each part covers an equal range of n. Elements have the
// type T, whose range is LOWEST to HIGHEST. Sums and products use the type WRAPPING, in which overflow is defined.

typedef struct {
    Offset x, out;
    int outer, n, inner, parts, team;
    int op;       // sum, product, maximum, minimum
    int divisor;  // of a mean, else 1
} Arguments;

static inline T combine(int op, T a, T b) {
    if (op == 0) return (WRAPPING)a + (WRAPPING)b;
    if (op == 1) return (WRAPPING)a * (WRAPPING)b;
    return (op == 2 ? a > b : a < b) || a != a ? a : b;
}

#define COMBINE(x, y) combine(a.op, x, y)
#define HELD 8  // how many loads of a work-item overlap

#if IS_FLOATING
#define READ LOAD
#define WRITE STORE
#else
#define READ(x) *(x)
#define WRITE(out, y) *(out) = y
#endif

kernel void run(const Arguments a, global const x_t *restrict x, global out_t *restrict out) {
    SEEK(x), SEEK(out);
    local T slots[LARGEST_GROUP];
    const Team team = join_team(a.team, a.inner == 1);
    const uint row = team.job / a.inner, outer = row / a.parts, share = ceil_div(a.n, a.parts);
    const uint begin = (row - outer * a.parts) * share, end = outer < a.outer ? min(begin + share, (uint)a.n) : 0;
    x += outer * a.n * a.inner + (team.job - row * a.inner);

    const T identity = a.op < 2 ? (T)a.op : a.op == 2 ? (T)LOWEST : (T)HIGHEST;
    T result = identity;
    for (uint first = begin + team.member; first < end; first += HELD * team.size) {
        T held[HELD];
        UNROLLED_FOR (i, HELD)
            held[i] = first + i * team.size < end ? READ(x + (first + i * team.size) * a.inner) : identity;
        UNROLLED_FOR (i, HELD) result = COMBINE(result, held[i]);
    }
    TEAM_REDUCE(team, slots, result, COMBINE);
    if (outer < a.outer && team.member == 0)
        WRITE(out + team.job, a.divisor == 1 ? result : (T)divide(result, a.divisor));
}
