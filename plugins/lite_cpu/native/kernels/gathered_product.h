// A product of which an index picks some columns in each row, as relative positions do. A few rows at a time are
// multiplied by only the panels between their least and their greatest index, and never leave the cache.

// What ROW_GRANULE rows of the index name. A row's step is 1 or -1 if its columns are consecutive, and otherwise 0.
typedef struct {
    Range panels;
    int8_t steps[ROW_GRANULE];
} PickedColumns;

// Count some rows of the index from the front, into `positions`. Returns false after a fault.
static bool resolve_positions(const Call *call, const GatheredProduct *product, Int offset, Int rows,
                              int32_t *positions, PickedColumns *picked) {
    const void *indices = pointer_at(call, product->index.data);
    const Int count = product->count, columns = product->columns, bytes = product->index_bytes;
    Int least = columns, greatest = 0;
    for (Int row = 0; row < rows; row++, positions += count, offset += product->index.row_stride) {
        bool rises = true, falls = true;
        for (Int i = 0; i < count; i++) {
            const Int position = positions[i] =
                resolve_index(call, index_at(indices, bytes, offset + i), columns, true);
            if (position < 0) return false;
            least = min_int(least, position), greatest = max_int(greatest, position);
            rises &= position == *positions + i, falls &= position == *positions - i;
        }
        picked->steps[row] = rises ? 1 : -falls;
    }
    picked->panels = (Range){least / (MAX_PANEL_VECTORS * LANES), greatest / (MAX_PANEL_VECTORS * LANES)};
    while (panel_at(columns, picked->panels.begin + 1).column <= least) picked->panels.begin++;
    while (panel_at(columns, picked->panels.end).column <= greatest) picked->panels.end++;
    return true;
}

ALWAYS_INLINE void pick_from_row(float *out, const float *row, const int32_t *positions, Int count, Int step) {
    const float *first = row + *positions;
    if (step > 0) return copy_floats(out, first, count);
    Int i = 0;
    for (; step && i + LANES <= count; i += LANES)
        INDEPENDENT_FOR (j, LANES) out[i + j] = first[-i - j];
#pragma GCC unroll 4
    for (; i < count; i++) out[i] = row[positions[i]];
}

static void gathered_product_task(const void *argument, Int part, Workspace *workspace) {
    const Job *job = argument;
    const Call *call = job->call;
    const GatheredProduct *product = job->command;
    const Int depth = product->depth, columns = product->columns, count = product->count;
    const Int stride = round_up(columns, LANES) | LANES, blocks = ceil_div(product->rows, ROW_GRANULE);
    const Range units = share_of(product->heads * product->batch * blocks, 1, part, job->parts);
    const Int most_rows = min_int(product->rows, range_size(units) * ROW_GRANULE);
    float *packed = take(call, workspace, packed_floats(depth, columns) * FLOAT_BYTES);
    float *sums = take(call, workspace, ROW_GRANULE * stride * FLOAT_BYTES);
    int32_t *positions = take(call, workspace, most_rows * count * sizeof(int32_t));
    PickedColumns *picked = take(call, workspace, ceil_div(most_rows, ROW_GRANULE) * sizeof(PickedColumns));
    if (!packed || !sums || !positions || !picked) return;

    // Usually all the matrices share one index, and a head has one right operand for the whole batch.
    const float *packed_source = NULL;
    Int resolved_offset = 0, resolved_rows = 0;
    Range panels = {0};
    for (Int matrix = units.begin / blocks; matrix * blocks < units.end; matrix++) {
        const Int head = matrix / product->batch, image = matrix % product->batch;
        const Int top = max_int(0, units.begin - matrix * blocks) * ROW_GRANULE;
        const Int rows = min_int(product->rows, (units.end - matrix * blocks) * ROW_GRANULE) - top;
        const Int offset = row_offset(&product->index, image, head, top);
        const float *y = head_row(call, &product->y, image, head, 0);
        if (offset != resolved_offset || rows > resolved_rows) {
            panels = (Range){columns, 0};
            for (Int first = 0; first < rows; first += ROW_GRANULE) {
                PickedColumns *own = &picked[first / ROW_GRANULE];
                if (!resolve_positions(call, product, offset + first * product->index.row_stride,
                                       min_int(ROW_GRANULE, rows - first), positions + first * count, own))
                    return;
                panels = (Range){min_int(panels.begin, own->panels.begin), max_int(panels.end, own->panels.end)};
            }
            resolved_offset = offset, resolved_rows = rows, packed_source = NULL;
        }
        if (y != packed_source)
            pack_matrix(packed, packed_source = y, depth, columns, product->y.row_stride, product->y_column_stride,
                        panels);
        float *out = floats_at(call, product->out) + ((image * product->heads + head) * product->rows + top) * count;
        for (Int first = 0; first < rows; first += ROW_GRANULE) {
            if (must_stop(call, workspace)) return;
            const PickedColumns *own = &picked[first / ROW_GRANULE];
            const Int taken = min_int(ROW_GRANULE, rows - first);
            const float *x = head_row(call, &product->x, image, head, top + first);
            multiply(&(Gemm){plain_matrix(x, product->x.row_stride, depth), packed, sums, taken,
                             round_up(columns, LANES), stride, own->panels, &NO_EPILOGUE});
            for (Int row = 0; row < taken; row++, out += count)
                pick_from_row(out, sums + row * stride, positions + (first + row) * count, count, own->steps[row]);
        }
    }
}

static void run_gathered_product(const Call *call, const void *command) {
    const GatheredProduct *product = command;
    const Int matrices = product->batch * product->heads;
    if (!matrices || !product->rows || !product->count) return;
    const double cycles = (double)matrices * product->rows * product->count * (product->depth + 32) / LANES / 2;
    Job job = {call, product, count_parts(call, matrices * ceil_div(product->rows, ROW_GRANULE), cycles)};
    run_tasks(call, gathered_product_task, &job, job.parts);
}
