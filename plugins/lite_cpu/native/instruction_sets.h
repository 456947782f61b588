// The kernels, compiled once for each instruction set, and the commands that need no vectors.
#pragma once

#include "stage.h"

typedef struct {
    BandKernel *layers[ALGORITHM_COUNT];
    CommandKernel *attention;
} IntegerKernels;

typedef struct InstructionSet {
    const char *name;
    Int extensions;  // that its kernels can use
    Int lanes, most_paired_columns;
    Int (*panel_count)(Int columns);
    bool (*epilogue_needs_denormals)(const Band *band);
    void (*run_chain)(const Call *call, const Chain *chain, Int first, Int count, float *own, Workspace *workspace);
    // c[rows][width] += a[rows][depth] panel[depth][width]. The panel is in L1, and no wider than the GEMM's own.
    void (*add_product)(const float *a, Int rows, Int depth, Int a_stride, const float *panel, Int width, float *c);
    void (*finish_pixels)(const Band *band, Range pixels, Range channels, Workspace *workspace);
    BandKernel *layers[ALGORITHM_COUNT];
    const IntegerKernels *on_integers;
    CommandKernel *commands[COMMAND_COUNT];
} InstructionSet;

extern const InstructionSet AVX512, AVX2, BASELINE;
extern const IntegerKernels AVX512_ON_INTEGERS, AVX2_ON_INTEGERS, BASELINE_ON_INTEGERS;

// Those that this processor can run, best first and ending in NULL. Also fills in `cache_sizes` and
// `detected_extensions`.
const InstructionSet *const *detect_processor(void);

CommandKernel run_layers, run_copy, run_gather, run_write_integers, run_write_range, run_plugin_call;
CommandKernel run_gather_slices, run_scatter, run_nonzero, run_top_k;
CommandKernel run_packed_product, run_packed_gather;

// target[column][row] = source[row][column] for 4-byte elements.
void transpose_words(void *target, Int target_stride, const void *source, Int source_stride, Int rows, Int columns);
