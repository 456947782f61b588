// The bfloat16 kernels. The file that includes this names the header of its multiplier in MULTIPLIER.
#include "../vectors/avx512.h"
#include "../extensions/avx512_bf16.h"
#include "../kernels/functions.h"
#include "../kernels/rows.h"
#include "../kernels/epilogue.h"
#include "../kernels/scores.h"
#include "rounding.h"
#include MULTIPLIER
#include "gemm.h"
#include "convolution.h"
#include "matmul.h"
