// The language of the toolkit's portable kernels, in CUDA C++. The host generates KERNEL_NAME and OPEN_BUFFERS.
#include "common.cuh"

using Arguments = Args;
using int64 = long long;
using uint64 = unsigned long long;

// A pointer whose every access goes through `in_global`.
template <class T>
struct Buffer {
    T *pointer;

    DEVICE explicit Buffer(T *pointer) : pointer(pointer) {}
    template <class Other>
    DEVICE explicit Buffer(Buffer<Other> other) : pointer((T *)other.pointer) {}
    template <class Index>
    DEVICE T &operator[](Index i) const {
        return *in_global(pointer + i);
    }
    template <class Index>
    DEVICE Buffer operator+(Index i) const {
        return Buffer(pointer + i);
    }
};

#define PORTABLE_KERNEL KERNEL KERNEL_NAME(const Args *table)
#define OPEN_ARGUMENTS                       \
    const Args a = batched_arguments(table); \
    DependentLaunch launch(a.order);         \
    OPEN_BUFFERS launch.wait_for_inputs()
#define BUFFER(T) Buffer<T>
#define SHARED __shared__

#define MEMBER ((int)threadIdx.x)
#define GROUP_SIZE THREADS
#define EACH_JOB EACH_TILE
#define IN_GROUP(i, count) for (unsigned i = threadIdx.x; i < (unsigned)(count); i += THREADS)
#define BARRIER __syncthreads()
#define ATOMIC_ADD atomicAdd
#define ATOMIC_MAX atomicMax
#define ATOMIC_OR atomicOr

#define DIVMOD(n, divisor) (divisor).divmod(n)
#define VALUE(divisor) (divisor).value
#define REPORT_FAULT write(a.flag, a.fault)

#define LOAD(x) ((float)(x)[0])
#define STORE(out, value) write((out).pointer, value)
#define LOAD_VECTOR(values, x)                             \
    do {                                                   \
        const auto loaded = load<VECTOR>((x).pointer);     \
        UNROLLED_FOR (i_, VECTOR) values[i_] = loaded[i_]; \
    } while (0)
#define STORE_VECTOR(out, values) store((out).pointer, values)

#define INFINITY infinity()
#define as_float __int_as_float
#define as_int __float_as_int
#define multiply __fmul_rn
#define divide __fdiv_rn

DEVICE int popcount(unsigned bits) { return __popc(bits); }
DEVICE int popcount(uint64 bits) { return __popcll(bits); }
