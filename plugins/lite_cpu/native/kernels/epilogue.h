// The start and the end of a register tile: `rows` pixels by `vectors` vectors of channels, the last maybe partial.

ALWAYS_INLINE Vec load_tile_vector(const float *row, int vector, int vectors, LaneMask last) {
    return vector + 1 < vectors ? load(row + vector * LANES) : load_masked(row + vector * LANES, last);
}

ALWAYS_INLINE void start_tile(Vec *sums, int rows, int vectors, LaneMask last, const float *bias, Int channel) {
    UNROLLED_FOR (v, vectors) {
        Vec start = bias ? load_tile_vector(bias + channel, v, vectors, last) : splat(0);
        UNROLLED_FOR (r, rows) sums[r * vectors + v] = start;
    }
}

ALWAYS_INLINE void add_to_tile(Vec *sums, int rows, int vectors, LaneMask last, Int valid_rows, const float *source,
                               Int stride) {
    UNROLLED_FOR (r, rows) {
        if (r >= valid_rows) continue;
        UNROLLED_FOR (v, vectors) sums[r * vectors + v] += load_tile_vector(source, v, vectors, last);
        source += stride;
        KEEP_IN_REGISTER(source);
    }
}

ALWAYS_INLINE void store_tile(Vec *sums, int rows, int vectors, LaneMask last, Int valid_rows, float *target,
                              Int stride) {
    UNROLLED_FOR (r, rows) {
        if (r >= valid_rows) continue;
        UNROLLED_FOR (v, vectors - 1) store(target + v * LANES, sums[r * vectors + v]);
        store_masked(target + (vectors - 1) * LANES, sums[r * vectors + vectors - 1], last);
        target += stride;
        KEEP_IN_REGISTER(target);
    }
}

// Multiplies by the reciprocal and corrects by the remainder, which is faster than dividing. It is only for quotients
// that will be rounded and clamped.
ALWAYS_INLINE void divide_tile(Vec *sums, int count, float divisor) {
#ifdef HAS_FMA
    const Vec reciprocal = splat(1 / divisor), limit = splat(fabsf(divisor) * 0x1p25f);  // infinity has no remainder
    UNROLLED_FOR (i, count) {
        Vec x = at_most(at_least(sums[i], -limit), limit), estimate = x * reciprocal;
        sums[i] = multiply_add(multiply_add(estimate, splat(-divisor), x), reciprocal, estimate);
    }
#else
    UNROLLED_FOR (i, count) sums[i] /= divisor;
#endif
}

ALWAYS_INLINE void fake_quantise_tile(Vec *sums, int count, const FakeQuant *fake_quant) {
    if (fake_quant->factor != 1) {
        Vec factor = splat(fake_quant->factor);
        UNROLLED_FOR (i, count) sums[i] *= factor;
    }
    if (fake_quant->divisor != 1) divide_tile(sums, count, fake_quant->divisor);
    Vec low = splat(fake_quant->low), high = splat(fake_quant->high);
    UNROLLED_FOR (i, count) sums[i] = at_most(at_least(round_even(sums[i]), low), high);
    if (fake_quant->offset != 0) {
        Vec offset = splat(fake_quant->offset);
        UNROLLED_FOR (i, count) sums[i] += offset;
    }
    if (fake_quant->scale != 1) {
        Vec scale = splat(fake_quant->scale);
        UNROLLED_FOR (i, count) sums[i] = rounded_product(sums[i], scale);
    }
}

// Apply everything after the bias, and store the tile at out[element].
ALWAYS_INLINE void finish_tile(Vec *sums, int rows, int vectors, LaneMask last, Int valid_rows,
                               const Epilogue *epilogue, Int channel, float *out, Int element, Int stride) {
    if (__builtin_expect(!!epilogue->first_fake_quant, 0))
        fake_quantise_tile(sums, rows * vectors, epilogue->first_fake_quant);
    if (epilogue->residual) add_to_tile(sums, rows, vectors, last, valid_rows, epilogue->residual + element, stride);
    if (epilogue->activation == ACTIVATION_CLAMP) {
        Vec low = splat(epilogue->low), high = splat(epilogue->high);
        UNROLLED_FOR (i, rows * vectors) sums[i] = at_most(at_least(sums[i], low), high);
    } else if (epilogue->activation == ACTIVATION_RELU) {
        UNROLLED_FOR (i, rows * vectors) sums[i] = at_least(sums[i], splat(0));
    }
    if (epilogue->activation == ACTIVATION_HARD_SWISH) {  // the scale is folded into its factor 1/6
        UNROLLED_FOR (v, vectors) {
            Vec sixth = splat(1.0f / 6), shift = splat(0);
            if (epilogue->scale) {
                sixth *= load_tile_vector(epilogue->scale + channel, v, vectors, last);
                shift = load_tile_vector(epilogue->shift + channel, v, vectors, last);
            }
            UNROLLED_FOR (r, rows) {
                Vec x = sums[r * vectors + v];
                sums[r * vectors + v] = multiply_add(x, (within(x, splat(3)) + 3) * sixth, shift);
            }
        }
    } else if (epilogue->scale) {
        UNROLLED_FOR (v, vectors) {
            Vec scale = load_tile_vector(epilogue->scale + channel, v, vectors, last);
            Vec shift = load_tile_vector(epilogue->shift + channel, v, vectors, last);
            UNROLLED_FOR (r, rows) sums[r * vectors + v] = rounded_product(sums[r * vectors + v], scale) + shift;
        }
    }
    if (__builtin_expect(!!epilogue->last_fake_quant, 0))
        fake_quantise_tile(sums, rows * vectors, epilogue->last_fake_quant);
    store_tile(sums, rows, vectors, last, valid_rows, out + element, stride);
}

static const Epilogue NO_EPILOGUE = {0};

// Run the ops of the epilogue that `finish_tile` cannot do, over some pixels of a band while they are still in cache.
static void finish_pixels(const Band *band, Range pixels, Range channels, Workspace *workspace) {
    const Stage *stage = band->stage;
    const Chain *chain = &stage->layer->chain;
    if (!chain->instructions.count) return;
    Int stride = stage->out_channels, first = band_first_pixel(band) * stride;
    bool whole = range_size(channels) == stride;
    Int run = whole ? range_size(pixels) * stride : range_size(channels);
    uint64_t products_state = get_float_state();
    set_float_state(KEEP_DENORMALS);
    for (Int pixel = pixels.begin; pixel < (whole ? pixels.begin + 1 : pixels.end); pixel++) {
        Int element = pixel * stride + channels.begin;
        run_chain(stage->call, chain, first + element, run, band->out + element, workspace);
    }
    set_float_state(products_state);
}
