// Softmax, or its logarithm, along the middle axis of LOAD(x + outer, n, inner).

typedef struct {
    Offset x, out;
    int outer, n, inner, team, logarithm;
} Arguments;

kernel void run(const Arguments a, global const x_t *restrict x, global out_t *restrict out) {
    SEEK(x), SEEK(out);
    local float slots[LARGEST_GROUP];
    const Team team = join_team(a.team, a.inner == 1);
    const uint outer = team.job / a.inner, n = outer < a.outer ? a.n : 0;
    const uint start = outer * a.n * a.inner + (team.job - outer * a.inner);

    float largest = -INFINITY, total = 0;
    for (uint i = team.member; i < n; i += team.size) largest = fmax(largest, LOAD(x + (start + i * a.inner)));
    TEAM_REDUCE(team, slots, largest, fmax);
    for (uint i = team.member; i < n; i += team.size) total += exp(LOAD(x + (start + i * a.inner)) - largest);
    TEAM_REDUCE(team, slots, total, PLUS);
    const float factor = divide(1, total), log_total = log(total);
    for (uint i = team.member; i < n; i += team.size) {
        const float shifted = LOAD(x + (start + i * a.inner)) - largest;
        STORE(out + (start + i * a.inner), a.logarithm ? shifted - log_total : exp(shifted) * factor);
    }
}
