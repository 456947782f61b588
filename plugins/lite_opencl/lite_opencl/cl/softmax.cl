// Softmax, or its logarithm, along the middle axis of x[outer, n, inner]. If lines are cut into `parts`, an earlier
// launch writes the maximum and the sum of each part.

typedef struct {
    Offset x, out, partials;
    int outer, n, inner, parts, team, logarithm, writes_partials;
} Arguments;

#define EACH_ELEMENT _Pragma("unroll 4") for (uint i = begin + team.member; i < end; i += team.size)
#define ELEMENT LOAD(x + (start + i * a.inner))

kernel void run(const Arguments a, global const x_t *restrict x, global out_t *restrict out, global float2 *partials) {
    SEEK(x), SEEK(out), SEEK(partials);
    local float slots[LARGEST_GROUP];
    const Team team = join_team(a.team, a.inner == 1);
    const uint row = team.job / a.inner, column = team.job - row * a.inner, outer = row / a.parts;
    const uint share = ceil_div(a.n, a.parts), begin = (row - outer * a.parts) * share;
    const uint end = outer < a.outer ? min(begin + share, (uint)a.n) : 0, start = outer * a.n * a.inner + column;
    const bool merges = a.parts > 1 && !a.writes_partials;
    const uint merged = merges && outer < a.outer ? a.parts : 0, first_partial = outer * a.parts * a.inner + column;

    float largest = -INFINITY, total = 0;
    for (uint i = team.member; i < merged; i += team.size)
        largest = fmax(largest, partials[first_partial + i * a.inner].x);
    if (!merges) EACH_ELEMENT largest = fmax(largest, ELEMENT);
    TEAM_REDUCE(team, slots, largest, fmax);
    const float shift = a.writes_partials && largest == -INFINITY ? 0 : largest;  // a part may be all masked
    for (uint i = team.member; i < merged; i += team.size) {
        const float2 partial = partials[first_partial + i * a.inner];
        total += partial.y * exp(partial.x - shift);
    }
    if (!merges) EACH_ELEMENT total += exp(ELEMENT - shift);
    TEAM_REDUCE(team, slots, total, PLUS);
    if (a.writes_partials) {
        if (outer < a.outer && team.member == 0) partials[team.job] = (float2)(largest, total);
        return;
    }
    const float factor = divide(1, total), log_total = log(total);
    EACH_ELEMENT {
        const float shifted = ELEMENT - largest;
        STORE(out + (start + i * a.inner), a.logarithm ? shifted - log_total : exp(shifted) * factor);
    }
}
