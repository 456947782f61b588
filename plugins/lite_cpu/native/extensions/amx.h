// AMX's instructions. They are in assembly because GCC 12's intrinsics do not tell the compiler what memory they touch.
#pragma once

#include "../base.h"

// The tile configuration. Each thread has its own.
typedef struct {
    _Alignas(CACHE_LINE) uint8_t palette;  // 0 if the tiles are released
    uint8_t start_row, reserved[14];
    uint16_t row_bytes[16];
    uint8_t rows[16];
} TileShapes;

#ifdef MODEL_EXTENSIONS
#include "amx_model.h"
#else
ALWAYS_INLINE void load_tile_shapes(const TileShapes *shapes) { __asm__ volatile("ldtilecfg %0" : : "m"(*shapes)); }
ALWAYS_INLINE void store_tile_shapes(TileShapes *shapes) { __asm__ volatile("sttilecfg %0" : "=m"(*shapes)); }
ALWAYS_INLINE void release_tiles(void) { __asm__ volatile("tilerelease"); }

#define ZERO_TILE(tile) __asm__ volatile("tilezero %%tmm" #tile : :)
#define LOAD_TILE(tile, source, stride) \
    __asm__ volatile("tileloadd (%0,%1,1), %%tmm" #tile : : "r"(source), "r"(stride) : "memory")
#define STREAM_TILE(tile, source, stride) \
    __asm__ volatile("tileloaddt1 (%0,%1,1), %%tmm" #tile : : "r"(source), "r"(stride) : "memory")
#define STORE_TILE(tile, target, stride) \
    __asm__ volatile("tilestored %%tmm" #tile ", (%0,%1,1)" : : "r"(target), "r"(stride) : "memory")

// The bytes of `a` are unsigned, and those of `b` signed.
#define MULTIPLY_BYTE_TILES(sums, a, b) __asm__ volatile("tdpbusd %%tmm" #b ", %%tmm" #a ", %%tmm" #sums : :)
#define MULTIPLY_SIGNED_BY_UNSIGNED_TILES(sums, a, b) \
    __asm__ volatile("tdpbsud %%tmm" #b ", %%tmm" #a ", %%tmm" #sums : :)
#define MULTIPLY_BFLOAT16_TILES(sums, a, b) __asm__ volatile("tdpbf16ps %%tmm" #b ", %%tmm" #a ", %%tmm" #sums : :)
#endif
