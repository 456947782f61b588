// From a layer's int32 sums to its output: bytes by way of its requantisations, or float32 with the usual epilogue.
// Scales and zero points may be computed on each call, so every band reads them anew.

typedef struct {
    const Band *band;
    Step *steps;
    Int step_count;
    Range channels;      // that the band computes
    ChannelTerms terms;  // of those channels, with a vector of bytes to spare
    int32_t *starts;     // unless it is NULL, the corrections are here instead, for the GEMM to start from
} ByteEpilogue;

ALWAYS_INLINE float scale_of(const Call *call, Quantisation of) { return *floats_at(call, of.scale); }

// 0 if there is none.
ALWAYS_INLINE uint8_t zero_point_of(const Call *call, Quantisation of) {
    const uint8_t *zero_point = pointer_at(call, of.zero_point);
    return zero_point ? *zero_point : 0;
}

static Step prepare_step(const Call *call, const Requantisation *record) {
    Step step = {pointer_at(call, record->table), pointer_at(call, record->residual)};
    if (step.table) return step;
    const float scale = scale_of(call, record->output);
    step.factor = record->multiplies ? scale : 1 / scale;
    step.ties_away = record->ties_away;
    step.zero_point = zero_point_of(call, record->output);
    if (pointer_at(call, record->input.scale)) step.multiplier = scale_of(call, record->input) * step.factor;
    if (step.residual) step.residual_multiplier = scale_of(call, record->of_residual) * step.factor;
    step.offset = -(double)step.multiplier * zero_point_of(call, record->input) -
                  (double)step.residual_multiplier * zero_point_of(call, record->of_residual);
    if (record->activation == ACTIVATION_HARD_SWISH) step.swish_slope = 1 / (6 * step.factor);

    float least = record->least - step.zero_point, greatest = record->greatest - step.zero_point;
    if (record->activation == ACTIVATION_CLAMP) {  // rounding keeps the order, so the bounds can be rounded instead
        Vec bounds = (Vec){record->low, record->high} * step.factor;
        bounds = at_most(at_least(choose(bounds == bounds, bounds, splat(0)), splat(least)), splat(greatest));
        bounds = round_even(step.ties_away ? off_halves(bounds) : bounds);
        least = bounds[step.factor < 0], greatest = bounds[!(step.factor < 0)];
    }
    step.least = least + step.zero_point;
    step.highest = greatest;
    const bool is_bounded = fabsf(step.multiplier) + fabsf(step.residual_multiplier) < 0x1p20f;
    step.is_bare = is_bounded && greatest - least == UINT8_MAX && !step.swish_slope && !step.ties_away;
    return step;
}

static void prepare_terms(const ByteEpilogue *epilogue) {
    const Stage *stage = epilogue->band->stage;
    const Call *call = stage->call;
    const IntegerLayer *layer = &stage->layer->integers;
    const Int first = epilogue->channels.begin, count = range_size(epilogue->channels);
    const float *scales = floats_at(call, layer->channel_scales) + epilogue->band->image * layer->image_stride + first;
    const float *weight_sums = floats_at(call, layer->weight_sums), *bias = stage->epilogue.bias;
    const float scale = scale_of(call, layer->input);
    const uint32_t zero_point = zero_point_of(call, layer->input);
    Step *step = epilogue->step_count ? epilogue->steps : NULL;
    const ChannelTerms terms = epilogue->terms;
    Bits is_large = {0};  // whether a result could be too large to convert to int32
    FOR_VECTORS(i, active, count, {
        UnsignedBits sums =
            weight_sums ? (UnsignedBits)load_masked(weight_sums + first + i, active) : (UnsignedBits){0} + 1;
        Vec multiplier = load_masked(scales + i, active) * scale,
            offset = bias ? load_masked(bias + first + i, active) : splat(0);
        if (step) {
            multiplier *= step->factor, offset = offset * step->factor + step->offset;
            // These cannot move a byte, and might be denormals, which are slow.
            multiplier = choose(absolute(multiplier) < 0x1p-100f, splat(0), multiplier);
            offset = choose(absolute(offset) < 0x1p-100f, splat(0), offset);
            is_large |= ~((absolute(multiplier) < 0.5f) & (absolute(offset) < 0x1p29f));
        }
        store_integers(terms.corrections + i, (Bits){0});
        store_integers((epilogue->starts ? epilogue->starts : terms.corrections) + i, (Bits)(sums * -zero_point));
        store(terms.multipliers + i, multiplier);
        store(terms.offsets + i, offset);
    });
    if (step && ((zero_point && !epilogue->starts) || any_lane(is_large))) step->is_bare = false;
    store(terms.multipliers + round_up(count, LANES), splat(0));  // a group's last vector may reach this far
    store(terms.offsets + round_up(count, LANES), splat(0));
}

// Returns false if memory has run out.
static bool prepare_byte_epilogue(ByteEpilogue *epilogue, const Band *band, Range channels, Workspace *workspace) {
    const Call *call = band->stage->call;
    const IntegerLayer *layer = &band->stage->layer->integers;
    const bool has_terms = pointer_at(call, layer->channel_scales);
    const Int count = layer->requantisations.count,
              width = has_terms ? round_up(range_size(channels), LANES) + LANES : 0;
    float *memory = take(call, workspace, 4 * width * FLOAT_BYTES + count * sizeof(Step));
    if (!memory) return false;
    *epilogue = (ByteEpilogue){
        band, (Step *)(memory + 4 * width), count, channels, {(int32_t *)memory, memory + width, memory + 2 * width}};
    const bool is_on_gemm = band->stage->algorithm == BY_POINTWISE || band->stage->algorithm == BY_TAPS;
    if (is_on_gemm && BYTE_GEMMS[layer->gemm]->takes_starts && zero_point_of(call, layer->input))
        epilogue->starts = (int32_t *)memory + 3 * width;
    for (Int i = 0; i < count; i++)
        epilogue->steps[i] = prepare_step(call, &ITEMS(Requantisation, layer->requantisations)[i]);
    if (has_terms) prepare_terms(epilogue);
    return true;
}

// The pixels count from the band's first.
ALWAYS_INLINE OutputBlock output_block(const Band *band, Range pixels, Range channels) {
    const Int stride = band->stage->out_channels, element = pixels.begin * stride + channels.begin;
    return (OutputBlock){band->out_bytes + element * band->stage->out_element_bytes,
                         band_first_pixel(band) * stride + element, range_size(pixels), range_size(channels), stride};
}

// Run the steps from number `first` on, in place.
ALWAYS_INLINE void run_steps(const ByteEpilogue *epilogue, Int first, OutputBlock block) {
    for (Int i = first; i < epilogue->step_count; i++) step_on_bytes(&epilogue->steps[i], block.out, block);
}

// Four vectors at a time: `vectors` of them from `column` on, of which the last has `active` lanes, by a few rows.
ALWAYS_INLINE void dequantise_columns(const StepArgs *args, const Epilogue *epilogue, Int column, LaneMask active,
                                      const int vectors) {
    const int height = 4 / vectors;
    const Int rows = args->block.rows, stride = args->block.stride, sums_stride = args->sums_stride;
    const int32_t *sums = (const int32_t *)args->x + column;
    float *out = (float *)args->block.out;
    Bits corrections[4];
    Vec multipliers[4], offsets[4], y[4];
    UNROLLED_FOR (v, vectors) {
        const ChannelTerms terms = terms_from(args->terms, column + v * LANES);
        corrections[v] = load_integers(terms.corrections), multipliers[v] = load(terms.multipliers),
        offsets[v] = load(terms.offsets);
    }
    const Int ahead = args->block.columns * FLOAT_BYTES;
    for (Int row = 0, element = column; row < rows; row += height, element += height * stride) {
        UNROLLED_FOR (line, vectors * LANES * FLOAT_BYTES / CACHE_LINE) {
            if (height > 1) break;
            prefetch_ahead(out + element, ahead + line * CACHE_LINE);
            if (epilogue->residual) prefetch_ahead(epilogue->residual + element, ahead + line * CACHE_LINE);
        }
        UNROLLED_FOR (i, 4) {
            const int r = i / vectors, v = i % vectors;
            Bits sum = load_integers(sums + (row + r < rows ? row + r : row) * sums_stride + v * LANES);
            y[i] = multiply_add(as_floats(wrapping_sum(sum, corrections[v])), multipliers[v], offsets[v]);
        }
        finish_tile(y, height, vectors, active, rows - row, epilogue, column, out, element, stride);
    }
}

NEVER_INLINE void dequantise_sums(const StepArgs *args, const Epilogue *whole, Int first_channel) {
    const Epilogue epilogue = epilogue_from(whole, args->block.element, first_channel);
    const Int columns = args->block.columns;
    Int column = 0;
    for (; column + 4 * LANES <= columns; column += 4 * LANES)
        dequantise_columns(args, &epilogue, column, first_lanes(LANES), 4);
    for (; column + 2 * LANES <= columns; column += 2 * LANES)
        dequantise_columns(args, &epilogue, column, first_lanes(LANES), 2);
    for (; column < columns; column += LANES)
        dequantise_columns(args, &epilogue, column, first_lanes(min_int(LANES, columns - column)), 1);
}

// Write some pixels of the band, given their sums, whose rows are padded to whole vectors.
static void finish_sums(const ByteEpilogue *epilogue, const int32_t *sums, Int sums_stride, Range pixels,
                        Range channels) {
    const StepArgs args = {output_block(epilogue->band, pixels, channels), epilogue->steps, sums, sums_stride,
                           terms_from(epilogue->terms, channels.begin - epilogue->channels.begin)};
    const Step *steps = epilogue->steps;
    if (epilogue->step_count > 1 && steps[0].is_bare && !steps[0].residual && steps[1].is_bare &&
        args.block.columns % BYTE_LANES == 0) {
        requantise_and_add(&args);
        run_steps(epilogue, 2, args.block);
    } else if (epilogue->step_count) {
        requantise_sums(&args);
        run_steps(epilogue, 1, args.block);
    } else {
        dequantise_sums(&args, &epilogue->band->stage->epilogue, channels.begin);
    }
}

// Run the float epilogue's chain, once some pixels have all the band's channels.
ALWAYS_INLINE void finish_floats(const ByteEpilogue *epilogue, Range pixels, Workspace *workspace) {
    const Band *band = epilogue->band;
    const Stage *stage = band->stage;
    if (epilogue->step_count) return;
    stage->call->instruction_set->finish_pixels(band, pixels, epilogue->channels, workspace);
    const OutputBlock block = output_block(band, pixels, epilogue->channels);
    note_extremes(stage->call, stage->layer->integers.extremes, (const float *)block.out, block.rows, block.columns,
                  block.stride);
}

// For a layer whose channel blocks are vectors of bytes.
ALWAYS_INLINE Range byte_band_channels(const Band *band) {
    return (Range){band->channel_blocks.begin * BYTE_LANES,
                   min_int(band->stage->out_channels, band->channel_blocks.end * BYTE_LANES)};
}
