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
ALWAYS_INLINE Bits byte_excess(Bits a, Bits b) { return (Bits)_mm256_subs_epu8((__m256i)a, (__m256i)b); }
ALWAYS_INLINE Bits smaller_bytes(Bits a, Bits b) { return (Bits)_mm256_min_epu8((__m256i)a, (__m256i)b); }
ALWAYS_INLINE Bits greater_shorts(Bits a, Bits b) { return (Bits)_mm256_max_epi16((__m256i)a, (__m256i)b); }

// Of the words of `a` and then `b`, each two are added as shorts.
ALWAYS_INLINE Bits add_neighbours(Bits a, Bits b) {
    const Vec even = _mm256_shuffle_ps((Vec)a, (Vec)b, 0x88), odd = _mm256_shuffle_ps((Vec)a, (Vec)b, 0xdd);
    return (Bits)_mm256_permute4x64_epi64(_mm256_add_epi16((__m256i)even, (__m256i)odd), 0xd8);
}

typedef Bits WordMask;
typedef uint8_t LaneBits;

// The words in which neither unsigned short is above the limit.
ALWAYS_INLINE WordMask words_within(Bits shorts, Bits limit) {
    return (Bits)_mm256_subs_epu16((__m256i)shorts, (__m256i)limit) == 0;
}

ALWAYS_INLINE Bits kept_words(Bits words, WordMask is_kept) { return words & is_kept; }
ALWAYS_INLINE LaneBits lanes_of(WordMask mask) { return _mm256_movemask_ps((Vec)mask); }

// In a tile of one row the weights are memory operands, which leaves registers for a pair of words.
enum { TILE_HEIGHT = 2, PAIRS_HEIGHT = 1 };
#include "short_sums.h"
END_TARGET

const ByteGemm AVX2_BYTES =
    BYTE_GEMM(.name = "avx2", .instruction_set = "avx2", .products_per_cycle = 32, .staged_bytes = staged_bytes);
#endif
