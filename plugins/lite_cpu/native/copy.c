// Strided copies of elements of any size.
#include "quads.h"
#include "typed.h"
#include "walk.h"

enum { CACHED_ROWS = 256, MOST_TRANSPOSED_ROWS = 384, LONGEST_RUN = 1 << 16, SHORT_LINE = 16 };

typedef uint32_t Word __attribute__((may_alias));

ALWAYS_INLINE void transpose_four(Word *target, Int target_stride, const Word *source, Int source_stride) {
    Quad rows[4];
    UNROLLED_FOR (i, 4) rows[i] = load_quad(source + i * source_stride);
    transpose_quads(rows);
    UNROLLED_FOR (i, 4) store_quad(target + i * target_stride, rows[i]);
}

// How many rows to read down at a time. The higher the power of two in their stride, the fewer sets of L1 they use.
ALWAYS_INLINE Int transpose_block(Int rows, Int stride_bytes) {
    const Int fitting = min_int(MOST_TRANSPOSED_ROWS, CACHED_ROWS * CACHE_LINE >> __builtin_ctzll(stride_bytes | 1024));
    return round_up(even_slice(rows, fitting), 16);
}

void transpose_words(void *target_data, Int target_stride, const void *source_data, Int source_stride, Int rows,
                     Int columns) {
    Word *target = target_data;
    const Word *source = source_data;
    for (Int top = 0, block = transpose_block(rows, source_stride * 4); top < rows; top += block) {
        Int bottom = min_int(rows, top + block), column = 0;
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

typedef uint8_t Bytes __attribute__((vector_size(16), aligned(1), may_alias));

#if defined(__clang__)
#define SHUFFLE_BYTES(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE_BYTES(a, b, ...) __builtin_shuffle(a, b, (Bytes){__VA_ARGS__})
#endif

// Four perfect shuffles transpose 16 rows of 16.
static void transpose_sixteen(char *target, Int target_stride, const char *source, Int source_stride) {
    Bytes rows[16], mixed[16];
    UNROLLED_FOR (i, 16) rows[i] = *(const Bytes *)(source + i * source_stride);
    UNROLLED_FOR (round, 4) {
        UNROLLED_FOR (i, 8) {
            mixed[2 * i] = SHUFFLE_BYTES(rows[i], rows[i + 8], 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
            mixed[2 * i + 1] =
                SHUFFLE_BYTES(rows[i], rows[i + 8], 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31);
        }
        UNROLLED_FOR (i, 16) rows[i] = mixed[i];
    }
    UNROLLED_FOR (i, 16) *(Bytes *)(target + i * target_stride) = rows[i];
}

// Two rows of four 8-byte elements.
ALWAYS_INLINE void transpose_pairs(char *target, Int target_stride, const char *source, Int source_stride) {
    UNROLLED_FOR (i, 2) {
        const Quad upper = load_quad(source + 16 * i), lower = load_quad(source + source_stride + 16 * i);
        store_quad(target + 2 * i * target_stride, SHUFFLE(upper, lower, 0, 1, 4, 5));
        store_quad(target + (2 * i + 1) * target_stride, SHUFFLE(upper, lower, 2, 3, 6, 7));
    }
}

// In tiles of `height` rows and `width` columns. The last ones overlap those before them.
#define TRANSPOSE_TILES(tile, height, width)                                                           \
    for (Int top = 0, block = transpose_block(rows, source_stride); top < rows; top += block)          \
        for (Int left = 0; left < columns; left += width)                                              \
            for (Int next = top, bottom = min_int(rows, top + block); next < bottom; next += height) { \
                const Int row = min_int(next, rows - height), column = min_int(left, columns - width); \
                tile(target + column * target_stride + row * bytes, target_stride,                     \
                     source + row * source_stride + column * bytes, source_stride);                    \
            }

// The strides are in bytes.
ALWAYS_INLINE void copy_runs_of(Int bytes, char *out, const char *x, Axis axis) {
#pragma GCC unroll 4
    for (Int i = 0; i < axis.size; i++) memcpy(out + i * axis.second_stride, x + i * axis.first_stride, bytes);
}

ALWAYS_INLINE bool is_fill(Axis axis, Int bytes) {
    return !axis.first_stride && axis.second_stride == bytes && axis.size * bytes >= 2 * CACHE_LINE && 8 % bytes == 0;
}

static void copy_runs(Int bytes, char *out, const char *x, Axis axis) {
    if (is_fill(axis, bytes)) {
        fill_elements(out, x, bytes, axis.size);
    } else if (axis.first_stride == bytes && axis.second_stride == bytes) {
        memcpy(out, x, axis.size * bytes);
    } else {
        WITH_CONSTANT_LENGTH(bytes, length, copy_runs_of(length, out, x, axis));
    }
}

// target[column][row] = source[row][column], with strides in bytes.
static void transpose(const Call *call, Int bytes, char *target, Int target_stride, const char *source,
                      Int source_stride, Int rows, Int columns) {
    const TypedLoops *loops = typed_loops(call);
    if (columns == 3 && source_stride == 3 * bytes &&
        loops->split_pixels(target, target_stride / bytes, source, rows, bytes))
        return;
    if (rows == 3 && target_stride == 3 * bytes &&
        loops->join_planes(target, source, source_stride / bytes, columns, bytes))
        return;
    if (bytes == 4) {
        transpose_words(target, target_stride / 4, source, source_stride / 4, rows, columns);
    } else if (bytes == 1 && rows >= 16 && columns >= 16) {
        TRANSPOSE_TILES(transpose_sixteen, 16, 16)
    } else if (bytes == 8 && rows >= SHORT_LINE && columns >= 4) {
        TRANSPOSE_TILES(transpose_pairs, 2, 4)
    } else if (rows < SHORT_LINE && rows < columns) {
        for (Int row = 0; row < rows; row++)
            copy_runs(bytes, target + row * bytes, source + row * source_stride, (Axis){columns, bytes, target_stride});
    } else {
        for (Int top = 0; top < rows; top += CACHED_ROWS)
            for (Int column = 0; column < columns; column++)
                copy_runs(bytes, target + column * target_stride + top * bytes,
                          source + top * source_stride + column * bytes,
                          (Axis){min_int(CACHED_ROWS, rows - top), source_stride, bytes});
    }
}

// A copy as outer axes around an innermost `line` of contiguous runs, with strides in bytes. A task takes some
// positions along the outer axes, or part of a line.
typedef struct {
    const Call *call;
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
        } else if (line.second_stride == job->run_bytes) {
            transpose(job->call, job->run_bytes, out, job->across.second_stride, x, line.first_stride, line.size,
                      job->across.size);
        } else {
            transpose(job->call, job->run_bytes, out, line.second_stride, x, job->across.first_stride, job->across.size,
                      line.size);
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

static void find_transposition(CopyJob *job, Int element_bytes) {
    const Int bytes = job->run_bytes;
    if ((bytes != 4 && bytes != element_bytes) || job->line.second_stride != bytes) return;
    if (job->line.first_stride % bytes || is_fill(job->line, bytes)) return;
    for (Int i = 0; i < job->outer_count; i++) {
        if (job->outer[i].first_stride != bytes || job->outer[i].second_stride % bytes) continue;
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
    if (job->across.size || job->run_bytes != 1 || job->line.size >= SHORT_LINE || !job->outer_count) return;
    Axis *inner = &job->outer[job->outer_count - 1], line = job->line;
    if (inner->size > line.size) job->line = *inner, *inner = line;
}

void run_copy(const Call *call, const void *command) {
    const Copy *copy = command;
    Int elements = count_positions(ITEMS(Axis, copy->axes), copy->axes.count), bytes = copy->element_bytes;
    if (!elements) return;
    CopyJob job = {call, pointer_at(call, copy->x), pointer_at(call, copy->out), .line = {1}, .run_bytes = bytes};
    job.outer_count = simplify_axes(copy, job.outer);
    Axis last = job.outer_count ? job.outer[job.outer_count - 1] : job.line;
    if (last.first_stride == bytes && last.second_stride == bytes) job.run_bytes *= job.outer[--job.outer_count].size;
    if (job.outer_count) {
        job.line = job.outer[--job.outer_count];
    } else {
        for (; job.run_bytes > LONGEST_RUN && job.run_bytes % 2 == 0; job.run_bytes /= 2) job.line.size *= 2;
        job.line.first_stride = job.line.second_stride = job.run_bytes;
    }
    find_transposition(&job, bytes);
    lengthen_line(&job);
    job.positions = count_positions(job.outer, job.outer_count);
    Int parts = count_parts(call, job.positions * job.line.size, (double)elements * bytes / BYTES_PER_CYCLE);
    job.line_parts = job.positions >= parts ? 1 : ceil_div(parts, job.positions);
    job.parts = min_int(parts, job.positions) * job.line_parts;
    run_tasks(call, copy_task, &job, job.parts);
}
