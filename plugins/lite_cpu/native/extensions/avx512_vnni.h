// AVX-512 VNNI. Comes after vectors/avx512.h.
#ifdef MODEL_EXTENSIONS
#include "vnni_model.h"
#else
// Each lane of `sum` adds the four products of its unsigned bytes of `a` and its signed bytes of `b`.
ALWAYS_INLINE Bits dot_bytes(Bits sum, Bits a, Bits b) {
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
}
#endif
