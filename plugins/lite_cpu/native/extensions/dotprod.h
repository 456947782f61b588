// Arm's dot product. Comes after vectors/neon.h, in code for DOTPROD_FEATURES.

// Each lane of `sum` adds the four products of its signed bytes.
ALWAYS_INLINE Bits dot_signed_bytes(Bits sum, Bits a, Bits b) {
    __asm__("sdot %0.4s, %1.16b, %2.16b" : "+w"(sum) : "w"(a), "w"(b));
    return sum;
}
