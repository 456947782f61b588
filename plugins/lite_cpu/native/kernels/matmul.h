// Products of two run-time operands, and attention. The right operand is packed by the thread that uses it.

typedef struct {
    const Call *call;
    const Matmul *matmul;
    Int batch, batch_parts, row_parts, panel_parts;
} MatmulJob;

static void multiply_matrices(const MatmulJob *job, const float *x, const float *y, float *out, Range rows,
                              Range panels, float *packed, float *transposed, Workspace *workspace) {
    const Matmul *matmul = job->matmul;
    const Int depth = matmul->depth, columns = matmul->columns;
    if (multiply_if_thin(matmul, x, y, out, rows, panel_columns(columns, panels))) return;
    const float *a = matmul->transposes_x ? transposed : x + rows.begin * depth;
    if (matmul->transposes_x) transpose_words(transposed, depth, x + rows.begin, matmul->rows, depth, range_size(rows));
    Int block = row_block(range_size(rows), depth, columns);
    Int depth_stride = matmul->transposes_y ? 1 : columns, column_stride = matmul->transposes_y ? depth : 1;
    if (matmul->bfloat16_parts) {
        Range own = panel_columns(columns, panels);
        MatrixProduct product = {a,
                                 y + own.begin * column_stride,
                                 out + rows.begin * columns + own.begin,
                                 range_size(rows),
                                 depth,
                                 range_size(own),
                                 depth_stride,
                                 column_stride,
                                 columns};
        bfloat16_kernels(job->call)->multiply(job->call, &product, matmul->bfloat16_parts, workspace);
        return;
    }
    for (Int index = panels.begin; index < panels.end; index++) {
        Range own = panel_columns(columns, (Range){index, index + 1});
        pack_matrix(packed, y + own.begin * column_stride, depth, range_size(own), depth_stride, column_stride,
                    (Range){0, 1});
        for (Int row = 0; row < range_size(rows); row += block) {
            multiply(&(Gemm){plain_matrix(a + row * depth, depth, depth),
                             packed,
                             out + (rows.begin + row) * columns + own.begin,
                             min_int(block, range_size(rows) - row),
                             range_size(own),
                             columns,
                             {0, 1},
                             &NO_EPILOGUE});
        }
    }
}

static void matmul_task(const void *argument, Int part, Workspace *workspace) {
    const MatmulJob *job = argument;
    const Matmul *matmul = job->matmul;
    Range matrices = share_of(job->batch, 1, part / job->panel_parts / job->row_parts, job->batch_parts);
    Range rows = share_of(matmul->rows, 2, part / job->panel_parts % job->row_parts, job->row_parts);
    Range panels = share_of(panel_count(matmul->columns), 1, part % job->panel_parts, job->panel_parts);
    float *packed = take(job->call, workspace, matmul->depth * MAX_PANEL_VECTORS * LANES * FLOAT_BYTES);
    float *transposed =
        take(job->call, workspace, matmul->transposes_x * range_size(rows) * matmul->depth * FLOAT_BYTES);
    if (!packed || !transposed) return;
    for (Int matrix = matrices.begin; matrix < matrices.end; matrix++) {
        const float *x = floats_at(job->call, matmul->x), *y = floats_at(job->call, matmul->y);
        for (Int i = matmul->batch.count - 1, rest = matrix; i >= 0; i--) {
            Axis axis = ITEMS(Axis, matmul->batch)[i];
            x += rest % axis.size * axis.first_stride;
            y += rest % axis.size * axis.second_stride;
            rest /= axis.size;
        }
        float *out = floats_at(job->call, matmul->out) + matrix * matmul->rows * matmul->columns;
        multiply_matrices(job, x, y, out, rows, panels, packed, transposed, workspace);
    }
}

static void run_matmul(const Call *call, const void *command) {
    const Matmul *matmul = command;
    MatmulJob job = {call, matmul, 1};
    for (Int i = 0; i < matmul->batch.count; i++) job.batch *= ITEMS(Axis, matmul->batch)[i].size;
    if (!job.batch || !matmul->rows || !matmul->columns) return;
    double cycles = (double)job.batch * (matmul->rows + 16) * matmul->depth * ceil_div(matmul->columns, LANES) / 2;
    Int parts = count_parts(call, INT32_MAX, cycles);
    job.batch_parts = min_int(job.batch, parts);
    job.panel_parts = min_int(panel_count(matmul->columns), ceil_div(parts, job.batch_parts));
    job.row_parts = min_int(ceil_div(matmul->rows, ROW_GRANULE), ceil_div(parts, job.batch_parts * job.panel_parts));
    run_tasks(call, matmul_task, &job, job.batch_parts * job.row_parts * job.panel_parts);
}

static void attend(const Call *call, const Attention *attention, Int image, Int head, Range queries,
                   Workspace *workspace) {
    const Int keys = attention->keys, depth = attention->depth, value_depth = attention->value_depth;
    const Int stride = round_up(keys, LANES) | LANES;
    float *packed_keys = take(call, workspace, packed_floats(depth, keys) * FLOAT_BYTES);
    float *packed_values = take(call, workspace, packed_floats(keys, value_depth) * FLOAT_BYTES);
    float *scores = take(call, workspace, ROW_GRANULE * stride * FLOAT_BYTES), inverse_sums[ROW_GRANULE];
    if (!packed_keys || !packed_values || !scores) return;
    Range key_panels = {0, panel_count(keys)}, value_panels = {0, panel_count(value_depth)};
    pack_matrix(packed_keys, head_row(call, &attention->key, image, head, 0), depth, keys, 1, attention->key.row_stride,
                key_panels);
    pack_matrix(packed_values, head_row(call, &attention->value, image, head, 0), keys, value_depth,
                attention->value.row_stride, 1, value_panels);
    int are_heads_moderate = -1;  // not known yet
    for (Int first = queries.begin; first < queries.end && !must_stop(call, workspace); first += ROW_GRANULE) {
        Int rows = min_int(ROW_GRANULE, queries.end - first);
        MatrixA query =
            plain_matrix(head_row(call, &attention->query, image, head, first), attention->query.row_stride, depth);
        Attention seen = *attention;
        seen.keys = keys_in_sight(call, attention, image, head, (Range){first, first + rows});
        if (seen.keys < keys && are_heads_moderate < 0)
            are_heads_moderate = are_moderate(packed_keys, 1, packed_floats(depth, keys), 0) &&
                                 are_moderate(packed_values, 1, packed_floats(keys, value_depth), 0);
        if (seen.keys < keys && !(are_heads_moderate && are_moderate(query.data, rows, depth, query.stride)))
            seen.keys = keys;
        for (key_panels.end = panel_count(keys); key_panels.end; key_panels.end--)
            if (panel_at(keys, key_panels.end - 1).column < seen.keys) break;
        multiply(&(Gemm){query, packed_keys, scores, rows, round_up(keys, LANES), stride, key_panels, &NO_EPILOGUE});
        weigh_scores(call, &seen, image, head, (Range){first, first + rows}, scores, stride, inverse_sums);
        float *out = head_row(call, &attention->out, image, head, first);
        for (Int panel = 0; panel < value_panels.end; panel++) {  // each is as deep as all the keys, seen or not
            const float *values = packed_values + panel_at(value_depth, panel).column * (keys - seen.keys);
            multiply(&(Gemm){plain_matrix(scores, stride, seen.keys), values, out, rows, value_depth,
                             attention->out.row_stride, {panel, panel + 1}, &NO_EPILOGUE});
        }
        for (Int row = 0; row < rows; row++, out += attention->out.row_stride)
            FOR_VECTORS(i, active, value_depth,
                        store_masked(out + i, load_masked(out + i, active) * inverse_sums[row], active));
    }
}

ALWAYS_INLINE Int query_granule(const Attention *attention) {
    return attention->bfloat16_parts ? BLOCK_ROWS : ROW_GRANULE;
}

static void attention_task(const void *argument, Int part, Workspace *workspace) {
    const Job *job = argument;
    const Attention *attention = job->command;
    AttentionKernel *kernel = attention->bfloat16_parts ? bfloat16_kernels(job->call)->attend : attend;
    Int granule = query_granule(attention), blocks = ceil_div(attention->queries, granule);
    Range units = share_of(attention->batch * attention->heads * blocks, 1, part, job->parts);
    for (Int head = units.begin / blocks; head * blocks < units.end && !job->call->fault->code; head++) {
        Range queries = {max_int(0, units.begin - head * blocks) * granule,
                         min_int(attention->queries, (units.end - head * blocks) * granule)};
        Int mark = workspace_mark(workspace);
        kernel(job->call, attention, head / attention->heads, head % attention->heads, queries, workspace);
        note_extremes(
            job->call, attention->extremes,
            head_row(job->call, &attention->out, head / attention->heads, head % attention->heads, queries.begin),
            range_size(queries), attention->value_depth, attention->out.row_stride);
        workspace_release(workspace, mark);
    }
}

static void run_attention(const Call *call, const void *command) {
    const Attention *attention = command;
    if (has_few_queries(attention)) return attend_with_few_queries(call, attention);
    Int heads = attention->batch * attention->heads;
    double cycles = (double)heads * (attention->queries + 16) * attention->keys * (attention->depth + 16) / LANES;
    Int blocks = heads * ceil_div(attention->queries, query_granule(attention));
    Job job = {call, attention, count_parts(call, blocks, cycles)};
    run_tasks(call, attention_task, &job, job.parts);
}
