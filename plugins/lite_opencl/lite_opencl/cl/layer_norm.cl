// Layer norm of each row, or RMS norm unless `subtracts_mean`. `weights` is 0, 1 with a scale, or 2 with a bias too.

typedef struct {
    Offset x, scale, bias, out;
    int rows, n, team, subtracts_mean, weights;
    float epsilon;
} Arguments;

kernel void run(const Arguments a, global const x_t *restrict x, global const scale_t *restrict scale,
                global const bias_t *restrict bias, global out_t *restrict out) {
    SEEK(x), SEEK(scale), SEEK(bias), SEEK(out);
    local float2 slots[LARGEST_GROUP];
    const Team team = join_team(a.team, true);
    const uint n = team.job < a.rows ? a.n : 0, start = team.job * a.n;

    float2 sums = 0;
    for (uint i = team.member; a.subtracts_mean && i < n; i += team.size) sums.x += LOAD(x + (start + i));
    TEAM_REDUCE(team, slots, sums, PLUS);
    const float mean = sums.x / a.n;

    // The sum of the deviations gives the rounding error of the mean, which matters for rows far from zero.
    sums = 0;
    for (uint i = team.member; i < n; i += team.size) {
        const float deviation = LOAD(x + (start + i)) - mean;
        sums += (float2)(deviation, deviation * deviation);
    }
    TEAM_REDUCE(team, slots, sums, PLUS);
    const float error = a.subtracts_mean ? divide(sums.x, a.n) : 0;
    // If both terms overflow, the variance is infinite and not zero.
    const float variance = fdim(divide(sums.y, a.n), fmin(error * error, FLT_MAX));
    const float factor = inverse_square_root(variance + a.epsilon);

    for (uint i = team.member; i < n; i += team.size) {
        float y = (LOAD(x + (start + i)) - mean - error) * factor;
        if (a.weights > 0) y *= LOAD(scale + i);
        if (a.weights > 1) y += LOAD(bias + i);
        STORE(out + (start + i), y);
    }
}
