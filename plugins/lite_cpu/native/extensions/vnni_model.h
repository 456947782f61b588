// What vpdpbusd computes, in plain C. Its sums wrap around.
ALWAYS_INLINE Bits dot_bytes(Bits sum, Bits a, Bits b) {
    UnsignedBits total = (UnsignedBits)sum;
    for (int shift = 0; shift < 32; shift += 8)
        total += (UnsignedBits)((a >> shift & UINT8_MAX) * ((Bits)((UnsignedBits)b << (24 - shift)) >> 24));
    return (Bits)total;
}
