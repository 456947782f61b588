// The bfloat16 kernels. The file that includes this names in BLOCK_PRODUCT the header that multiplies a block.
#include "../vectors/avx512.h"
#include "../extensions/avx512_bf16.h"
#include "../kernels/functions.h"
#include "../kernels/rows.h"
#include "../kernels/epilogue.h"
#include "../kernels/scores.h"
#include "rounding.h"
#include BLOCK_PRODUCT
#include "functions.h"
#include "storage.h"
#include "gemm.h"
#include "convolution.h"
#include "matmul.h"
