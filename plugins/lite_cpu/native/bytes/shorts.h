// Widening the even or the odd bytes of a vector to shorts, each in its own place.
typedef int16_t Shorts __attribute__((vector_size(sizeof(Bits))));
typedef uint16_t UnsignedShorts __attribute__((vector_size(sizeof(Bits))));

ALWAYS_INLINE Bits even_unsigned(Bits bytes) { return (Bits)((UnsignedShorts)bytes & UINT8_MAX); }
ALWAYS_INLINE Bits odd_unsigned(Bits bytes) { return (Bits)((UnsignedShorts)bytes >> 8); }
ALWAYS_INLINE Bits odd_signed(Bits bytes) { return (Bits)((Shorts)bytes >> 8); }
ALWAYS_INLINE Bits even_signed(Bits bytes) { return odd_signed((Bits)((UnsignedShorts)bytes << 8)); }
