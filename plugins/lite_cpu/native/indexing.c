// Reading and writing at positions that data gives. An index that is out of range is a fault.
#include "scalar.h"
#include "walk.h"

enum { MOST_SPANS = 512, SCATTER_BLOCK = 512, FLOATS_AT_ONCE = 16, LONGEST_SCATTERED_RUN = 16, INDICES_AT_ONCE = 16 };

// Gathers of whole slices

// Consecutive indices name consecutive bytes, which are copied at once. A padded row has a long span in its middle.
typedef struct {
    Int offset, bytes;
} ByteSpan;

// Whether each of the next few indices is one more than the one before it.
ALWAYS_INLINE bool counts_on(const Int *indices) {
    uint64_t misfits = 0;
    for (int i = 0; i < INDICES_AT_ONCE; i++) misfits |= (uint64_t)indices[i + 1] - indices[i] - 1;
    return !misfits;
}

// List the spans from `columns->begin` on, and advance it past them. Returns their number, or 0 after a fault.
static Int find_spans(const Call *call, const GatherSlices *gather, Range *columns, ByteSpan *spans) {
    const IndexedAxis axis = gather->columns;
    const void *indices = pointer_at(call, axis.index);
    const Int run_bytes = gather->run_bytes, end = columns->end;
    Int count = 0, column = columns->begin;
    while (column < end && count < MOST_SPANS) {
        const Int index = index_at(indices, axis.index_bytes, column), from = column++;
        const Int first = resolve_index(call, index, axis.size, axis.wraps),
                  stop = min_int(end, from + axis.size - first);
        if (first < 0) return 0;
        while (column < stop && index_at(indices, axis.index_bytes, column) == index + (column - from)) {
            column++;
            while (axis.index_bytes == 8 && column + INDICES_AT_ONCE <= stop &&
                   counts_on((const Int *)indices + column - 1))
                column += INDICES_AT_ONCE;
        }
        spans[count++] = (ByteSpan){first * run_bytes, (column - from) * run_bytes};
    }
    columns->begin = column;
    return count;
}

// A line is one row of one matrix of the result. `out` is where the spans go in the first.
ALWAYS_INLINE void copy_spans(const Call *call, const GatherSlices *gather, Range lines, const ByteSpan *spans,
                              Int count, char *out, const Int run_bytes) {
    const IndexedAxis rows = gather->rows;
    const void *indices = pointer_at(call, rows.index);
    const Int row_bytes = gather->columns.size * run_bytes, out_row_bytes = gather->columns.count * run_bytes;
    const char *matrix = (char *)pointer_at(call, gather->x) + lines.begin / rows.count * rows.size * row_bytes;
    for (Int line = lines.begin, row = line % rows.count; line < lines.end; line++) {
        Int source = indices ? resolve_index(call, index_at(indices, rows.index_bytes, row), rows.size, rows.wraps) : 0;
        if (source < 0) return;
        const char *x = matrix + source * row_bytes;
        char *target = out + line * out_row_bytes;
        for (Int i = 0; i < count; i++) {
            const ByteSpan span = spans[i];
            if (span.bytes == run_bytes) {
                memcpy(target, x + span.offset, run_bytes);
            } else {
                memcpy(target, x + span.offset, span.bytes);
            }
            target += span.bytes;
        }
        if (++row == rows.count) row = 0, matrix += rows.size * row_bytes;
    }
}

// Spans pay if several lines share them, or if they are long. The indices in the middle stand for the rest.
static bool are_scattered(const Call *call, const GatherSlices *gather, Range columns) {
    if (gather->outer > 1 || pointer_at(call, gather->rows.index) || gather->run_bytes > LONGEST_SCATTERED_RUN ||
        gather->columns.index_bytes != 8 || range_size(columns) <= 2 * INDICES_AT_ONCE)
        return false;
    return !counts_on((const Int *)pointer_at(call, gather->columns.index) + (columns.begin + columns.end) / 2);
}

ALWAYS_INLINE void copy_scattered(const Call *call, const GatherSlices *gather, Range columns, const Int run_bytes) {
    const IndexedAxis axis = gather->columns;
    const Int *indices = pointer_at(call, axis.index);
    const char *x = pointer_at(call, gather->x);
    char *out = pointer_at(call, gather->out);
    for (Int column = columns.begin; column < columns.end; column++) {
        const Int index = resolve_index(call, indices[column], axis.size, axis.wraps);
        if (index < 0) return;
        memcpy(out + column * run_bytes, x + index * run_bytes, run_bytes);
    }
}

static void gather_slices_task(const void *argument, Int part, Workspace *workspace) {
    const Job *job = argument;
    const GatherSlices *gather = job->command;
    const Int line_count = gather->outer * gather->rows.count, column_parts = ceil_div(job->parts, line_count);
    const Range lines = share_of(line_count, 1, part / column_parts, min_int(job->parts, line_count));
    Range columns = share_of(gather->columns.count, 1, part % column_parts, column_parts);
    if (are_scattered(job->call, gather, columns)) {
        WITH_CONSTANT_LENGTH(gather->run_bytes, bytes, copy_scattered(job->call, gather, columns, bytes));
        return;
    }
    ByteSpan spans[MOST_SPANS];
    while (columns.begin < columns.end) {
        char *out = (char *)pointer_at(job->call, gather->out) + columns.begin * gather->run_bytes;
        const Int count = find_spans(job->call, gather, &columns, spans);
        if (!count) return;
        WITH_CONSTANT_LENGTH(gather->run_bytes, bytes, copy_spans(job->call, gather, lines, spans, count, out, bytes));
    }
}

void run_gather_slices(const Call *call, const void *command) {
    const GatherSlices *gather = command;
    const Int lines = gather->outer * gather->rows.count, runs = lines * gather->columns.count;
    if (!runs) return;
    Job job = {call, gather, count_parts(call, runs, runs * (2 + (double)gather->run_bytes / BYTES_PER_CYCLE))};
    run_tasks(call, gather_slices_task, &job, min_int(job.parts, lines) * ceil_div(job.parts, lines));
}

// Gathers and scatters by coordinates

// Add to `offset` the elements before the place whose coordinates start at indices[at]. Returns false after a fault.
ALWAYS_INLINE bool add_coordinates(Int *offset, const Call *call, const void *indices, Int index_bytes, Int at,
                                   const OperandAxis *coordinates, Int depth) {
    for (Int i = 0; i < depth; i++) {
        Int index = index_at(indices, index_bytes, at + i);
        if (__builtin_expect((uint64_t)index >= (uint64_t)coordinates[i].size, false) &&
            (index = resolve_index(call, index, coordinates[i].size, true)) < 0)
            return false;
        *offset += index * coordinates[i].stride;
    }
    return true;
}

// Most indices are int64, and name single elements by one coordinate.
ALWAYS_INLINE bool are_plain(const Places *places) {
    return places->run == 1 && places->coordinates.count == 1 && places->index_bytes == 8;
}

// out[i] = x[i * step + indices[i] * axis.stride]. Returns how many indices came before one that is out of range.
ALWAYS_INLINE Int take_elements_of(const Int bytes, char *out, const char *x, const Int *indices, Int count, Int step,
                                   OperandAxis axis) {
#pragma GCC unroll 4
    for (Int i = 0; i < count; i++, x += step * bytes) {
        Int index = indices[i];
        if (__builtin_expect((uint64_t)index >= (uint64_t)axis.size, false)) {
            if (index >= 0 || (index += axis.size) < 0) return i;
        }
        memcpy(out + i * bytes, x + index * axis.stride * bytes, bytes);
    }
    return count;
}

// Apart from its caller, whose many variables would leave the loops no registers.
NEVER_INLINE Int take_elements(Int bytes, char *out, const char *x, const Int *indices, Int count, Int step,
                               OperandAxis axis) {
    if (!step && axis.stride == 1) {
        const OperandAxis dense = {axis.size, 1};
        WITH_CONSTANT_LENGTH(bytes, length, return take_elements_of(length, out, x, indices, count, 0, dense));
    }
    WITH_CONSTANT_LENGTH(bytes, length, return take_elements_of(length, out, x, indices, count, step, axis));
}

static Int count_places(const Places *places) { return count_positions(ITEMS(Axis, places->axes), places->axes.count); }

static void gather_task(const void *argument, Int part, Workspace *workspace) {
    const Job *job = argument;
    const Gather *gather = job->command;
    const Places *places = &gather->places;
    const Int bytes = element_bytes(places->type), run_bytes = places->run * bytes, depth = places->coordinates.count;
    const Range positions = share_of(count_places(places), 1, part, job->parts);
    const OperandAxis *coordinates = ITEMS(OperandAxis, places->coordinates);
    const Axis line = ITEMS(Axis, places->axes)[places->axes.count - 1];
    const char *x = pointer_at(job->call, gather->x);
    const void *indices = pointer_at(job->call, places->index);
    char *out = (char *)pointer_at(job->call, gather->out) + positions.begin * run_bytes;
    Walk walk;
    start_walk(&walk, ITEMS(Axis, places->axes), places->axes.count - 1, positions.begin / line.size);
    for (Int left = range_size(positions), from = positions.begin % line.size; left; from = 0, advance(&walk)) {
        const Int count = min_int(left, line.size - from);
        const Int first = walk.first + from * line.first_stride, at = walk.second + from * depth;
        Int i = 0;
        if (are_plain(places))
            i = take_elements(bytes, out, x + first * bytes, (const Int *)indices + at, count, line.first_stride,
                              *coordinates);
        for (; i < count; i++) {
            Int offset = first + i * line.first_stride;
            if (!add_coordinates(&offset, job->call, indices, places->index_bytes, at + i * depth, coordinates, depth))
                return;
            memcpy(out + i * run_bytes, x + offset * bytes, run_bytes);
        }
        out += count * run_bytes;
        left -= count;
    }
}

static Int count_place_parts(const Call *call, const Places *places) {
    const Int count = count_places(places);
    return count_parts(call, count, count * (6 + (double)places->run * element_bytes(places->type) / BYTES_PER_CYCLE));
}

void run_gather(const Call *call, const void *command) {
    Job job = {call, command, count_place_parts(call, &((const Gather *)command)->places)};
    run_tasks(call, gather_task, &job, job.parts);
}

// Offsets in the result and in the updates, in elements.
typedef struct {
    Int target, source;
} Move;

// Only float32 has a vector loop.
#define COMBINE(Type, expression)                                                        \
    for (const Move *move = moves; move < moves + count; move++) {                       \
        Type *target = (Type *)out + move->target;                                       \
        const Type *source = (const Type *)updates + move->source;                       \
        Int i = 0;                                                                       \
        for (; type == TYPE_FLOAT32 && i + FLOATS_AT_ONCE <= run; i += FLOATS_AT_ONCE) { \
            INDEPENDENT_FOR (j, FLOATS_AT_ONCE) {                                        \
                const Type a = target[i + j], b = source[i + j];                         \
                target[i + j] = expression;                                              \
            }                                                                            \
        }                                                                                \
        for (; i < run; i++) {                                                           \
            const Type a = target[i], b = source[i];                                     \
            target[i] = expression;                                                      \
        }                                                                                \
    }                                                                                    \
    return

// Sums and products are made in `Wide`, in which integers wrap round.
#define COMBINE_AS(name, Type, Wide)                                \
    case name: {                                                    \
        const Int type = name;                                      \
        switch (op) {                                               \
            case OP_ADD: COMBINE(Type, (Wide)a + (Wide)b);          \
            case OP_MUL: COMBINE(Type, (Wide)a * (Wide)b);          \
            case OP_MAX: COMBINE(Type, b != b ? b : b > a ? b : a); \
            default: COMBINE(Type, b != b ? b : b < a ? b : a);     \
        }                                                           \
    }

static void apply_updates(const Scatter *scatter, char *out, const char *updates, const Move *moves, Int count) {
    const Int run = scatter->places.run, bytes = element_bytes(scatter->places.type);
    const bool is_bool = scatter->places.type == TYPE_BOOL;
    Int op = scatter->op;
    if (op == OP_STORE) {
        WITH_CONSTANT_LENGTH(
            run * bytes, length, for (Int i = 0; i < count; i++) {
                memcpy(out + moves[i].target * bytes, updates + moves[i].source * bytes, length);
            });
        return;
    }
    if (is_bool) op = op == OP_ADD || op == OP_MAX ? OP_MAX : OP_MIN;
    // clang-format off
    switch (is_bool ? TYPE_UINT8 : scatter->places.type) {
        COMBINE_AS(TYPE_FLOAT32, float, float) COMBINE_AS(TYPE_FLOAT64, double, double)
        COMBINE_AS(TYPE_INT8, int8_t, uint32_t) COMBINE_AS(TYPE_UINT8, uint8_t, uint32_t)
        COMBINE_AS(TYPE_INT16, int16_t, uint32_t) COMBINE_AS(TYPE_UINT16, uint16_t, uint32_t)
        COMBINE_AS(TYPE_INT32, int32_t, uint32_t) COMBINE_AS(TYPE_UINT32, uint32_t, uint32_t)
        COMBINE_AS(TYPE_INT64, int64_t, uint64_t) COMBINE_AS(TYPE_UINT64, uint64_t, uint64_t)
    }
    // clang-format on
}

// Updates that meet must be applied in order, so no two tasks may write to one place. They split an axis that the index
// shares with the result. If there is none, each reads the whole index and applies the updates in its own part.
typedef struct {
    const Call *call;
    const Scatter *scatter;
    Int shared_axis, granule, parts;
} ScatterJob;

ALWAYS_INLINE void scatter_part(const ScatterJob *job, Int part, Workspace *workspace, const Int run,
                                const Int index_bytes, const Int depth) {
    const Scatter *scatter = job->scatter;
    const Places *places = &scatter->places;
    const OperandAxis *coordinates = ITEMS(OperandAxis, places->coordinates), only = *coordinates;
    const Int last = places->axes.count - 1;
    Axis axes[MAX_AXES];
    memcpy(axes, ITEMS(Axis, places->axes), places->axes.count * sizeof(Axis));
    Range own = {0, scatter->out_count};
    Int first = 0, second = 0;
    if (job->shared_axis < 0) {
        own = share_of(scatter->out_count, run, part, job->parts);
    } else {
        Axis *axis = &axes[job->shared_axis];
        const Range share = share_of(axis->size, job->granule, part, job->parts);
        first = share.begin * axis->first_stride, second = share.begin * axis->second_stride;
        axis->size = range_size(share);
    }
    char *out = pointer_at(job->call, scatter->out);
    const char *updates = pointer_at(job->call, scatter->updates);
    const void *indices = pointer_at(job->call, places->index);
    const Axis line = axes[last];
    Move moves[SCATTER_BLOCK];
    Int count = 0;
    Walk walk;
    start_walk(&walk, axes, last, 0);
    for (Int lines = count_positions(axes, last); lines; lines--, advance(&walk)) {
        Int base = first + walk.first, at = second + walk.second, source = at / depth * run;
        for (Int i = 0; i < line.size; i++, base += line.first_stride, at += depth) {
            Int offset = base;
            if (!add_coordinates(&offset, job->call, indices, index_bytes, at, depth == 1 ? &only : coordinates, depth))
                return;
            moves[count] = (Move){offset, source + i * run};
            count += (uint64_t)(offset - own.begin) < (uint64_t)range_size(own);
            if (count < SCATTER_BLOCK) continue;
            apply_updates(scatter, out, updates, moves, count);
            count = 0;
            if (must_stop(job->call, workspace)) return;
        }
    }
    apply_updates(scatter, out, updates, moves, count);
}

static void scatter_task(const void *argument, Int part, Workspace *workspace) {
    const Places *places = &((const ScatterJob *)argument)->scatter->places;
    if (are_plain(places)) {
        scatter_part(argument, part, workspace, 1, 8, 1);
    } else {
        scatter_part(argument, part, workspace, places->run, places->index_bytes, places->coordinates.count);
    }
}

void run_scatter(const Call *call, const void *command) {
    const Scatter *scatter = command;
    const Places *places = &scatter->places;
    const Axis *axes = ITEMS(Axis, places->axes);
    if (!count_places(places)) return;
    ScatterJob job = {call, scatter, .shared_axis = -1};
    Int units = places->run * element_bytes(places->type) >= CACHE_LINE ? call->threads : 1;
    for (Int i = 0; i < places->axes.count; i++) {
        const Int granule = axes[i].first_stride == 1 ? CACHE_LINE / element_bytes(places->type) : 1;
        if (axes[i].first_stride && ceil_div(axes[i].size, granule) > units)
            job.shared_axis = i, job.granule = granule, units = ceil_div(axes[i].size, granule);
    }
    job.parts = min_int(units, count_place_parts(call, places));
    run_tasks(call, scatter_task, &job, job.parts);
}

// Positions of true elements

static Int find_true(Int *positions, const uint8_t *x, Int count, Int bound) {
    enum { WORD = sizeof(uint64_t) };
    Int found = 0, i = 0;
    for (; i + WORD <= count && found + WORD <= bound; i += WORD) {
        uint64_t word;
        memcpy(&word, x + i, WORD);
        if (!word) continue;
        UNROLLED_FOR (j, WORD) positions[found] = i + j, found += x[i + j] != 0;  // a branch would be mispredicted
    }
    for (; i < count && found < bound; i++)
        if (x[i]) positions[found++] = i;
    return found;
}

static void nonzero_task(const void *argument, Int part, Workspace *workspace) {
    const Job *job = argument;
    const Nonzero *nonzero = job->command;
    const Range rows = share_of(nonzero->rows, 1, part, job->parts);
    for (Int row = rows.begin; row < rows.end && !must_stop(job->call, workspace); row++) {
        const uint8_t *x = (uint8_t *)pointer_at(job->call, nonzero->x) + row * nonzero->count;
        Int *positions = (Int *)pointer_at(job->call, nonzero->positions) + row * nonzero->bound;
        const Int found = find_true(positions, x, nonzero->count, nonzero->bound);
        memset(positions + found, 0, (nonzero->bound - found) * sizeof(Int));
        ((Int *)pointer_at(job->call, nonzero->counts))[row] = found;
    }
}

void run_nonzero(const Call *call, const void *command) {
    const Nonzero *nonzero = command;
    Job job = {call, command,
               count_parts(call, nonzero->rows, (double)nonzero->rows * (nonzero->count + nonzero->bound))};
    run_tasks(call, nonzero_task, &job, job.parts);
}
