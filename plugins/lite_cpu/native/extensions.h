// The instructions that only some processors of an instruction set have. extensions/ holds their primitives.
//
// A test build may define MODEL_EXTENSIONS. Each primitive is then plain C, and every extension counts as present.
#pragma once

#include "base.h"

// The bits of a set of extensions, in the order of EXTENSION_NAMES.
enum {
    AVX512_VNNI = 1 << 0,
    AVX_VNNI = 1 << 1,
    AVX512_BF16 = 1 << 2,
    AMX_INT8 = 1 << 3,
    AMX_BF16 = 1 << 4,
    ARM_DOTPROD = 1 << 5,
    ARM_I8MM = 1 << 6,
};
#define EXTENSION_NAMES "avx512_vnni avx_vnni avx512_bf16 amx_int8 amx_bf16 dotprod i8mm"

// What `detect_processor` found. A context may use fewer, so kernels go by their call's `extensions`.
extern Int detected_extensions;

// Ask the system to let this process use AMX. Linux may refuse, since every signal's stack frame grows by 8 KiB.
bool request_amx(void);
