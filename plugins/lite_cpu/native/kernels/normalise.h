// Softmax and layer normalisation.

// The largest value of a row, ignoring NaN, which reaches the result anyway through the sum of the exponentials.
ALWAYS_INLINE float largest_number(const float *x, Int count) {
    Vec even = splat(-INFINITY), odd = even;
    Int i = 0;
    for (; i + 2 * LANES <= count; i += 2 * LANES)
        even = at_least(even, load(x + i)), odd = at_least(odd, load(x + i + LANES));
    for (; i < count; i += LANES) even = at_least(even, load_or(x + i, min_int(LANES, count - i), -INFINITY));
    return max_lanes(at_least(even, odd));
}

static void softmax_row(float *out, const float *x, Int count, bool gives_logarithm) {
    float peak = largest_number(x, count), total = exponentiate_row(out, x, count, peak, HEADROOM_BITS) / HEADROOM;
    if (gives_logarithm) {
        float logarithm = logf(total);
        FOR_VECTORS(i, active, count, store_masked(out + i, load_masked(x + i, active) - peak - logarithm, active));
    } else {
        float inverse_sum = 1 / total;
        FOR_VECTORS(i, active, count,
                    store_masked(out + i, without_headroom(load_masked(out + i, active) * inverse_sum), active));
    }
}

static void softmax_columns(float *out, const float *x, Int count, Int stride, LaneMask active, bool gives_logarithm) {
    Vec peak = splat(-INFINITY), total = splat(0);
    for (Int i = 0; i < count * stride; i += stride) peak = at_least(peak, load_masked(x + i, active));
    for (Int i = 0; i < count * stride; i += stride) {
        Vec shifted = load_masked(x + i, active) - peak, weights = scaled_exp(shifted, HEADROOM_BITS);
        store_masked(out + i, gives_logarithm ? shifted : weights, active);
        total += weights;
    }
    total /= HEADROOM;
    Vec inverse_sum = 1 / total, logarithm = gives_logarithm ? vector_log(total) : total;
    for (Int i = 0; i < count * stride; i += stride) {
        Vec value = load_masked(out + i, active);
        store_masked(out + i, gives_logarithm ? value - logarithm : without_headroom(value * inverse_sum), active);
    }
}

static void softmax_task(const void *argument, Int part, Workspace *workspace) {
    const Job *job = argument;
    const Softmax *softmax = job->command;
    const float *x = floats_at(job->call, softmax->x);
    float *out = floats_at(job->call, softmax->out);
    Int vectors = ceil_div(softmax->inner, LANES);
    Range units = share_of(softmax->outer * vectors, 1, part, job->parts);
    for (Int unit = units.begin; unit < units.end; unit++) {
        Int column = unit % vectors * LANES, start = unit / vectors * softmax->count * softmax->inner + column;
        if (softmax->inner == 1) {
            softmax_row(out + start, x + start, softmax->count, softmax->gives_logarithm);
        } else {
            softmax_columns(out + start, x + start, softmax->count, softmax->inner,
                            first_lanes(min_int(LANES, softmax->inner - column)), softmax->gives_logarithm);
        }
    }
}

static void run_softmax(const Call *call, const void *command) {
    const Softmax *softmax = command;
    double cycles = 16.0 * softmax->outer * (softmax->count * softmax->inner / LANES + 4);
    Job job = {call, softmax, count_parts(call, softmax->outer * ceil_div(softmax->inner, LANES), cycles)};
    run_tasks(call, softmax_task, &job, job.parts);
}

static void normalise_row(float *out, const float *x, const float *scale, const float *bias, const Normalise *norm) {
    const Int count = norm->count;
    float mean = norm->keeps_mean ? 0 : reduce_row(REDUCE_SUM, x, count) / count;
    Vec even = splat(0), odd = even, deviations = even;
    Int i = 0;
    for (; i + 2 * LANES <= count; i += 2 * LANES) {
        Vec first = load(x + i) - mean, second = load(x + i + LANES) - mean;
        even = multiply_add(first, first, even);
        odd = multiply_add(second, second, odd);
        deviations += first + second;
    }
    for (; i < count; i += LANES) {
        Vec deviation = load_or(x + i, min_int(LANES, count - i), mean) - mean;
        even = multiply_add(deviation, deviation, even);
        deviations += deviation;
    }
    // Correct the rounding error of the mean. With a small epsilon, it would dominate the result for a constant row.
    float error = norm->keeps_mean ? 0 : sum_lanes(deviations) / count, variance = sum_lanes(even + odd) / count;
    if (variance < INFINITY) variance = fmaxf(0, variance - error * error);
    float factor = 1 / sqrtf(variance + (float)norm->epsilon);
    FOR_VECTORS(j, active, count, {
        Vec value = (load_masked(x + j, active) - mean - error) * factor;
        if (scale) value *= load_masked(scale + j, active);
        store_masked(out + j, bias ? value + load_masked(bias + j, active) : value, active);
    });
}

static void normalise_task(const void *argument, Int part, Workspace *workspace) {
    const Job *job = argument;
    const Normalise *norm = job->command;
    Range rows = share_of(norm->outer, 1, part, job->parts);
    const Call *call = job->call;
    for (Int row = rows.begin; row < rows.end; row++) {
        float *out = floats_at(call, norm->out) + row * norm->count;
        normalise_row(out, floats_at(call, norm->x) + row * norm->count, floats_at(call, norm->scale),
                      floats_at(call, norm->bias), norm);
        note_extremes(call, norm->extremes, out, 1, norm->count, 0);
    }
}

static void run_normalise(const Call *call, const void *command) {
    const Normalise *norm = command;
    Job job = {call, norm, count_parts(call, norm->outer, norm->outer * (60 + 6.0 * norm->count / LANES))};
    run_tasks(call, normalise_task, &job, job.parts);
}
