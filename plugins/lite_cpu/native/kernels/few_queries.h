// Attention for a few queries, as in a decoder's step. Keys and values are read once, where they lie, and not packed.
//
// The context is cut into chunks, which the threads share. Each has a softmax of its own, and they are then merged in
// order. The cuts depend only on the number of keys, so the result is the same on any number of threads.

enum { MOST_FEW_QUERIES = 16, CHUNK_KEYS = 512, TILE_QUERIES = 3, TILE_KEYS = 4 };

typedef float FloatQuad __attribute__((vector_size(sizeof(Quad))));

typedef struct {
    const Call *call;
    const Attention *attention;
    Int chunks, parts;  // chunks of each head
    float *partials;    // [heads][chunks][queries][partial_floats]
} ChunkJob;

enum { PARTIAL_PEAK, PARTIAL_SUM, PARTIAL_VALUES = LANES };

ALWAYS_INLINE Int partial_floats(const Attention *attention) {
    return PARTIAL_VALUES + round_up(attention->value_depth, LANES);
}

// Some rows of the keys or values.
typedef struct {
    const float *data;
    Int count, depth, stride;
} Chunk;

// Up to four rows are quicker unpacked whatever the context, and more only if it is long.
ALWAYS_INLINE bool has_few_queries(const Attention *attention) {
    const Int queries = attention->queries;
    return !attention->bfloat16_parts && attention->keys &&
           (queries <= 4 || (queries <= MOST_FEW_QUERIES && attention->keys >= 8 * queries));
}

// Lane i is the sum of the lanes of vectors[i].
ALWAYS_INLINE FloatQuad sum_each_of_four(const Vec *vectors) {
    Quad quads[4];
    UNROLLED_FOR (i, 4) {
        const union {
            Vec whole;
            FloatQuad parts[LANES / 4];
        } vector = {vectors[i]};
        FloatQuad sum = vector.parts[0];
        UNROLLED_FOR (part, LANES / 4 - 1) sum += vector.parts[part + 1];
        quads[i] = (Quad)sum;
    }
    transpose_quads(quads);
    return ((FloatQuad)quads[0] + (FloatQuad)quads[1]) + ((FloatQuad)quads[2] + (FloatQuad)quads[3]);
}

// A tile's keys are `spacing` rows apart, since a core gets more bandwidth from several streams than from one.
ALWAYS_INLINE void score_tile(float *scores, const float *query, Int query_stride, Chunk keys, Int first, Int spacing,
                              const int queries) {
    const float *key = keys.data + first * keys.stride;
    Vec sums[TILE_QUERIES * TILE_KEYS];
    UNROLLED_FOR (i, queries * TILE_KEYS) sums[i] = splat(0);
    FOR_VECTORS(i, active, keys.depth, {
        Vec own[TILE_QUERIES];
        UNROLLED_FOR (q, queries) own[q] = load_masked(query + q * query_stride + i, active);
        UNROLLED_FOR (k, TILE_KEYS) {
            const Vec features = load_streamed(key + k * spacing * keys.stride + i, active);
            UNROLLED_FOR (q, queries) ACCUMULATE(sums[q * TILE_KEYS + k], own[q], features);
        }
    });
    UNROLLED_FOR (q, queries) {
        const FloatQuad totals = sum_each_of_four(sums + q * TILE_KEYS);
        UNROLLED_FOR (k, TILE_KEYS) scores[q * CHUNK_KEYS + first + k * spacing] = totals[k];
    }
}

ALWAYS_INLINE void score_keys(float *scores, const float *query, Int query_stride, Chunk keys, const int queries) {
    const Int spacing = keys.count / TILE_KEYS;
    for (Int key = 0; key < spacing; key++) score_tile(scores, query, query_stride, keys, key, spacing, queries);
    for (Int key = spacing * TILE_KEYS; key < keys.count; key++)
        score_tile(scores, query, query_stride, keys, key, 0, queries);
}

// The sums stay in L1, so that each row of values is read whole.
ALWAYS_INLINE void mix_tile(float *out, Int out_stride, const float *weights, Chunk values, Int first, Int spacing,
                            const int queries, const int keys) {
    const float *value = values.data + first * values.stride;
    Vec own[TILE_QUERIES * TILE_KEYS];
    UNROLLED_FOR (i, queries * keys) own[i] = splat(weights[i / keys * CHUNK_KEYS + first + i % keys * spacing]);
    FOR_VECTORS(i, active, values.depth, {
        Vec sums[TILE_QUERIES];
        UNROLLED_FOR (q, queries) sums[q] = load(out + q * out_stride + i);
        UNROLLED_FOR (k, keys) {
            const Vec features = load_streamed(value + k * spacing * values.stride + i, active);
            UNROLLED_FOR (q, queries) ACCUMULATE(sums[q], own[q * keys + k], features);
        }
        UNROLLED_FOR (q, queries) store(out + q * out_stride + i, sums[q]);
    });
}

// out = weights @ values. The rows of `out` are padded to whole vectors.
ALWAYS_INLINE void mix_values(float *out, Int out_stride, const float *weights, Chunk values, const int queries) {
    const Int spacing = values.count / TILE_KEYS;
    UNROLLED_FOR (q, queries) fill_floats(out + q * out_stride, 0, round_up(values.depth, LANES));
    for (Int key = 0; key < spacing; key++)
        mix_tile(out, out_stride, weights, values, key, spacing, queries, TILE_KEYS);
    for (Int key = spacing * TILE_KEYS; key < values.count; key++)
        mix_tile(out, out_stride, weights, values, key, 0, queries, 1);
}

// Calls a function whose last argument, a number of queries, must be a constant.
#define WITH_QUERIES(queries, function, ...) \
    ((queries) == 1 ? function(__VA_ARGS__, 1) : (queries) == 2 ? function(__VA_ARGS__, 2) : function(__VA_ARGS__, 3))

ALWAYS_INLINE Chunk chunk_of(const ChunkJob *job, const Heads *tensor, Int depth, Int unit) {
    const Attention *attention = job->attention;
    const Int head = unit / job->chunks, first = unit % job->chunks * CHUNK_KEYS;
    return (Chunk){head_row(job->call, tensor, head / attention->heads, head % attention->heads, first),
                   min_int(CHUNK_KEYS, attention->keys - first), depth, tensor->row_stride};
}

// Replace one query's scores by the numerators of the chunk's own softmax, whose peak and sum go to `partial`.
ALWAYS_INLINE void weigh_chunk(const Call *call, const Attention *chunk, Int head, Int query, float *scores,
                               float *partial) {
    const float peak = max_lanes(mask_scores(call, chunk, head / chunk->heads, head % chunk->heads, query, scores));
    // Every key of a chunk may be masked, while those of another are not.
    const float sum = exponentiate_row(scores, scores, round_up(chunk->keys, LANES), peak == -INFINITY ? 0 : peak, 0);
    if (chunk->nan_to_zero && isnan(sum)) fill_floats(scores, 0, chunk->keys);
    partial[PARTIAL_PEAK] = peak, partial[PARTIAL_SUM] = sum;
}

NEVER_INLINE void attend_to_chunk(const ChunkJob *job, Int unit, float *scores) {
    const Attention *attention = job->attention;
    const Int head = unit / job->chunks, first_key = unit % job->chunks * CHUNK_KEYS;
    const Int queries = attention->queries, tile = even_slice(queries, TILE_QUERIES);
    const Int stride = partial_floats(attention), query_stride = attention->query.row_stride;
    const Chunk keys = chunk_of(job, &attention->key, attention->depth, unit);
    const Chunk values = chunk_of(job, &attention->value, attention->value_depth, unit);
    const float *query = head_row(job->call, &attention->query, head / attention->heads, head % attention->heads, 0);
    float *partials = job->partials + unit * queries * stride;

    for (Int q = 0; q < queries; q += tile)
        WITH_QUERIES(min_int(tile, queries - q), score_keys, scores + q * CHUNK_KEYS, query + q * query_stride,
                     query_stride, keys);

    Attention part = *attention;  // a mask that is absent has strides of zero
    part.keys = keys.count;
    part.mask.data.offset += first_key * part.mask_key_stride * FLOAT_BYTES;
    part.keep.data.offset += first_key * part.keep_key_stride;
    for (Int q = 0; q < queries; q++)
        weigh_chunk(job->call, &part, head, q, scores + q * CHUNK_KEYS, partials + q * stride);

    for (Int q = 0; q < queries; q += tile)
        WITH_QUERIES(min_int(tile, queries - q), mix_values, partials + q * stride + PARTIAL_VALUES, stride,
                     scores + q * CHUNK_KEYS, values);
}

static void merge_chunks(const ChunkJob *job, Int head) {
    const Attention *attention = job->attention;
    const Int depth = attention->value_depth, stride = attention->queries * partial_floats(attention);
    float *out = head_row(job->call, &attention->out, head / attention->heads, head % attention->heads, 0);
    for (Int query = 0; query < attention->queries; query++, out += attention->out.row_stride) {
        float *first = job->partials + head * job->chunks * stride + query * partial_floats(attention);
        float *end = first + job->chunks * stride, peak = -INFINITY, total = 0;
        for (float *own = first; own != end; own += stride) peak = own[PARTIAL_PEAK] > peak ? own[PARTIAL_PEAK] : peak;
        for (float *own = first; own != end; own += stride) {
            own[PARTIAL_PEAK] = expf(own[PARTIAL_PEAK] - peak);  // now the chunk's share
            total += own[PARTIAL_PEAK] * own[PARTIAL_SUM];
        }
        fill_floats(out, 0, depth);
        for (const float *own = first; own != end; own += stride) {
            const Vec share = splat(attention->nan_to_zero && isnan(total) ? 0 : own[PARTIAL_PEAK] / total);
            FOR_VECTORS(i, active, depth, {
                const Vec values = load_masked(own + PARTIAL_VALUES + i, active);
                store_masked(out + i, multiply_add(values, share, load_masked(out + i, active)), active);
            });
        }
        note_extremes(job->call, attention->extremes, out, 1, depth, 0);
    }
}

static void chunks_task(const void *argument, Int part, Workspace *workspace) {
    const ChunkJob *job = argument;
    const Attention *attention = job->attention;
    const Range units = share_of(attention->batch * attention->heads * job->chunks, 1, part, job->parts);
    float *scores = take(job->call, workspace, attention->queries * CHUNK_KEYS * FLOAT_BYTES);
    if (!scores) return;
    for (Int unit = units.begin; unit < units.end; unit++) {
        if ((unit - units.begin) % 16 == 15 && must_stop(job->call, workspace)) return;
        attend_to_chunk(job, unit, scores);
        if (job->chunks == 1) merge_chunks(job, unit);
    }
}

static void merge_task(const void *argument, Int part, Workspace *workspace) {
    const ChunkJob *job = argument;
    const Range heads = share_of(job->attention->batch * job->attention->heads, 1, part, job->parts);
    for (Int head = heads.begin; head < heads.end; head++) merge_chunks(job, head);
}

static void attend_with_few_queries(const Call *call, const Attention *attention) {
    const Int heads = attention->batch * attention->heads, chunks = ceil_div(attention->keys, CHUNK_KEYS);
    const Int floats = heads * chunks * attention->queries * partial_floats(attention);
    const double features = (double)heads * attention->keys * (attention->depth + attention->value_depth);
    ChunkJob job = {call, attention, chunks,
                    count_parts(call, heads * chunks, features * (attention->queries + 4) / 16),
                    take(call, call->workspace, floats * FLOAT_BYTES)};
    if (!job.partials) return;
    run_tasks(call, chunks_task, &job, job.parts);
    if (chunks == 1 || must_stop(call, call->workspace)) return;
    job.parts = count_parts(call, heads, floats / 2.0);
    run_tasks(call, merge_task, &job, job.parts);
}
