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

// Apply everything after the residual.
ALWAYS_INLINE void activate_tile(Vec *sums, int rows, int vectors, LaneMask last, const Epilogue *epilogue,
                                 Int channel) {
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
}

// Apply everything after the bias, and store the tile at out[element].
ALWAYS_INLINE void finish_tile(Vec *sums, int rows, int vectors, LaneMask last, Int valid_rows,
                               const Epilogue *epilogue, Int channel, float *out, Int element, Int stride) {
    if (epilogue->residual) add_to_tile(sums, rows, vectors, last, valid_rows, epilogue->residual + element, stride);
    activate_tile(sums, rows, vectors, last, epilogue, channel);
    store_tile(sums, rows, vectors, last, valid_rows, out + element, stride);
}

static const Epilogue NO_EPILOGUE = {0};
