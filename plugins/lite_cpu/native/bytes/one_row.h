// One row of A times a large panel, for short_sums.h. That waits for memory, so the depth is read as several streams.

enum { ROW_STREAMS = 4, LEAST_STREAMED_BYTES = 16 << 10, ROW_PREFETCH_BYTES = 512 };

// Add the products of some words of A, which are `spacing` apart, to the sums. Both factors are widened to shorts.
ALWAYS_INLINE void add_words_of_row(int32_t *sums, const uint8_t *a, const int8_t *b, Int width, Int spacing,
                                    const int streams) {
    Bits even[ROW_STREAMS], odd[ROW_STREAMS];
    UNROLLED_FOR (s, streams) {
        const Bits word = splat_word(a + s * spacing * WORD);
        even[s] = even_unsigned(word), odd[s] = odd_unsigned(word);
    }
    for (Int column = 0; column < width; column += LANES) {
        Bits sum = load_words(sums + column);
        UNROLLED_FOR (s, streams) {
            const int8_t *place = b + (s * spacing * width + column) * WORD;
            __builtin_prefetch((const void *)((uintptr_t)place + ROW_PREFETCH_BYTES));
            const Bits weights = load_words(place);
            sum = add_words(sum, short_pair_products(even[s], even_signed(weights)) +
                                     short_pair_products(odd[s], odd_signed(weights)));
        }
        store_words(sums + column, sum);
    }
}

NEVER_INLINE void multiply_one_row(const ByteProduct *product, Int words, Int width) {
    const uint8_t *a = row_of_a(product, 0) + product->tap_offsets[0];
    const int8_t *b = byte_panel_at(&LAYOUT, &product->b, product->matrix, product->panel);
    const Int spacing = words / ROW_STREAMS;
    memset(product->sums, 0, width * sizeof *product->sums);
    for (Int word = 0; word < spacing; word++)
        add_words_of_row(product->sums, a + word * WORD, b + word * width * WORD, width, spacing, ROW_STREAMS);
    for (Int word = spacing * ROW_STREAMS; word < words; word++)
        add_words_of_row(product->sums, a + word * WORD, b + word * width * WORD, width, 0, 1);
}
