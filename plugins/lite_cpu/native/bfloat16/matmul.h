// Products of two run-time operands, and attention. The right operand is packed by the thread that uses it.

static void multiply_matrices(const Call *call, const MatrixProduct *product, Int parts, Workspace *workspace) {
    const Int words = padded_words(product->depth), stride = skewed_stride(words), mark = workspace_mark(workspace);
    const Int panel_bytes = panel_words(words, parts) * sizeof(Word);
    const Int panels =
        even_slice(ceil_div(product->columns, BFLOAT16_PANEL), max_int(4, cache_sizes.level2 / 3 / panel_bytes));
    const Int step = rows_at_a_time(product->rows, parts * stride * sizeof(Word), panels * panel_bytes);
    Word *packed = take(call, workspace, panels * panel_bytes);
    Gemm gemm = {.a = take_rows(call, workspace, step * stride, stride, parts),
                 .run_offsets = ONE_RUN,
                 .runs = 1,
                 .run_words = words,
                 .b = packed,
                 .c_stride = product->out_stride,
                 .epilogue = &NO_EPILOGUE,
                 .weights_are_cached = true};
    if (!packed || !gemm.a.data) return;
    const Int step_words = start_multiplying(words);
    for (Int column = 0; column < product->columns; column += panels * BFLOAT16_PANEL) {
        gemm.columns.end = min_int(panels * BFLOAT16_PANEL, product->columns - column);
        MatrixB y = {product->y + column * product->column_stride, product->depth, gemm.columns.end,
                     product->depth_stride, product->column_stride};
        pack_panels(packed, words, &y, parts);
        for (Int row = 0; row < product->rows; row += step) {
            gemm.rows = min_int(step, product->rows - row);
            gemm.c = product->out + row * product->out_stride + column;
            round_rows(gemm.a, words, product->x + row * product->depth, product->depth, gemm.rows, product->depth);
            multiply(&gemm, step_words);
        }
    }
    workspace_release(workspace, mark);
}

// One side of attention: a block of rows times packed keys or values.
typedef struct {
    RoundedRows rows;
    Word *panels;
    Int words, columns;
    float *sums;
    Int sum_stride;
} HeadProduct;

static HeadProduct prepare_head(const Call *call, MatrixB b, Int parts, Workspace *workspace) {
    const Int words = padded_words(b.depth), stride = skewed_stride(words);
    const Int panels = ceil_div(b.columns, BFLOAT16_PANEL), sum_stride = skewed_stride(panels * BFLOAT16_PANEL);
    HeadProduct product = {take_rows(call, workspace, BLOCK_ROWS * stride, stride, parts),
                           take(call, workspace, panels * panel_words(words, parts) * sizeof(Word)),
                           words,
                           b.columns,
                           take(call, workspace, BLOCK_ROWS * sum_stride * FLOAT_BYTES),
                           sum_stride};
    if (product.panels) pack_panels(product.panels, words, &b, parts);
    return product;
}

static void multiply_head(const HeadProduct *product, Int rows, Int step_words) {
    WordBlock block = block_of(product->rows, ONE_RUN, 1, product->words);
    block.b = (const char *)product->panels, block.rows = rows, block.sum_stride = product->sum_stride * FLOAT_BYTES;
    for (Int column = 0; column < product->columns; column += BLOCK_COLUMNS) {
        block.sums = (char *)(product->sums + column);
        block.columns = min_int(BLOCK_COLUMNS, product->columns - column);
        multiply_block(step_words, &block);
        block.b += panel_words(product->words, product->rows.parts) * WORD_BYTES;
    }
}

// Round the numerators of a row's softmax, which has whole vectors of scores. Returns their sum.
ALWAYS_INLINE float round_weights(Word *target, Int low, const float *scores, Int keys, float peak, const Int parts) {
    Vec total = splat(0);
    for (Int key = 0; key < keys; key += 2 * LANES, target += LANES) {
        Vec first = rough_exp(load(scores + key) - peak, parts);
        Vec second = key + LANES < keys ? rough_exp(load(scores + key + LANES) - peak, parts) : splat(0);
        store_parts(target, low, first, second, round_in_order, parts);
        total += first + second;
    }
    return sum_lanes(total);
}

// Make the rows of `mix` from the sums of `scores`, and give the reciprocal of each row's sum.
static void round_softmax(const Call *call, const Attention *attention, Int image, Int head, Range queries,
                          const HeadProduct *scores, const HeadProduct *mix, float *inverse_sums) {
    float peaks[BLOCK_ROWS];
    for (Int row = 0; row < range_size(queries); row++) {
        float *own = scores->sums + row * scores->sum_stride;
        peaks[row] = max_lanes(mask_scores(call, attention, image, head, queries.begin + row, own));
    }
    const Int keys = attention->keys, low = mix->rows.low;
    for (Int row = 0; row < range_size(queries); row++) {
        const float *own = scores->sums + row * scores->sum_stride;
        RoundedRows target = mix->rows;
        target.data += row * target.stride;
        inverse_sums[row] = 1 / (target.parts == 1 ? round_weights(target.data, low, own, keys, peaks[row], 1)
                                                   : round_weights(target.data, low, own, keys, peaks[row], 2));
        if (keys && !(attention->nan_to_zero && isnan(inverse_sums[row]))) continue;
        round_rows(target, mix->words, own, 0, 1, 0);
        inverse_sums[row] = 0;
    }
}

static void attend(const Call *call, const Attention *attention, Int image, Int head, Range queries,
                   Workspace *workspace) {
    const Int keys = attention->keys, value_depth = attention->value_depth, parts = attention->bfloat16_parts;
    MatrixB key = {head_row(call, &attention->key, image, head, 0), attention->depth, keys, 1,
                   attention->key.row_stride};
    MatrixB value = {head_row(call, &attention->value, image, head, 0), keys, value_depth, attention->value.row_stride,
                     1};
    const HeadProduct scores = prepare_head(call, key, parts, workspace),
                      mix = prepare_head(call, value, parts, workspace);
    for (Int first = queries.begin; first < queries.end && !must_stop(call, workspace); first += BLOCK_ROWS) {
        const Int rows = min_int(BLOCK_ROWS, queries.end - first);
        float inverse_sums[BLOCK_ROWS], *out = head_row(call, &attention->out, image, head, first);
        const Int step_words = start_multiplying(padded_words(1));  // it divides the depths of both products
        const float *query = head_row(call, &attention->query, image, head, first);
        round_rows(scores.rows, scores.words, query, attention->query.row_stride, rows, attention->depth);
        multiply_head(&scores, rows, step_words);
        round_softmax(call, attention, image, head, (Range){first, first + rows}, &scores, &mix, inverse_sums);
        multiply_head(&mix, rows, step_words);
        for (Int row = 0; row < rows; row++, out += attention->out.row_stride) {
            const float *sums = mix.sums + row * mix.sum_stride;
            FOR_VECTORS(i, active, value_depth, store_masked(out + i, load(sums + i) * inverse_sums[row], active));
        }
    }
}
