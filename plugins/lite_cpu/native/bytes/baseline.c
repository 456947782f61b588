// The byte GEMM for what every processor of the architecture has.
#include "../compiler.h"
#include "../byte_gemm.h"
#include "../scalar.h"

#if defined(__x86_64__)
#include <emmintrin.h>

#include "../vectors/sse2.h"
#define NAME "sse2"
#else
#include <arm_neon.h>

#include "../vectors/neon.h"
#define NAME "neon"
#endif

#include "../extensions/vnni_model.h"
enum { PANEL_VECTORS = 2, FULL_TILE_ROWS = 4 };
#include "tiles.h"

const ByteGemm BASELINE_BYTES = BYTE_GEMM(.name = NAME, .instruction_set = NAME, .products_per_cycle = 8);
