// Moving elements of any size: strided copies and gathers.
#include "instruction_sets.h"
#include "quads.h"

enum { MAX_AXES = 72, TRANSPOSE_BLOCK = 32, BYTES_PER_CYCLE = 8, LONGEST_RUN = 1 << 16, SHORT_LINE = 16 };

typedef uint32_t Word __attribute__((may_alias));

ALWAYS_INLINE void transpose_four(Word *target, Int target_stride, const Word *source, Int source_stride) {
    Quad rows[4];
    UNROLLED_FOR (i, 4) rows[i] = load_quad(source + i * source_stride);
    transpose_quads(rows);
    UNROLLED_FOR (i, 4) store_quad(target + i * target_stride, rows[i]);
}

void transpose_words(void *target_data, Int target_stride, const void *source_data, Int source_stride, Int rows,
                     Int columns) {
    Word *target = target_data;
    const Word *source = source_data;
    for (Int top = 0; top < rows; top += TRANSPOSE_BLOCK) {
        Int bottom = min_int(rows, top + TRANSPOSE_BLOCK), column = 0;
        for (; column + 4 <= columns; column += 4) {
            Int row = top;
            for (; row + 4 <= bottom; row += 4)
                transpose_four(target + column * target_stride + row, target_stride,
                               source + row * source_stride + column, source_stride);
            for (; row < bottom; row++)
                for (Int i = column; i < column + 4; i++)
                    target[i * target_stride + row] = source[row * source_stride + i];
        }
        for (; column < columns; column++)
            for (Int row = top; row < bottom; row++)
                target[column * target_stride + row] = source[row * source_stride + column];
    }
}

// An iterator over some axes, with its offset in each of two tensors.
typedef struct {
    const Axis *axes;
    Int count, first, second, index[MAX_AXES];
} Walk;

static Int count_positions(const Axis *axes, Int count) {
    Int positions = 1;
    for (Int i = 0; i < count; i++) positions *= axes[i].size;
    return positions;
}

static void start_walk(Walk *walk, const Axis *axes, Int count, Int position) {
    walk->axes = axes;
    walk->count = count;
    walk->first = walk->second = 0;
    for (Int i = count - 1; i >= 0; position /= axes[i--].size) {
        walk->index[i] = position % axes[i].size;
        walk->first += walk->index[i] * axes[i].first_stride;
        walk->second += walk->index[i] * axes[i].second_stride;
    }
}

ALWAYS_INLINE void advance(Walk *walk) {
    for (Int i = walk->count - 1; i >= 0; i--) {
        const Axis *axis = &walk->axes[i];
        walk->first += axis->first_stride;
        walk->second += axis->second_stride;
        if (++walk->index[i] < axis->size) return;
        walk->index[i] = 0;
        walk->first -= axis->size * axis->first_stride;
        walk->second -= axis->size * axis->second_stride;
    }
}

ALWAYS_INLINE void copy_runs_of(Int bytes, char *out, const char *x, Axis axis) {
    for (Int i = 0; i < axis.size; i++) memcpy(out + i * axis.second_stride, x + i * axis.first_stride, bytes);
}

// The strides are in bytes. Common lengths get a loop without a call.
ALWAYS_INLINE void copy_runs(Int bytes, char *out, const char *x, Axis axis) {
    switch (bytes) {
        case 1: copy_runs_of(1, out, x, axis); break;
        case 4: copy_runs_of(4, out, x, axis); break;
        case 8: copy_runs_of(8, out, x, axis); break;
        case 16: copy_runs_of(16, out, x, axis); break;
        case 32: copy_runs_of(32, out, x, axis); break;
        default: copy_runs_of(bytes, out, x, axis);
    }
}

// A copy as outer axes around an innermost `line` of contiguous runs, with strides in bytes. A task takes some
// positions along the outer axes, or part of a line.
typedef struct {
    const char *x;
    char *out;
    Axis outer[MAX_AXES], line;
    Axis across;  // if not empty, the line and this axis are a matrix to transpose
    Int outer_count, run_bytes, positions, line_parts, parts;
} CopyJob;

static void copy_task(const void *argument, Int part, Workspace *workspace) {
    const CopyJob *job = argument;
    Range positions = share_of(job->positions, 1, part / job->line_parts, job->parts / job->line_parts);
    Range runs =
        share_of(job->line.size, job->run_bytes < CACHE_LINE ? 16 : 1, part % job->line_parts, job->line_parts);
    Axis line = {range_size(runs), job->line.first_stride, job->line.second_stride};
    Walk walk;
    start_walk(&walk, job->outer, job->outer_count, positions.begin);
    for (Int position = positions.begin; position < positions.end && line.size > 0; position++, advance(&walk)) {
        const char *x = job->x + walk.first + runs.begin * line.first_stride;
        char *out = job->out + walk.second + runs.begin * line.second_stride;
        if (!job->across.size) {
            copy_runs(job->run_bytes, out, x, line);
        } else if (line.second_stride == 4) {
            transpose_words(out, job->across.second_stride / 4, x, line.first_stride / 4, line.size, job->across.size);
        } else {
            transpose_words(out, line.second_stride / 4, x, job->across.first_stride / 4, job->across.size, line.size);
        }
    }
}

// Drop the axes of size 1, and merge those that continue each other in both tensors.
static Int simplify_axes(const Copy *copy, Axis *axes) {
    Int count = 0, bytes = copy->element_bytes;
    for (Int i = 0; i < copy->axes.count; i++) {
        Axis axis = ITEMS(Axis, copy->axes)[i];
        if (axis.size == 1) continue;
        axis = (Axis){axis.size, axis.first_stride * bytes, axis.second_stride * bytes};
        if (count && axes[count - 1].first_stride == axis.size * axis.first_stride &&
            axes[count - 1].second_stride == axis.size * axis.second_stride)
            axis.size *= axes[--count].size;
        axes[count++] = axis;
    }
    return count;
}

static void find_transposition(CopyJob *job) {
    if (job->run_bytes != 4 || job->line.second_stride != 4) return;
    for (Int i = 0; i < job->outer_count; i++) {
        if (job->outer[i].first_stride != 4) continue;
        Axis other = job->outer[i];
        memmove(job->outer + i, job->outer + i + 1, (--job->outer_count - i) * sizeof(Axis));
        bool is_longer = other.size > job->line.size;  // tasks split the line
        job->across = is_longer ? job->line : other;
        if (is_longer) job->line = other;
        return;
    }
}

// Each line costs as much as many bytes, so a short line of single ones, as in a channel shuffle, gives way to a
// longer.
static void lengthen_line(CopyJob *job) {
    if (job->run_bytes != 1 || job->line.size >= SHORT_LINE || !job->outer_count) return;
    Axis *inner = &job->outer[job->outer_count - 1], line = job->line;
    if (inner->size > line.size) job->line = *inner, *inner = line;
}

void run_copy(const Call *call, const void *command) {
    const Copy *copy = command;
    Int elements = count_positions(ITEMS(Axis, copy->axes), copy->axes.count), bytes = copy->element_bytes;
    if (!elements) return;
    CopyJob job = {pointer_at(call, copy->x), pointer_at(call, copy->out), .line = {1}, .run_bytes = bytes};
    job.outer_count = simplify_axes(copy, job.outer);
    Axis last = job.outer_count ? job.outer[job.outer_count - 1] : job.line;
    if (last.first_stride == bytes && last.second_stride == bytes) job.run_bytes *= job.outer[--job.outer_count].size;
    if (job.outer_count) {
        job.line = job.outer[--job.outer_count];
    } else {
        for (; job.run_bytes > LONGEST_RUN && job.run_bytes % 2 == 0; job.run_bytes /= 2) job.line.size *= 2;
        job.line.first_stride = job.line.second_stride = job.run_bytes;
    }
    find_transposition(&job);
    lengthen_line(&job);
    job.positions = count_positions(job.outer, job.outer_count);
    Int parts = count_parts(call, job.positions * job.line.size, (double)elements * bytes / BYTES_PER_CYCLE);
    job.line_parts = job.positions >= parts ? 1 : ceil_div(parts, job.positions);
    job.parts = min_int(parts, job.positions) * job.line_parts;
    run_tasks(call, copy_task, &job, job.parts);
}

// Copy `count` runs along the last axis. Returns false after reporting an index that is out of range.
ALWAYS_INLINE bool gather_line(const Job *job, const Walk *walk, Int count, char *out, const Int run_bytes,
                               const Int depth) {
    const Gather gather = *(const Gather *)job->command;
    const OperandAxis *coordinates = ITEMS(OperandAxis, ((const Gather *)job->command)->coordinates);
    const Axis line = walk->axes[walk->count - 1];
    const char *x = pointer_at(job->call, gather.x);
    const void *indices = pointer_at(job->call, gather.index);
    for (Int position = 0; position < count; position++) {
        Int offset = walk->first + position * line.first_stride;
        for (Int i = 0; i < depth; i++) {
            Int size = coordinates[i].size, at = walk->second + position * line.second_stride + i;
            Int index = gather.index_bytes == 8 ? ((const int64_t *)indices)[at] : ((const int32_t *)indices)[at];
            Int wrapped = index < 0 && gather.wraps ? index + size : index;
            if ((uint64_t)wrapped >= (uint64_t)size) {
                report_fault(job->call, FAULT_INDEX, index, size);
                return false;
            }
            offset += wrapped * coordinates[i].stride;
        }
        memcpy(out + position * run_bytes, x + offset * gather.element_bytes, run_bytes);
    }
    return true;
}

static void gather_task(const void *argument, Int part, Workspace *workspace) {
    const Job *job = argument;
    const Gather *gather = job->command;
    const Axis *axes = ITEMS(Axis, gather->axes);
    const Int run_bytes = gather->run * gather->element_bytes, depth = gather->coordinates.count,
              last = gather->axes.count - 1;
    Range positions = share_of(count_positions(axes, last + 1), 1, part, job->parts);
    for (Int position = positions.begin, count; position < positions.end; position += count) {
        Walk walk;
        start_walk(&walk, axes, last + 1, position);
        count = min_int(positions.end - position, axes[last].size - walk.index[last]);
        char *out = (char *)pointer_at(job->call, gather->out) + position * run_bytes;
        bool is_common = run_bytes == 4 && depth == 1;
        if (!(is_common ? gather_line(job, &walk, count, out, 4, 1)
                        : gather_line(job, &walk, count, out, run_bytes, depth)))
            return;
    }
}

void run_gather(const Call *call, const void *command) {
    const Gather *gather = command;
    Int positions = count_positions(ITEMS(Axis, gather->axes), gather->axes.count);
    double cycles = positions * (10.0 + (double)gather->run * gather->element_bytes / BYTES_PER_CYCLE);
    Job job = {call, gather, count_parts(call, positions, cycles)};
    run_tasks(call, gather_task, &job, job.parts);
}
