// The byte GEMM for AVX-512 without VNNI.
#if defined(__x86_64__)
#include "../compiler.h"

#include <immintrin.h>

#include "../byte_gemm.h"

BEGIN_TARGET(AVX512_FEATURES)
#include "../vectors/avx512.h"

// Unsigned bytes of `a` times signed ones of `b`, added in pairs to shorts that saturate.
ALWAYS_INLINE Bits byte_pair_products(Bits a, Bits b) { return (Bits)_mm512_maddubs_epi16((__m512i)a, (__m512i)b); }
ALWAYS_INLINE Bits short_pair_products(Bits a, Bits b) { return (Bits)_mm512_madd_epi16((__m512i)a, (__m512i)b); }
// By how much each unsigned byte of `a` exceeds that of `b`, or 0.
ALWAYS_INLINE Bits excess(Bits a, Bits b) { return (Bits)_mm512_subs_epu8((__m512i)a, (__m512i)b); }
ALWAYS_INLINE Bits greater_shorts(Bits a, Bits b) { return (Bits)_mm512_max_epi16((__m512i)a, (__m512i)b); }
ALWAYS_INLINE Bits shuffle_bytes(Bits a, Bits order) { return (Bits)_mm512_shuffle_epi8((__m512i)a, (__m512i)order); }

typedef uint16_t LaneBits;

// Clear the words with a short above the limit. Returns the lanes of the others.
ALWAYS_INLINE LaneBits keep_words_within(Bits *words, Bits shorts, Bits limit) {
    const __m512i above = _mm512_subs_epu16((__m512i)shorts, (__m512i)limit);
    const __mmask16 is_kept = _mm512_testn_epi32_mask(above, above);
    *words = (Bits)_mm512_maskz_mov_epi32(is_kept, (__m512i)*words);
    return is_kept;
}

enum { STRIP_VECTORS = 2, PREFERS_SINGLE_ROWS = false };
#include "short_sums.h"
END_TARGET

const ByteGemm AVX512_BYTES = BYTE_GEMM(.name = "avx512", .instruction_set = "avx512", .products_per_cycle = 48);
#endif
