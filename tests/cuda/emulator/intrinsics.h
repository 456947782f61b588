// Stands in for intrinsics.cuh, so that the kernels run on the CPU. Threads are fibers: see runtime.cpp.
#define DEVICE inline
#define KERNEL extern "C" void
#define UNROLLED
#define ROLLED
#define UNROLLED_BY_4
#define __shared__ static

enum Arithmetic { FLOAT32, TF32, FLOAT16, BFLOAT16 };

struct Index {
    unsigned x, y;
};
extern "C" {
extern Index threadIdx, blockIdx, gridDim;
char *shared_memory();
void __syncthreads();
void __syncwarp();
void check_access(const void *pointer, long bytes, long alignment);
unsigned shuffle(unsigned word, int lane);
bool in_any_lane(bool condition);
void queue_copy(char *to, const void *from, int bytes);
void cp_async_commit();
void finish_copies(int groups_left);
void ldmatrix(unsigned (&words)[4], const char *row);
void ldmatrix_trans(unsigned (&words)[4], const char *row);
void wait_for_count(const unsigned long long *counter, unsigned long long wanted);
void multiply_fragments(Arithmetic kind, float (&sums)[4], const unsigned (&a)[4], unsigned b0, unsigned b1);
void multiply_panels(Arithmetic kind, float (*sums)[4], int tiles, const char *left, const char *right);
unsigned short to_half_bits(float value);
float from_half_bits(unsigned short bits);
unsigned to_bfloat16_pair(float low, float high);
}

template <class T>
T *in_global(T *pointer) {
    check_access(pointer, sizeof(T), alignof(T));
    return pointer;
}

template <int BYTES>
void cp_async(char *to, const void *from, bool is_valid, bool is_halved = false) {
    if (is_valid) check_access(from, BYTES, BYTES);
    queue_copy(to, is_valid ? from : nullptr, BYTES);
    if (is_halved) queue_copy(to + BYTES / 2, nullptr, BYTES / 2);
}

template <int GROUPS_LEFT>
void cp_async_wait() {
    finish_copies(GROUPS_LEFT);
}

template <Arithmetic KIND>
void mma(float (&sums)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
    multiply_fragments(KIND, sums, a, b0, b1);
}

template <Arithmetic KIND, int TILES>
void wgmma_start(float (&sums)[TILES][4], const char *left, const char *right) {
    multiply_panels(KIND, sums, TILES, left, right);
}

template <int TILES>
void wgmma_wait(float (&)[TILES][4]) {}

inline unsigned and_xor(unsigned word, unsigned mask, unsigned flip) { return word & mask ^ flip; }
inline void fence_async_proxy() {}
inline void prefetch(const void *pointer) { check_access(pointer, 1, 1); }
inline void prefetch_bytes(const void *pointer, int bytes) { check_access(pointer, bytes, bytes % 16 ? 1l << 62 : 16); }
inline void load_once(unsigned (&words)[4], const void *from) {
    check_access(from, 16, 16);
    __builtin_memcpy(words, from, 16);
}
inline void wait_for_previous_kernel() {}
inline void let_next_kernel_start() {}
inline void exit_thread() { __builtin_trap(); }  // the emulator does not start a skipped launch
inline void memory_fence() {}
inline unsigned long long atomic_increment(unsigned long long *counter) { return (*in_global(counter))++; }
inline unsigned long long load_relaxed(const unsigned long long *from) { return *in_global(from); }
inline void load_relaxed(unsigned (&words)[4], const void *from) {
    check_access(from, 16, 16);
    __builtin_memcpy(words, from, 16);
}
template <class T, class Value>
void store_relaxed(T *to, Value value) {
    *in_global(to) = value;
}
inline void keep_waiting() {
    const unsigned long long never = 0;
    wait_for_count(&never, 1);
}
inline float fast_exp2(float x) { return __builtin_exp2f(x); }
inline float fast_reciprocal(float x) { return 1 / x; }
inline unsigned round_to_tf32(unsigned bits) { return (bits << 1 >> 24 == 255 ? bits : bits + 0x1000) & ~0x1fffu; }

inline float __int_as_float(int bits) { return __builtin_bit_cast(float, bits); }
inline int __float_as_int(float value) { return __builtin_bit_cast(int, value); }
template <class T>
T min(T x, T y) {
    return x < y ? x : y;
}
template <class T>
T max(T x, T y) {
    return x > y ? x : y;
}
inline int exchange(int *word, int value) { return __atomic_exchange_n(word, value, __ATOMIC_RELAXED); }
inline int atomicAdd(int *word, int value) { return exchange(word, *word + value); }
inline int atomicMax(int *word, int value) { return exchange(word, max(*word, value)); }
inline int __popcll(unsigned long long bits) {
    int count = 0;
    for (; bits; bits &= bits - 1) count++;
    return count;
}
inline int __popc(unsigned bits) { return __popcll(bits); }
inline int atomicOr(int *word, int value) { return exchange(word, *word | value); }
inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selectors) {
    unsigned result = 0;
    for (int i = 0; i < 4; i++) result |= ((low | (unsigned long long)high << 32) >> (selectors >> 4 * i & 7) * 8 & 255) << 8 * i;
    return result;
}

template <Arithmetic KIND>
unsigned subtract_pairs(unsigned x, unsigned y) {
    if (KIND == BFLOAT16)
        return to_bfloat16_pair(__int_as_float(x << 16) - __int_as_float(y << 16),
                                __int_as_float(x & 0xffff0000) - __int_as_float(y & 0xffff0000));
    const auto one = [=](int shift) { return to_half_bits(from_half_bits(x >> shift) - from_half_bits(y >> shift)); };
    return one(0) | one(16) << 16;
}

inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) { return (unsigned __int128)a * b >> 64; }
inline float __fdiv_rn(float a, float b) { return a / b; }
inline float __fmul_rn(float a, float b) { return a * b; }
inline float __fmaf_rn(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
inline float __fadd_rn(float a, float b) { return a + b; }
inline double __dadd_rn(double a, double b) { return a + b; }

// <cmath> would take longer to compile than a kernel does.
#define UNARY(name)                                                 \
    inline float name(float x) { return __builtin_##name##f(x); }  \
    inline double name(double x) { return __builtin_##name(x); }
#define BINARY(name)                                                           \
    inline float name(float x, float y) { return __builtin_##name##f(x, y); } \
    inline double name(double x, double y) { return __builtin_##name(x, y); }
UNARY(ceil) UNARY(floor) UNARY(sqrt) UNARY(exp) UNARY(expm1) UNARY(log) UNARY(log1p) UNARY(erf) UNARY(fabs) UNARY(rint)
UNARY(sin) UNARY(cos) UNARY(tan) UNARY(sinh) UNARY(cosh) UNARY(tanh)
UNARY(asin) UNARY(acos) UNARY(atan) UNARY(asinh) UNARY(acosh) UNARY(atanh)
BINARY(fmod) BINARY(pow) BINARY(atan2) BINARY(fmin) BINARY(fmax)
template <class T>
T rsqrt(T x) {
    return 1 / sqrt(x);
}
inline int abs(int x) { return __builtin_abs(x); }
inline long long abs(long long x) { return __builtin_llabs(x); }
#define expf exp
#define logf log
#define tanhf tanh
#define fabsf fabs
#define fmaxf fmax
#define fminf fmin
#define floorf floor
#define rsqrtf rsqrt
#define __device__
#define __forceinline__ inline
