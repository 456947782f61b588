// float32 reductions. Long axes are cut into chunks by size alone, so the result does not depend on the threads.

enum { CHUNK_FLOATS = 1 << 14, COLUMN_ROWS = 16 };

ALWAYS_INLINE float reduction_start(const int op) {
    return op == REDUCE_MAX ? -INFINITY : op == REDUCE_MIN ? INFINITY : op == REDUCE_PROD;
}

ALWAYS_INLINE Vec combine(const int op, Vec a, Vec b) {
    return op == REDUCE_MAX ? maximum(a, b) : op == REDUCE_MIN ? minimum(a, b) : op == REDUCE_PROD ? a * b : a + b;
}

ALWAYS_INLINE float reduce_row(const int op, const float *x, Int count) {
    Vec totals[4];
    UNROLLED_FOR (j, 4) totals[j] = splat(reduction_start(op));
    Int i = 0;
    for (; i + 4 * LANES <= count; i += 4 * LANES)
        UNROLLED_FOR (j, 4) totals[j] = combine(op, totals[j], load(x + i + j * LANES));
    for (; i + LANES <= count; i += LANES) totals[0] = combine(op, totals[0], load(x + i));
    if (i < count) totals[1] = combine(op, totals[1], load_or(x + i, count - i, reduction_start(op)));
    Vec total = combine(op, combine(op, totals[0], totals[1]), combine(op, totals[2], totals[3]));
    if (op == REDUCE_SUM) return sum_lanes(total);
    if (op != REDUCE_PROD && !any_lane(total != total)) return op == REDUCE_MAX ? max_lanes(total) : -max_lanes(-total);
    Vec result = total;
    for (int lane = 1; lane < min_int(LANES, count); lane++) result = combine(op, result, splat(total[lane]));
    return result[0];
}

// out[column] = the reduction of x[row][column] over the rows.
ALWAYS_INLINE void reduce_columns(const int op, float *out, const float *x, Int rows, Int columns, Int stride) {
    fill_floats(out, reduction_start(op), columns);
    for (Int top = 0; top < rows; top += COLUMN_ROWS) {
        Int bottom = min_int(rows, top + COLUMN_ROWS);
        FOR_VECTORS(column, active, columns, {
            Vec total = load_masked(x + top * stride + column, active);
            for (Int row = top + 1; row < bottom; row++)
                total = combine(op, total, load_masked(x + row * stride + column, active));
            store_masked(out + column, combine(op, total, load_masked(out + column, active)), active);
        });
    }
}

ALWAYS_INLINE void reduce_matrix_by(const int op, float *out, const float *x, Int rows, Int columns, Int stride) {
    if (stride == 1) {
        *out = reduce_row(op, x, rows);
    } else {
        reduce_columns(op, out, x, rows, columns, stride);
    }
}

static void reduce_matrix(Int op, float *out, const float *x, Int rows, Int columns, Int stride) {
    switch (op) {
        case REDUCE_MAX: reduce_matrix_by(REDUCE_MAX, out, x, rows, columns, stride); break;
        case REDUCE_MIN: reduce_matrix_by(REDUCE_MIN, out, x, rows, columns, stride); break;
        case REDUCE_PROD: reduce_matrix_by(REDUCE_PROD, out, x, rows, columns, stride); break;
        default: reduce_matrix_by(REDUCE_SUM, out, x, rows, columns, stride);
    }
}

// x[outer][count][inner] to out[outer][chunks][inner], in blocks of `width` columns.
typedef struct {
    const float *x;
    float *out;
    Int op, outer, count, inner, chunks, width, parts;
    float divisor;
} ReduceJob;

static void reduce_task(const void *argument, Int part, Workspace *workspace) {
    const ReduceJob *job = argument;
    Int blocks = ceil_div(job->inner, job->width);
    Range units = share_of(job->outer * job->chunks * blocks, 1, part, job->parts);
    if (job->inner == 1 && job->chunks == 1) {  // rows may be short, so skip the index divisions below
        for (Int row = units.begin; row < units.end; row++) {
            reduce_matrix(job->op, job->out + row, job->x + row * job->count, job->count, 1, 1);
            job->out[row] /= job->divisor;
        }
        return;
    }
    for (Int unit = units.begin; unit < units.end; unit++) {
        Int chunk = unit / blocks, column = unit % blocks * job->width,
            columns = min_int(job->width, job->inner - column);
        Range rows = share_of(job->count, 1, chunk % job->chunks, job->chunks);
        float *out = job->out + chunk * job->inner + column;
        const float *x = job->x + (chunk / job->chunks * job->count + rows.begin) * job->inner + column;
        reduce_matrix(job->op, out, x, range_size(rows), columns, job->inner);
        if (job->divisor != 1)
            FOR_VECTORS(i, lanes, columns, store_masked(out + i, load_masked(out + i, lanes) / job->divisor, lanes));
    }
}

static void run_reduce_job(const Call *call, ReduceJob job) {
    double cycles = 2.0 * job.outer * job.count * job.inner / LANES + 20.0 * job.outer;
    job.parts = count_parts(call, job.outer * job.chunks * ceil_div(job.inner, job.width), cycles);
    run_tasks(call, reduce_task, &job, job.parts);
}

static void arg_extreme_task(const void *argument, Int part, Workspace *workspace) {
    const Job *job = argument;
    const Reduce *reduce = job->command;
    Range rows = share_of(reduce->outer, 1, part, job->parts);
    for (Int row = rows.begin; row < rows.end; row++) {
        const float *x = floats_at(job->call, reduce->x) + row * reduce->count;
        float extreme;
        reduce_matrix(reduce->op == REDUCE_ARG_MAX ? REDUCE_MAX : REDUCE_MIN, &extreme, x, reduce->count, 1, 1);
        Int i = 0;
        while (i + LANES < reduce->count && !isnan(extreme) && !any_lane(load(x + i) == extreme)) i += LANES;
        while (i + 1 < reduce->count && x[i] != extreme && !isnan(x[i])) i++;
        ((Int *)pointer_at(job->call, reduce->out))[row] = i;
    }
}

// The first NaN wins, or else the first of the extremes. `sign` makes those the largest.
static void find_in_columns(Int *out, const float *x, Int rows, Int stride, Int lanes, float sign) {
    const LaneMask active = first_lanes(lanes);
    Vec best = load_masked(x, active) * sign, position = splat(0);
    for (Int row = 1; row < rows; row++) {
        Vec value = load_masked(x + row * stride, active) * sign;
        Bits is_better = ~(value <= best) & (best == best);
        best = choose(is_better, value, best);
        position = choose(is_better, (Vec)((Bits){0} + (int32_t)row), position);
    }
    for (int lane = 0; lane < lanes; lane++) out[lane] = ((Bits)position)[lane];
}

// Kahan summation: the rounding error of each sum is carried into the next.
static void sum_down_columns(float *out, const float *x, Int rows, Int stride, LaneMask active) {
    Vec total = splat(0), lost = total;
    for (Int i = 0; i < rows * stride; i += stride) {
        Vec term = load_masked(x + i, active) + lost, sum = total + term;
        lost = term - (sum - total);
        lost = choose(absolute(lost) < INFINITY, lost, splat(0));
        store_masked(out + i, total = sum, active);
    }
}

// Running sums, or positions of extremes, for a vector of columns at a time.
static void column_task(const void *argument, Int part, Workspace *workspace) {
    const Job *job = argument;
    const Reduce *reduce = job->command;
    const Int vectors = ceil_div(reduce->inner, LANES), rows = reduce->count, stride = reduce->inner;
    Range units = share_of(reduce->outer * vectors, 1, part, job->parts);
    for (Int unit = units.begin; unit < units.end; unit++) {
        Int matrix = unit / vectors, column = unit % vectors * LANES, lanes = min_int(LANES, stride - column);
        const float *x = floats_at(job->call, reduce->x) + matrix * rows * stride + column;
        if (reduce->op == REDUCE_CUMSUM) {
            float *out = floats_at(job->call, reduce->out) + matrix * rows * stride + column;
            sum_down_columns(out, x, rows, stride, first_lanes(lanes));
        } else {
            Int *out = (Int *)pointer_at(job->call, reduce->out) + matrix * stride + column;
            find_in_columns(out, x, rows, stride, lanes, reduce->op == REDUCE_ARG_MAX ? 1 : -1);
        }
    }
}

static void run_reduce(const Call *call, const void *command) {
    const Reduce *reduce = command;
    bool finds_position = reduce->op == REDUCE_ARG_MAX || reduce->op == REDUCE_ARG_MIN;
    if (!reduce->outer || !reduce->inner) return;
    if (reduce->type != TYPE_FLOAT32 || (reduce->op == REDUCE_CUMSUM && reduce->inner == 1)) {
        run_scalar_reduce(call, command);
        return;
    }
    if (reduce->op == REDUCE_CUMSUM || (finds_position && reduce->inner > 1)) {
        Int units = reduce->outer * ceil_div(reduce->inner, LANES);
        Job job = {call, reduce, count_parts(call, units, 8.0 * units * reduce->count)};
        run_tasks(call, column_task, &job, job.parts);
        return;
    }
    if (finds_position) {
        Job job = {call, reduce, count_parts(call, reduce->outer, 4.0 * reduce->outer * reduce->count / LANES)};
        run_tasks(call, arg_extreme_task, &job, job.parts);
        return;
    }
    ReduceJob job = {floats_at(call, reduce->x), NULL, reduce->op, reduce->outer, reduce->count, reduce->inner};
    job.width = min_int(job.inner, CHUNK_FLOATS / COLUMN_ROWS);
    job.divisor = 1;
    while ((job.chunks = job.count / clamp_int(CHUNK_FLOATS / job.width, 8 * COLUMN_ROWS, CHUNK_FLOATS)) > 1) {
        if (!(job.out = take(call, call->workspace, job.outer * job.chunks * job.inner * FLOAT_BYTES))) return;
        run_reduce_job(call, job);
        job.x = job.out;
        job.count = job.chunks;
    }
    job.chunks = 1;
    job.out = floats_at(call, reduce->out);
    job.divisor = reduce->op == REDUCE_MEAN ? reduce->count : 1;
    run_reduce_job(call, job);
}
