// AVX-VNNI. Comes after vectors/avx2.h.
#ifdef MODEL_EXTENSIONS
#include "vnni_model.h"
#else
// Each lane of `sum` adds the four products of its unsigned bytes of `a` and its signed bytes of `b`.
ALWAYS_INLINE Bits dot_bytes(Bits sum, Bits a, Bits b) {
    __asm__("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b));  // without the prefix, it is AVX-512's
    return sum;
}
#endif
