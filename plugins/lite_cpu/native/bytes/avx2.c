// The byte GEMM for AVX2 without VNNI.
#if defined(__x86_64__)
#include "../compiler.h"

#include <immintrin.h>

#include "../byte_gemm.h"

BEGIN_TARGET(AVX2_FEATURES)
#include "../vectors/avx2.h"

// Unsigned bytes of `a` times signed ones of `b`, added in pairs to shorts that saturate.
ALWAYS_INLINE Bits byte_pair_products(Bits a, Bits b) { return (Bits)_mm256_maddubs_epi16((__m256i)a, (__m256i)b); }
ALWAYS_INLINE Bits short_pair_products(Bits a, Bits b) { return (Bits)_mm256_madd_epi16((__m256i)a, (__m256i)b); }
// By how much each unsigned byte of `a` exceeds that of `b`, or 0.
ALWAYS_INLINE Bits excess(Bits a, Bits b) { return (Bits)_mm256_subs_epu8((__m256i)a, (__m256i)b); }
ALWAYS_INLINE Bits greater_shorts(Bits a, Bits b) { return (Bits)_mm256_max_epi16((__m256i)a, (__m256i)b); }
ALWAYS_INLINE Bits shuffle_bytes(Bits a, Bits order) { return (Bits)_mm256_shuffle_epi8((__m256i)a, (__m256i)order); }

typedef uint8_t LaneBits;

// Clear the words with a short above the limit. Returns the lanes of the others.
ALWAYS_INLINE LaneBits keep_words_within(Bits *words, Bits shorts, Bits limit) {
    const Bits is_kept = (Bits)_mm256_cmpgt_epi16((__m256i)shorts, (__m256i)limit) == 0;
    *words &= is_kept;
    return _mm256_movemask_ps((Vec)is_kept);
}

enum { STRIP_VECTORS = 1, PREFERS_SINGLE_ROWS = true };
#include "short_sums.h"
END_TARGET

const ByteGemm AVX2_BYTES = BYTE_GEMM(.name = "avx2", .instruction_set = "avx2", .products_per_cycle = 32);
#endif
