// The table of byte GEMMs, and the packing that they share.
#include "byte_gemm.h"

#if defined(__x86_64__)
extern const ByteGemm AMX_BYTES, AVX512_VNNI_BYTES, AVX512_BYTES, AVX_VNNI_BYTES, AVX2_BYTES, BASELINE_BYTES;
const ByteGemm *const BYTE_GEMMS[] = {&AMX_BYTES,  &AVX512_VNNI_BYTES, &AVX512_BYTES, &AVX_VNNI_BYTES,
                                      &AVX2_BYTES, &BASELINE_BYTES,    NULL};
#else
extern const ByteGemm BASELINE_BYTES;
const ByteGemm *const BYTE_GEMMS[] = {&BASELINE_BYTES, NULL};
#endif

void pack_byte_matrix(const ByteGemm *gemm, int8_t *target, const ByteMatrix *source) {
    const Int depth = padded_byte_depth(gemm, source->depth), interleaved = gemm->interleaved;
    memset(target, 0, depth * round_up(source->columns, gemm->column_granule));
    for (Int panel = 0; panel < byte_panel_count(gemm, source->columns); panel++) {
        const Int first = panel * gemm->panel_columns, width = byte_panel_width(gemm, source->columns, panel);
        for (Int k = 0; k < source->depth; k++) {
            const uint8_t *row = (const uint8_t *)source->data + k * source->depth_stride;
            int8_t *out = target + first * depth + (k - k % interleaved) * width + k % interleaved;
            for (Int column = 0; column < min_int(width, source->columns - first); column++)
                out[column * interleaved] = row[(first + column) * source->column_stride] ^ source->flip;
        }
    }
}
