#include "partition.h"

enum { MOST_COLUMN_PARTS = 4, MOST_PIECES = 4 };
static const double MOST_ROW_EXCESS = 1.04;  // of a thread's rows over the mean. Parts of rows cost that much more

double cycles_with_weights(const Stage *stage, double cycles, double share) {
    const double bytes = share * stage->weight_bytes;
    if (stage->algorithm == BY_WINOGRAD && !stage->transformed_weight) return cycles + 0.45 * bytes;
    if (stage->layer->bfloat16_parts) return 1.5 * cycles + 0.12 * bytes;  // tiles overlap less with loads
    return fmax(cycles + 0.04 * bytes, 0.22 * bytes);  // prefetching hides nearly all, up to the core's bandwidth
}

static double tiles_in(const Stage *stage, double rows) {
    return fmin(rows / WINOGRAD_TILE, granules_per_image(stage)) * ceil_div(stage->columns.out_size, WINOGRAD_TILE);
}

// Several threads would each fetch the same transformed weights, for a few tiles.
static bool skips_transformed_weight(const Stage *stage, double rows) {
    const bool has_same_sums = stage->channels <= DEEPEST_TRANSFORMED_SLICE;
    return stage->algorithm == BY_WINOGRAD && stage->transformed_weight && has_same_sums &&
           3 * rows < stage->rows.out_size && are_few_tiles(stage, tiles_in(stage, rows));
}

// As `cycles_with_weights`, for this many rows of a layer that runs by itself.
static double computing_cycles(const Stage *stage, double rows, double share) {
    const double cycles = rows * stage->row_cycles * share, bytes = share * stage->weight_bytes;
    const double plain_bytes = bytes * 9 / WINOGRAD_POINTS;
    if (skips_transformed_weight(stage, rows)) return fmax(1.4 * cycles + 0.12 * plain_bytes, 0.22 * plain_bytes);
    const bool transforms = stage->algorithm == BY_WINOGRAD && !stage->transformed_weight;
    if (transforms && !is_on_integers(stage->layer) && are_few_tiles(stage, tiles_in(stage, rows)))
        return fmax(cycles + 0.1 * bytes, 0.22 * bytes);
    return cycles_with_weights(stage, cycles, share);
}

// For one thread to compute this many rows, and this share of their channels.
static double part_cycles(const Stage *stage, double rows, double share) {
    const Call *call = stage->call;
    const Window *window = &stage->rows;
    const double overlap = clamp_int(window_extent(window) - window->stride, 0, window->size);
    const double input_rows = rows * window->size / window->out_size + overlap;
    const double input_bytes = input_rows * input_row_bytes(stage) * (multiplies(stage) ? 1 : share);
    const double writing = write_cycles(call, rows * output_row_bytes(stage) * share);
    const double cycles = computing_cycles(stage, rows, share) + read_cycles(call, input_bytes) + writing;
    if (share == 1) return cycles;
    // A core prefetches the lines beside those that it writes, and so takes them from the core that writes those.
    const double contention = 70 * rows * stage->columns.out_size + 0.4 * writing;
    // Each thread transforms or rounds all its input, of which `row_cycles` gives it only a share.
    const Int passes = rounds_input(stage) ? stage->layer->bfloat16_parts : stage->algorithm == BY_WINOGRAD;
    return cycles + contention + 0.15 * passes * input_bytes * (1 - share);
}

// Splitting rows makes every thread read all the weights; splitting channels, all the input.
Partition partition_stage(const Stage *stage, Int batch, Int columns) {
    const Int rows = batch * stage->rows.out_size, granules = batch * granules_per_image(stage);
    const Int blocks = stage->channel_block_count;
    Partition best = {1, 1, 1, 1, part_cycles(stage, rows, 1)};
    const Int threads = count_parts(stage->call, stage->call->threads, best.cycles);
    if (threads == 1) return best;

    for (Int column_parts = 1; column_parts <= min_int(threads, min_int(columns, MOST_COLUMN_PARTS)); column_parts++) {
        const Int rest = threads / column_parts;
        // Parts of rows are not prefetched.
        const double column_share = (column_parts > 1 ? 1.1 : 1) * ceil_div(columns, column_parts) / columns;
        const Int most_channel_parts = column_parts > 1 ? 1 : min_int(rest, blocks);
        for (Int channel_parts = 1; channel_parts <= most_channel_parts; channel_parts++) {
            const Int row_parts = min_int(granules, rest / channel_parts);
            if (channel_parts > 1) channel_parts = min_int(most_channel_parts, rest / row_parts);  // no thread to spare
            const double excess = (double)ceil_div(granules, row_parts) * row_parts / granules;
            const bool splits_rows = excess > MOST_ROW_EXCESS && takes_parts_of_rows(stage);
            const double own_rows = column_share * rows / row_parts * (splits_rows ? MOST_ROW_EXCESS : excess);
            const double cycles = part_cycles(stage, own_rows, (double)ceil_div(blocks, channel_parts) / blocks);
            if (cycles < best.cycles)
                best = (Partition){row_parts, channel_parts, column_parts, 1, cycles, splits_rows,
                                   skips_transformed_weight(stage, own_rows)};
        }
    }
    while (best.pieces < MOST_PIECES && rows * stage->row_cycles / threads >= LEAST_PIECE_CYCLES << best.pieces)
        best.pieces++;
    best.cycles += barrier_cycles(stage->call);
    return best;
}
