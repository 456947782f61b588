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
ALWAYS_INLINE Bits byte_excess(Bits a, Bits b) { return (Bits)_mm512_subs_epu8((__m512i)a, (__m512i)b); }
ALWAYS_INLINE Bits smaller_bytes(Bits a, Bits b) { return (Bits)_mm512_min_epu8((__m512i)a, (__m512i)b); }
ALWAYS_INLINE Bits greater_shorts(Bits a, Bits b) { return (Bits)_mm512_max_epi16((__m512i)a, (__m512i)b); }

// Of the words of `a` and then `b`, each two are added as shorts.
ALWAYS_INLINE Bits add_neighbours(Bits a, Bits b) {
    const Bits even = {0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30};
    return (Bits)_mm512_add_epi16((__m512i)_mm512_permutex2var_ps((Vec)a, (__m512i)even, (Vec)b),
                                  (__m512i)_mm512_permutex2var_ps((Vec)a, (__m512i)(even + 1), (Vec)b));
}

typedef __mmask16 WordMask;
typedef uint16_t LaneBits;

// The words in which neither unsigned short is above the limit.
ALWAYS_INLINE WordMask words_within(Bits shorts, Bits limit) {
    const __m512i above = _mm512_subs_epu16((__m512i)shorts, (__m512i)limit);
    return _mm512_testn_epi32_mask(above, above);
}

ALWAYS_INLINE Bits kept_words(Bits words, WordMask is_kept) {
    return (Bits)_mm512_maskz_mov_epi32(is_kept, (__m512i)words);
}

ALWAYS_INLINE LaneBits lanes_of(WordMask mask) { return mask; }

enum { TILE_HEIGHT = 4, PAIRS_HEIGHT = 4 };
#include "short_sums.h"
END_TARGET

const ByteGemm AVX512_BYTES =
    BYTE_GEMM(.name = "avx512", .instruction_set = "avx512", .products_per_cycle = 48, .staged_bytes = staged_bytes);
#endif
