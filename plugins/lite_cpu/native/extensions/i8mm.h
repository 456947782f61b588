// Arm's int8 matrix product. Comes after vectors/neon.h, in code for I8MM_FEATURES.

// `a` holds two rows of eight unsigned bytes, and `b` two columns of eight signed ones. `sum` is 2 x 2, by rows.
ALWAYS_INLINE Bits multiply_byte_blocks(Bits sum, Bits a, Bits b) {
    __asm__("usmmla %0.4s, %1.16b, %2.16b" : "+w"(sum) : "w"(a), "w"(b));
    return sum;
}
