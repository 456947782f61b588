// What the byte GEMMs on vectors share. They cut a panel's depth into slices that stay in L1, multiply a few rows of A
// at a time by a slice, and do that in strips as wide as their registers allow. Comes after PANEL_COLUMNS.

enum { WORD = 4, VECTOR_BYTES = LANES * WORD, MOST_TILE_ROWS = 8, MOST_TILE_VECTORS = 8, FEW_ROWS = 4 };

static const ByteGemm LAYOUT = {.panel_columns = PANEL_COLUMNS, .column_granule = LANES, .interleaved = WORD};

ALWAYS_INLINE Bits load_words(const void *source) { return (Bits)load(source); }
ALWAYS_INLINE void store_words(void *target, Bits words) { store(target, (Vec)words); }
ALWAYS_INLINE Bits add_words(Bits a, Bits b) { return (Bits)((UnsignedBits)a + (UnsignedBits)b); }

ALWAYS_INLINE Bits splat_word(const void *source) {
    float word;
    memcpy(&word, source, sizeof word);
    return (Bits)splat(word);
}

ALWAYS_INLINE const uint8_t *row_of_a(const ByteProduct *product, Int row) {
    return product->a + (product->row_offsets ? product->row_offsets[row] : row * product->row_stride);
}

// Some whole taps, or a part of one.
typedef struct {
    Int tap, taps, start, depth;
    Int most_taps, most_depth;
    Int width;  // of the panel
    const int8_t *b;
} Slice;

ALWAYS_INLINE Slice first_slice(const ByteProduct *product, Int most_bytes) {
    const ByteWeights *b = &product->b;
    Int taps = b->taps, depth = b->depth;
    if (taps * depth > most_bytes) {
        taps = even_slice(taps, max_int(1, most_bytes / depth));
        depth = min_int(depth, round_up(even_slice(depth, most_bytes), VECTOR_BYTES));
    }
    const Int width = byte_panel_width(&LAYOUT, b->columns, product->panel);
    return (Slice){0, taps, 0, depth, taps, depth, width, byte_panel_at(&LAYOUT, b, product->matrix, product->panel)};
}

ALWAYS_INLINE bool is_first(const Slice *slice) { return !slice->tap && !slice->start; }

// Returns whether there is another.
ALWAYS_INLINE bool advance(Slice *slice, const ByteWeights *b) {
    slice->b += slice->taps * slice->depth * slice->width;
    slice->start += slice->depth;
    if (slice->start == b->depth) slice->start = 0, slice->tap += slice->taps;
    slice->taps = min_int(slice->most_taps, b->taps - slice->tap);
    slice->depth = min_int(slice->most_depth, b->depth - slice->start);
    return slice->taps > 0;
}

// Add a slice's sums to those of the earlier slices. The first starts from `column_terms`, unless that is NULL.
ALWAYS_INLINE void finish_tile(const ByteProduct *product, const Slice *slice, const Bits *sums,
                               const int32_t *column_terms, Int row, Int column, const int rows, const int vectors) {
    const Int stride = product->sums_stride;
    int32_t *out = product->sums + row * stride + column;
    if (!is_first(slice)) {
        UNROLLED_FOR (r, rows) {
            UNROLLED_FOR (v, vectors)
                store_words(out + v * LANES, add_words(sums[r * vectors + v], load_words(out + v * LANES)));
            out += stride;
            KEEP_IN_REGISTER(out);
        }
        return;
    }
    Bits start[MOST_TILE_VECTORS];
    UNROLLED_FOR (v, vectors) start[v] = column_terms ? load_words(column_terms + column + v * LANES) : (Bits){0};
    if (product->starts)
        UNROLLED_FOR (v, vectors) start[v] = add_words(start[v], load_words(product->starts + column + v * LANES));
    UNROLLED_FOR (r, rows) {
        UNROLLED_FOR (v, vectors) store_words(out + v * LANES, add_words(sums[r * vectors + v], start[v]));
        out += stride;
        KEEP_IN_REGISTER(out);
    }
}

// Prefetches that are spread evenly over a product.
typedef struct {
    uintptr_t at;
    Int step;
} Fetcher;

// Each strip of each tile takes `steps` over the whole depth.
ALWAYS_INLINE Fetcher spread_prefetches(const ByteProduct *product, const Slice *slice, Int steps, const int tile_rows,
                                        const int strip_vectors) {
    if (!product->prefetch || !product->prefetch_bytes) return (Fetcher){(uintptr_t)product, 0};  // cheap hits
    const Int panel_lines = product->b.taps * product->b.depth * slice->width / CACHE_LINE;
    const Int tiles = ceil_div(product->rows, tile_rows) * ceil_div(slice->width, strip_vectors * LANES);
    const float step =
        (float)product->prefetch_bytes / max_int(1, product->rows < FEW_ROWS ? panel_lines : tiles * steps);
    return (Fetcher){(uintptr_t)product->prefetch, step < CACHE_LINE ? (Int)step + 1 : CACHE_LINE};
}

// For a step that reads this many vectors of weights. Few rows wait for memory, so they fetch as much as they read.
ALWAYS_INLINE void fetch_for_step(Fetcher *fetcher, const bool has_few_rows, const int vectors) {
    const int lines = has_few_rows ? ceil_div(vectors * VECTOR_BYTES, CACHE_LINE) : 1;
    if (has_few_rows && !fetcher->step) return;
    UNROLLED_FOR (line, 16)
        if (line < lines) __builtin_prefetch((const void *)fetcher->at, 0, 2), fetcher->at += fetcher->step;
}

#define SLICED_BYTE_GEMM(block_depth, ...) \
    {__VA_ARGS__,                          \
     .panel_columns = PANEL_COLUMNS,       \
     .column_granule = LANES,              \
     .depth_granule = block_depth,         \
     .interleaved = block_depth,           \
     .tile_rows = FULL_TILE_ROWS,          \
     .row_granule = 1,                     \
     .takes_starts = true,                 \
     .multiply = multiply}
#define BYTE_GEMM(...) SLICED_BYTE_GEMM(WORD, __VA_ARGS__)
