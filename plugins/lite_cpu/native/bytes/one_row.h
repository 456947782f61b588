// One row of A times a panel, where short_sums.h has too few to repay a copy of the weights. That may wait for memory,
// so the depth is read as several streams.

enum { ROW_STREAMS = 4, ROW_PREFETCH_BYTES = 512 };

// The products of one vector of columns. Unless the weights are so small that any two products fit a short, both
// factors are widened to shorts: the weights into the high bytes, which is the cheaper way.
ALWAYS_INLINE Bits row_products(const Bits *words, const int8_t *b, Int stream_bytes, Bits ones, Bits high_bytes,
                                const int streams, const bool is_small) {
    Bits sum = {0};
    UNROLLED_FOR (s, streams) {
        const Bits weights = load_words(b + s * stream_bytes);
        if (is_small) {
            sum += short_pair_products(byte_pair_products(words[s], weights), ones);
        } else {
            sum += short_pair_products(even_unsigned(words[s]), (Bits)((UnsignedShorts)weights << 8)) +
                   short_pair_products(odd_unsigned(words[s]), weights & high_bytes);
        }
    }
    return is_small ? sum : sum >> 8;
}

// Add the products of some words of A, which are `spacing` apart, to the sums.
ALWAYS_INLINE void add_words_of_row(int32_t *sums, const uint8_t *a, const int8_t *b, Int width, Int spacing,
                                    const int streams, const bool is_small) {
    const Int stream_bytes = spacing * width * WORD;
    const Bits ones = splat_short(1), high_bytes = splat_short(~UINT8_MAX);
    Bits words[ROW_STREAMS];
    UNROLLED_FOR (s, streams) words[s] = splat_word(a + s * spacing * WORD);
    for (const int32_t *end = sums + width; sums < end; sums += LANES, b += VECTOR_BYTES) {
        UNROLLED_FOR (s, streams)
            __builtin_prefetch((const void *)((uintptr_t)b + s * stream_bytes + ROW_PREFETCH_BYTES));
        store_words(sums, add_words(row_products(words, b, stream_bytes, ones, high_bytes, streams, is_small),
                                    load_words(sums)));
    }
}

ALWAYS_INLINE void add_tap_of_row(int32_t *sums, const uint8_t *a, const int8_t *b, Int words, Int width,
                                  const bool is_small) {
    const Int spacing = words / ROW_STREAMS;
    for (Int word = 0; word < spacing; word++)
        add_words_of_row(sums, a + word * WORD, b + word * width * WORD, width, spacing, ROW_STREAMS, is_small);
    for (Int word = spacing * ROW_STREAMS; word < words; word++)
        add_words_of_row(sums, a + word * WORD, b + word * width * WORD, width, 0, 1, is_small);
}

NEVER_INLINE void multiply_one_row(const ByteProduct *product, Int row, const int8_t *b, Int width,
                                   bool has_small_weights) {
    const Int depth = product->b.depth;
    int32_t *sums = memset(product->sums + row * product->sums_stride, 0, width * sizeof *sums);
    if (product->starts) memcpy(sums, product->starts, width * sizeof *sums);
    for (Int tap = 0; depth && tap < product->b.taps; tap++, b += depth * width) {
        const uint8_t *a = row_of_a(product, row) + product->tap_offsets[tap];
        has_small_weights ? add_tap_of_row(sums, a, b, depth / WORD, width, true)
                          : add_tap_of_row(sums, a, b, depth / WORD, width, false);
    }
}
