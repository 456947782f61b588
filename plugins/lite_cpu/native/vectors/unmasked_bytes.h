// The primitives of avx512_bytes.h that are the same for every instruction set without masks.
enum { BYTE_LANES = 4 * LANES };

// Up to a vector of bytes, as two moves that may overlap. A call of memcpy would spill every register.
ALWAYS_INLINE void copy_few_bytes(uint8_t *target, const uint8_t *source, Int count) {
    UNROLLED_FOR (i, 5) {
        const int size = 16 >> i;
        if (size > BYTE_LANES / 2 || count < size) continue;
        memcpy(target, source, size);
        memcpy(target + count - size, source + count - size, size);
        return;
    }
}

ALWAYS_INLINE Bytes load_byte_vector(const uint8_t *source, Int count) {
    Bytes whole, part = {0};
    if (count >= BYTE_LANES) return memcpy(&whole, source, BYTE_LANES), whole;
    copy_few_bytes((uint8_t *)&part, source, count);
    return part;
}

ALWAYS_INLINE Bits load_widened(const uint8_t *row, int vector, Int count) {
    if (__builtin_expect(count >= (vector + 1) * LANES, 1)) return load_bytes(row + vector * LANES);
    uint64_t few = 0;
    for (Int i = count - 1; i >= vector * LANES; i--) few = few << 8 | row[i];
    return load_bytes((const uint8_t *)&few);
}

ALWAYS_INLINE void store_some_bytes(uint8_t *target, Bytes x, int first, Int count) {
    if (count >= BYTE_LANES) {
        memcpy(target, &x, BYTE_LANES);
    } else if (__builtin_constant_p(count)) {
        memcpy(target, (const uint8_t *)&x + first, count);
    } else {
        Bytes in_memory = x;
        copy_few_bytes(target, (const uint8_t *)&in_memory + first, count);
    }
}
