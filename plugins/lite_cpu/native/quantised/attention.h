// Attention whose two products are on bytes. Dynamic quantisation needs the largest weight of the whole batch, so a
// first pass finds that. The second computes the scores again, which is quicker than to read them back from memory.

enum { QUERY_BLOCK = 32 };

typedef struct {
    const Call *call;
    const QuantisedAttention *record;
    Attention attention;  // whose scale turns the scores of `score_queries` into real ones
    float steps_per_sum;  // if the products are quantised
    Int parts;
    bool finds_largest_weight;
    // The largest weight of a row is the reciprocal of its sum of exponentials. These are the bits of the least sum.
    _Atomic uint32_t *least_sum;
} ByteAttentionJob;

// Rows of bytes times one head's keys or values.
typedef struct {
    const ByteGemm *gemm;
    ByteWeights b;
    uint8_t *rows;
    int32_t *sums, *corrections;  // for each column, what the rows' zero point adds to its sums
    Int row_stride, sums_stride;
    uint32_t b_zero_point;  // after the packing has made B signed
    ByteStaging staging;
} HeadProduct;

ALWAYS_INLINE const uint8_t *head_bytes(const Call *call, const Heads *heads, Int image, Int head, Int row) {
    return (const uint8_t *)pointer_at(call, heads->data) + row_offset(heads, image, head, row);
}

static void multiply_head(const HeadProduct *product, Int rows, uint8_t zero_point) {
    static const Int one_tap[1] = {0};
    const ByteGemm *gemm = product->gemm;
    if (gemm->begin) gemm->begin(&product->b);
    ByteProduct part = {.a = product->rows,
                        .rows = rows,
                        .row_stride = product->row_stride,
                        .tap_offsets = one_tap,
                        .zero_point = zero_point,
                        .b = product->b,
                        .sums_stride = product->sums_stride};
    for (; part.panel < byte_panel_count(gemm, product->b.columns); part.panel++) {
        part.sums = product->sums + part.panel * gemm->panel_columns;
        use_staging(&part, &product->staging, 0, part.panel == 0);
        gemm->multiply(&part);
    }
    if (gemm->end) gemm->end();
}

// Returns false if memory has run out.
static bool prepare_head(HeadProduct *product, const ByteAttentionJob *job, ByteMatrix b, uint8_t b_zero_point,
                         Workspace *workspace) {
    const ByteGemm *gemm = BYTE_GEMMS[job->record->gemm];
    const Int depth = padded_byte_depth(gemm, b.depth),
              width = round_up(round_up(b.columns, gemm->column_granule), LANES);
    const Int row_stride = round_up(depth, CACHE_LINE) | CACHE_LINE, sums_stride = round_up(width, 16) | 16;
    int8_t *panels = take(job->call, workspace, depth * width);
    uint8_t *rows = take(job->call, workspace, QUERY_BLOCK * row_stride);
    int32_t *sums = take(job->call, workspace, (QUERY_BLOCK + 1) * sums_stride * sizeof(int32_t));
    if (!panels || !rows || !sums) return false;
    memset(rows, 0, QUERY_BLOCK * row_stride);
    b.flip = 0x80;
    pack_byte_matrix(gemm, panels, &b);
    *product = (HeadProduct){gemm,
                             {panels, NULL, b.columns, 1, depth},
                             rows,
                             sums,
                             sums + QUERY_BLOCK * sums_stride,
                             row_stride,
                             sums_stride,
                             b_zero_point - 128};
    ByteStaging *staging = &product->staging;
    *staging = plan_staging(gemm, &product->b, QUERY_BLOCK, QUERY_BLOCK, byte_panel_count(gemm, b.columns));
    return !staging->bytes || (staging->memory = take(job->call, workspace, staging->bytes));
}

// The row is followed by zeros, up to a whole vector.
ALWAYS_INLINE Int sum_bytes(const uint8_t *row, Int count) {
    Bits total = {0};
    for (Int i = 0; i < count; i += LANES) total += load_bytes(row + i);
    return sum_lanes(as_floats(total));
}

ALWAYS_INLINE Vec whole_steps(Vec steps, const FakeQuantisation *quantisation) {
    return at_most(at_least(round_even(steps), splat(quantisation->low)), splat(quantisation->high));
}

// The scores of some queries before their scale, as floats in the place of the sums.
static void score_queries(const ByteAttentionJob *job, const HeadProduct *keys, const uint8_t *queries, Int count) {
    const Int depth = job->attention.depth;
    const uint8_t zero_point = zero_point_of(job->call, job->record->query);
    for (Int row = 0; row < count; row++) copy_bytes(keys->rows + row * keys->row_stride, queries + row * depth, depth);
    const FakeQuantisation of_products = job->record->of_products;
    multiply_head(keys, count, zero_point);
    for (Int row = 0; row < count; row++) {
        const uint32_t own =
            (sum_bytes(keys->rows + row * keys->row_stride, depth) - depth * zero_point) * keys->b_zero_point;
        int32_t *sums = keys->sums + row * keys->sums_stride;
        for (Int key = 0; key < keys->b.columns; key += LANES) {
            UnsignedBits sum =
                (UnsignedBits)load_integers(sums + key) - (UnsignedBits)load_integers(keys->corrections + key);
            Vec product = as_floats((Bits)(sum - own));
            store((float *)sums + key,
                  of_products.divisor ? whole_steps(product * job->steps_per_sum, &of_products) : product);
        }
    }
}

// As `mask_scores`, and then quantise and dequantise them if the model does.
ALWAYS_INLINE Vec finish_scores(const ByteAttentionJob *job, float *scores, Int image, Int head, Int query) {
    const FakeQuantisation of_scores = job->record->of_scores;
    Vec peaks = mask_scores(job->call, &job->attention, image, head, query, scores);
    if (!of_scores.divisor) return peaks;
    const Int keys = job->attention.keys;
    peaks = splat(-INFINITY);
    for (Int key = 0; key < keys; key += LANES) {
        Vec score = whole_steps(load(scores + key) / (float)of_scores.divisor, &of_scores) * (float)of_scores.scale;
        if (key + LANES > keys) score = load_or((const float *)&score, keys - key, -INFINITY);
        store(scores + key, score);
        peaks = at_least(peaks, score);
    }
    return peaks;
}

ALWAYS_INLINE float least_sum_of(const ByteAttentionJob *job) {
    const uint32_t bits = atomic_load_explicit(job->least_sum, memory_order_relaxed);
    return ((Vec)(UnsignedBits){bits})[0];
}

// The peaks of a row's lanes bound its sum from below, which settles most rows with one exponential.
static void lower_least_sum(const ByteAttentionJob *job, float *scores, Int image, Int head, Int query) {
    const Vec peaks = finish_scores(job, scores, image, head, query);
    const float peak = max_lanes(peaks);
    if (!(sum_lanes(scaled_exp(peaks - peak, 0)) * 0.999f < least_sum_of(job))) return;
    const float sum = exponentiate_row(scores, scores, round_up(job->attention.keys, LANES), peak, 0);
    uint32_t bits = ((UnsignedBits)splat(sum))[0], known = atomic_load(job->least_sum);
    while (bits < known && !atomic_compare_exchange_weak(job->least_sum, &known, bits)) continue;
}

// Returns the sum of the bytes.
ALWAYS_INLINE uint32_t quantise_weights(uint8_t *bytes, const float *exponentials, Int count, float factor,
                                        float most) {
    Vec total = splat(0);
    for (Int key = 0; key < count; key += BYTE_LANES) {
        Vec steps[4];
        UNROLLED_FOR (i, 4) {
            steps[i] = key + i * LANES < count
                           ? at_most(round_even(load(exponentials + key + i * LANES) * factor), splat(most))
                           : splat(0);
            total += steps[i];
        }
        store_some_bytes(bytes + key, rounded_bytes(steps, splat_short(0)), 0, BYTE_LANES);
    }
    return sum_lanes(total);
}

static void mix_values(const ByteAttentionJob *job, const HeadProduct *keys, const HeadProduct *values, Int image,
                       Int head, Range queries) {
    const Attention *attention = &job->attention;
    const float step = 1 / least_sum_of(job) / UINT8_MAX;
    const FakeQuantisation of_weights =
        job->record->of_weights.divisor ? job->record->of_weights : (FakeQuantisation){step, 0, UINT8_MAX, step};
    const float scale = of_weights.scale * scale_of(job->call, job->record->value);
    float inverse_sums[QUERY_BLOCK], *scores = (float *)keys->sums;
    uint32_t row_sums[QUERY_BLOCK];
    for (Int row = 0; row < range_size(queries); row++, scores += keys->sums_stride) {
        const float peak = max_lanes(finish_scores(job, scores, image, head, queries.begin + row));
        inverse_sums[row] = 1 / exponentiate_row(scores, scores, round_up(attention->keys, LANES), peak, 0);
        const Int count = inverse_sums[row] > 0 ? attention->keys : 0;  // a row of NaN has no steps
        uint8_t *bytes = values->rows + row * values->row_stride;
        if (!count) fill_bytes(bytes, 0, attention->keys);
        row_sums[row] =
            quantise_weights(bytes, scores, count, inverse_sums[row] / (float)of_weights.divisor, of_weights.high);
    }
    multiply_head(values, range_size(queries), 0);
    float *out = head_row(job->call, &attention->out, image, head, queries.begin);
    for (Int row = 0; row < range_size(queries); row++) {
        const float row_scale = isnan(inverse_sums[row]) && !attention->nan_to_zero ? NAN : scale;
        FOR_VECTORS(i, active, attention->value_depth, {
            UnsignedBits sum = (UnsignedBits)load_integers(values->sums + row * values->sums_stride + i);
            Vec y = as_floats((Bits)(sum - row_sums[row] * values->b_zero_point)) * row_scale;
            store_masked(out + row * attention->value_depth + i, y, active);
        });
    }
    note_extremes(job->call, attention->extremes, out, 1, range_size(queries) * attention->value_depth, 0);
}

static void attend_on_bytes(const ByteAttentionJob *job, Int image, Int head, Range queries, Workspace *workspace) {
    const Call *call = job->call;
    const Attention *attention = &job->attention;
    const Int count = attention->keys, depth = attention->depth, width = attention->value_depth;
    const ByteMatrix key = {head_bytes(call, &attention->key, image, head, 0), depth, count, 1, depth};
    const ByteMatrix value = {head_bytes(call, &attention->value, image, head, 0), count, width, width, 1};
    HeadProduct keys, values;
    if (!prepare_head(&keys, job, key, zero_point_of(call, job->record->key), workspace)) return;
    if (!job->finds_largest_weight &&
        !prepare_head(&values, job, value, zero_point_of(call, job->record->value), workspace))
        return;
    const uint8_t zero_point = zero_point_of(call, job->record->query);
    fill_bytes(keys.rows, zero_point, depth);
    multiply_head(&keys, 1, zero_point);
    memcpy(keys.corrections, keys.sums, keys.sums_stride * sizeof(int32_t));

    for (Int first = queries.begin; first < queries.end && !must_stop(call, workspace); first += QUERY_BLOCK) {
        const Range block = {first, min_int(queries.end, first + QUERY_BLOCK)};
        score_queries(job, &keys, head_bytes(call, &attention->query, image, head, first), range_size(block));
        if (!job->finds_largest_weight) mix_values(job, &keys, &values, image, head, block);
        for (Int query = first; job->finds_largest_weight && query < block.end; query++)
            lower_least_sum(job, (float *)keys.sums + (query - first) * keys.sums_stride, image, head, query);
    }
}

static void byte_attention_task(const void *argument, Int part, Workspace *workspace) {
    const ByteAttentionJob *job = argument;
    const Attention *attention = &job->attention;
    const Int blocks = ceil_div(attention->queries, QUERY_BLOCK);
    const Range units = share_of(attention->batch * attention->heads * blocks, 1, part, job->parts);
    for (Int head = units.begin / blocks; head * blocks < units.end && !job->call->fault->code; head++) {
        if (job->finds_largest_weight && least_sum_of(job) == 1) return;  // no weight can be larger
        const Range queries = {max_int(0, units.begin - head * blocks) * QUERY_BLOCK,
                               min_int(attention->queries, (units.end - head * blocks) * QUERY_BLOCK)};
        const Int mark = workspace_mark(workspace);
        attend_on_bytes(job, head / attention->heads, head % attention->heads, queries, workspace);
        workspace_release(workspace, mark);
    }
}

static void u8_attention(const Call *call, const void *command) {
    const QuantisedAttention *record = command;
    _Atomic uint32_t least_sum = ((UnsignedBits)splat(FLT_MAX))[0];
    ByteAttentionJob job = {call, record, record->attention, .least_sum = &least_sum};
    const Attention *attention = &job.attention;
    const Int heads = attention->batch * attention->heads;
    const double sum_scale = scale_of(call, record->query) * scale_of(call, record->key);
    job.attention.scale *= record->of_products.divisor ? record->of_products.scale : sum_scale;
    job.steps_per_sum = record->of_products.divisor ? sum_scale / record->of_products.divisor : 0;
    job.parts =
        count_parts(call, heads * ceil_div(attention->queries, QUERY_BLOCK),
                    (double)heads * (attention->queries + 16) * attention->keys * (attention->depth / 4 + 16) / LANES);
    job.finds_largest_weight = !record->of_weights.divisor;
    if (job.finds_largest_weight) run_tasks(call, byte_attention_task, &job, job.parts);
    job.finds_largest_weight = false;
    run_tasks(call, byte_attention_task, &job, job.parts);
}
