// float32 reductions. Long axes are cut into chunks by size alone, so the result does not depend on the threads.

enum { CHUNK_FLOATS = 1 << 14, COLUMN_ROWS = 16, SHORT_ROW = 24, SHORT_ROWS_AT_ONCE = 128, LONGEST_COMPARED_ROW = 512 };

ALWAYS_INLINE float reduction_start(const int op) {
    return op == REDUCE_MAX ? -INFINITY : op == REDUCE_MIN ? INFINITY : op == REDUCE_PROD;
}

ALWAYS_INLINE Vec combine(const int op, Vec a, Vec b) {
    if (op != REDUCE_MAX && op != REDUCE_MIN) return op == REDUCE_PROD ? a * b : a + b;
    return (Vec)((Bits)(op == REDUCE_MAX ? at_least(a, b) : at_most(a, b)) | (b != b));  // all ones is a NaN
}

// The extreme of at least a vector of floats, unless their sum is NaN. A sum is the cheapest way to notice one.
ALWAYS_INLINE bool find_ordinary_extreme(const int op, const float *x, Int count, float *extreme) {
    Vec even = load(x), odd = load(x + count - LANES), sum = even + odd;
    Int i = LANES;
    for (; i + 2 * LANES < count; i += 2 * LANES) {
        const Vec first = load(x + i), second = load(x + i + LANES);
        even = op == REDUCE_MAX ? at_least(even, first) : at_most(even, first);
        odd = op == REDUCE_MAX ? at_least(odd, second) : at_most(odd, second);
        sum += first + second;
    }
    const Vec last = load(x + min_int(i, count - LANES));
    sum += last;
    *extreme = op == REDUCE_MAX ? max_lanes(at_least(even, at_least(odd, last)))
                                : -max_lanes(-at_most(even, at_most(odd, last)));
    return !any_lane(sum != sum);
}

ALWAYS_INLINE float reduce_row(const int op, const float *x, Int count) {
    float extreme;
    if ((op == REDUCE_MAX || op == REDUCE_MIN) && count >= LANES && count <= LONGEST_COMPARED_ROW &&
        find_ordinary_extreme(op, x, count, &extreme))
        return extreme;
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

// With a stride of 1, each column is a run of its own.
ALWAYS_INLINE void reduce_matrix_by(const int op, float *out, const float *x, Int rows, Int columns, Int stride) {
    if (stride == 1) {
        for (Int column = 0; column < columns; column++) out[column] = reduce_row(op, x + column * rows, rows);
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

// Short rows are transposed a few at a time, so that each has a lane. Returns how many were.
static Int transpose_short_rows(float *columns, const float *x, Range rows, Int count) {
    const Int taken = min_int(SHORT_ROWS_AT_ONCE, range_size(rows));
    transpose_words(columns, SHORT_ROWS_AT_ONCE, x + rows.begin * count, count, taken, count);
    return taken;
}

ALWAYS_INLINE void divide_floats(float *x, float divisor, Int count) {
    if (divisor != 1) FOR_VECTORS(i, active, count, store_masked(x + i, load_masked(x + i, active) / divisor, active));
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
        float columns[SHORT_ROW * SHORT_ROWS_AT_ONCE];
        if (job->count >= SHORT_ROW)
            reduce_matrix(job->op, job->out + units.begin, job->x + units.begin * job->count, job->count,
                          range_size(units), 1);
        for (Range rows = units; job->count < SHORT_ROW && rows.begin < rows.end;) {
            const Int taken = transpose_short_rows(columns, job->x, rows, job->count);
            reduce_matrix(job->op, job->out + rows.begin, columns, job->count, taken, SHORT_ROWS_AT_ONCE);
            rows.begin += taken;
        }
        divide_floats(job->out + units.begin, job->divisor, range_size(units));
        return;
    }
    for (Int unit = units.begin; unit < units.end; unit++) {
        Int chunk = unit / blocks, column = unit % blocks * job->width,
            columns = min_int(job->width, job->inner - column);
        Range rows = share_of(job->count, 1, chunk % job->chunks, job->chunks);
        float *out = job->out + chunk * job->inner + column;
        const float *x = job->x + (chunk / job->chunks * job->count + rows.begin) * job->inner + column;
        reduce_matrix(job->op, out, x, range_size(rows), columns, job->inner);
        divide_floats(out, job->divisor, columns);
    }
}

static void run_reduce_job(const Call *call, ReduceJob job) {
    double cycles = 2.0 * job.outer * job.count * job.inner / LANES + 20.0 * job.outer;
    const Int wanted = count_parts(call, INT32_MAX, cycles), matrices = job.outer * job.chunks;
    // Columns are independent, so narrower blocks of them change no result.
    job.width = min_int(job.width, round_up(ceil_div(job.inner, ceil_div(wanted, matrices)), 4 * LANES));
    job.parts = min_int(wanted, matrices * ceil_div(job.inner, job.width));
    run_tasks(call, reduce_task, &job, job.parts);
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

static Int find_in_row(const float *x, Int count, bool wants_largest) {
    const float extreme = wants_largest ? reduce_row(REDUCE_MAX, x, count) : reduce_row(REDUCE_MIN, x, count);
    if (count <= LONGEST_COMPARED_ROW && !isnan(extreme)) {  // reading it all costs less than a mispredicted branch
        Vec negated = splat(-INFINITY);
        for (Int end = count; end > 0; end -= LANES) {
            const Int i = max_int(0, end - LANES);
            negated = at_least(negated, choose(load(x + i) == extreme, (float)-i - lane_numbers(), splat(-INFINITY)));
        }
        return -max_lanes(negated);
    }
    Int i = 0;
    while (i + LANES < count && !isnan(extreme) && !any_lane(load(x + i) == extreme)) i += LANES;
    while (i + 1 < count && x[i] != extreme && !isnan(x[i])) i++;
    return i;
}

static void row_positions_task(const void *argument, Int part, Workspace *workspace) {
    const Job *job = argument;
    const Reduce *reduce = job->command;
    const float *x = floats_at(job->call, reduce->x);
    const bool wants_largest = reduce->op == REDUCE_ARG_MAX;
    Int *out = pointer_at(job->call, reduce->out);
    Range rows = share_of(reduce->outer, 1, part, job->parts);
    for (; reduce->count >= SHORT_ROW && rows.begin < rows.end; rows.begin++)
        out[rows.begin] = find_in_row(x + rows.begin * reduce->count, reduce->count, wants_largest);
    for (Int taken; rows.begin < rows.end; rows.begin += taken) {
        float columns[SHORT_ROW * SHORT_ROWS_AT_ONCE];
        taken = transpose_short_rows(columns, x, rows, reduce->count);
        for (Int i = 0; i < taken; i += LANES)
            find_in_columns(out + rows.begin + i, columns + i, reduce->count, SHORT_ROWS_AT_ONCE,
                            min_int(LANES, taken - i), wants_largest ? 1 : -1);
    }
}

static void column_positions_task(const void *argument, Int part, Workspace *workspace) {
    const Job *job = argument;
    const Reduce *reduce = job->command;
    const Int vectors = ceil_div(reduce->inner, LANES), rows = reduce->count, stride = reduce->inner;
    Range units = share_of(reduce->outer * vectors, 1, part, job->parts);
    for (Int unit = units.begin; unit < units.end; unit++) {
        Int matrix = unit / vectors, column = unit % vectors * LANES, lanes = min_int(LANES, stride - column);
        const float *x = floats_at(job->call, reduce->x) + matrix * rows * stride + column;
        Int *out = (Int *)pointer_at(job->call, reduce->out) + matrix * stride + column;
        find_in_columns(out, x, rows, stride, lanes, reduce->op == REDUCE_ARG_MAX ? 1 : -1);
    }
}

static void run_reduce(const Call *call, const void *command) {
    const Reduce *reduce = command;
    if (!reduce->outer || !reduce->inner) return;
    if (reduce->type != TYPE_FLOAT32 || reduce->op == REDUCE_CUMSUM) {
        run_scalar_reduce(call, command);
        return;
    }
    if (finds_position(reduce) && reduce->inner > 1) {
        Int units = reduce->outer * ceil_div(reduce->inner, LANES);
        Job job = {call, reduce, count_parts(call, units, 8.0 * units * reduce->count)};
        run_tasks(call, column_positions_task, &job, job.parts);
        return;
    }
    if (finds_position(reduce)) {
        Job job = {call, reduce, count_parts(call, reduce->outer, 4.0 * reduce->outer * reduce->count / LANES)};
        run_tasks(call, row_positions_task, &job, job.parts);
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
