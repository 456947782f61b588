// The PTX that only hopper_gemm.cu needs: clusters, mbarriers, the Tensor Memory Accelerator (TMA), and wgmma of many
// widths. The emulator has its own versions, as it has of intrinsics.cuh.
#ifdef __CUDA_ARCH__

#define CLUSTER_SIZE(blocks) __attribute__((cluster_dims(blocks, 1, 1)))
#define GRID_CONSTANT(type) const __grid_constant__ type

using Mbarrier = unsigned long long;

struct alignas(64) TensorMap {
    char opaque[128];
};

// True in one lane of the warp, always the same one. Unlike a test of the lane's number, it lets the compiler keep
// the operands of a copy in uniform registers.
DEVICE bool elect_one() {
    int is_elected;
    asm volatile("{ .reg .pred elected; elect.sync _|elected, 0xffffffff; selp.b32 %0, 1, 0, elected; }"
                 : "=r"(is_elected));
    return is_elected;
}

// A warp group hands registers back to its block's pool, or takes more from it.
template <int REGISTERS>
DEVICE void shrink_registers_to() {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(REGISTERS));
}

template <int REGISTERS>
DEVICE void grow_registers_to() {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(REGISTERS));
}

// A phase of the barrier completes once this many threads have arrived, and all the bytes that they expect are there.
DEVICE void mbarrier_init(Mbarrier *barrier, int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(barrier)), "r"(arrivals) : "memory");
}

// Waits for all threads of the cluster, after which they may use each other's mbarriers.
DEVICE void publish_mbarriers() {
    asm volatile("fence.mbarrier_init.release.cluster; barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::
                     : "memory");
}

DEVICE void mbarrier_arrive_expecting(Mbarrier *barrier, int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(barrier)), "r"(bytes)
                 : "memory");
}

// Arrives at the barrier that has the same place in the cluster's block number `rank`.
DEVICE void mbarrier_arrive_in_block(Mbarrier *barrier, int rank) {
    unsigned address;
    asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(address) : "r"(shared_address(barrier)), "r"(rank));
    asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(address) : "memory");
}

// Waits until the latest complete phase has this parity. A new barrier passes for parity 1.
DEVICE void mbarrier_wait(Mbarrier *barrier, int parity) {
    asm volatile(
        "{ .reg .pred done;"
        "again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;"
        "@!done bra again; }" ::"r"(shared_address(barrier)),
        "r"(parity)
        : "memory");
}

DEVICE void prefetch_tensor_map(const TensorMap &map) { asm volatile("prefetch.tensormap [%0];" ::"l"(&map)); }

#define TMA_LOAD "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
#define BOX_OPERANDS "l"(&map), "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3])

// Starts to load a box, whose bytes are counted at the barrier as they land.
DEVICE void tma_load(char *to, const TensorMap &map, const int (&at)[4], Mbarrier *barrier) {
    asm volatile(TMA_LOAD " [%5], [%0, {%1, %2, %3, %4}], [%6];"
                 :
                 : BOX_OPERANDS, "r"(shared_address(to)), "r"(shared_address(barrier))
                 : "memory");
}

// The box lands at the same place in each of the cluster's BLOCKS, and is counted at each one's barrier.
template <int BLOCKS>
DEVICE void tma_multicast(char *to, const TensorMap &map, const int (&at)[4], Mbarrier *barrier) {
    if constexpr (BLOCKS == 1) return tma_load(to, map, at, barrier);
    asm volatile(TMA_LOAD ".multicast::cluster [%5], [%0, {%1, %2, %3, %4}], [%6], %7;"
                 :
                 : BOX_OPERANDS, "r"(shared_address(to)), "r"(shared_address(barrier)), "n"((1 << BLOCKS) - 1)
                 : "memory");
}

// A map in global memory must be acquired, since the host rewrites it between launches.
DEVICE void acquire_tensor_map(const TensorMap &map) {
    asm volatile("fence.proxy.tensormap::generic.acquire.sys [%0], 128;" ::"l"(&map) : "memory");
}

#define TMA_IM2COL "cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
#define IM2COL_OPERANDS BOX_OPERANDS, "r"(shared_address(to)), "r"(shared_address(barrier)), "h"(x), "h"(y)

// Loads the tap (x, y) of consecutive windows into BLOCKS blocks. `at` is the channel, and the first window's corner
// and sample.
template <int BLOCKS>
DEVICE void tma_load_windows(char *to, const TensorMap &map, const int (&at)[4], unsigned short x, unsigned short y,
                             Mbarrier *barrier) {
    if constexpr (BLOCKS == 1)
        asm volatile(TMA_IM2COL " [%5], [%0, {%1, %2, %3, %4}], [%6], {%7, %8};" ::IM2COL_OPERANDS : "memory");
    else
        asm volatile(TMA_IM2COL ".multicast::cluster [%5], [%0, {%1, %2, %3, %4}], [%6], {%7, %8}, %9;"
                     :
                     : IM2COL_OPERANDS, "n"((1 << BLOCKS) - 1)
                     : "memory");
}

DEVICE void tma_store(const TensorMap &map, const int (&at)[4], const char *from) {
    asm volatile(
        "cp.async.bulk.tensor.4d.global.shared::cta.bulk_group [%0, {%1, %2, %3, %4}], [%5];"
        "cp.async.bulk.commit_group;"
        :
        : BOX_OPERANDS, "r"(shared_address(from))
        : "memory");
}

// Waits until this thread's stores have read their shared memory.
DEVICE void tma_store_wait() { asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory"); }

// The reverse of `ldmatrix`.
DEVICE void stmatrix(char *row, const unsigned (&words)[4]) {
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(shared_address(row)),
                 "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3])
                 : "memory");
}

// A wgmma of width N names N / 2 registers, so each width needs its own text and its own list of operands. The first
// three operands are the two matrix descriptors and the flag for accumulating.
#define NAMES_16 "%3,%4,%5,%6,%7,%8,%9,%10"
#define NAMES_32 NAMES_16 ",%11,%12,%13,%14,%15,%16,%17,%18"
#define NAMES_48 NAMES_32 ",%19,%20,%21,%22,%23,%24,%25,%26"
#define NAMES_64 NAMES_48 ",%27,%28,%29,%30,%31,%32,%33,%34"
#define NAMES_80 NAMES_64 ",%35,%36,%37,%38,%39,%40,%41,%42"
#define NAMES_96 NAMES_80 ",%43,%44,%45,%46,%47,%48,%49,%50"
#define NAMES_112 NAMES_96 ",%51,%52,%53,%54,%55,%56,%57,%58"
#define NAMES_128 NAMES_112 ",%59,%60,%61,%62,%63,%64,%65,%66"
#define NAMES_144 NAMES_128 ",%67,%68,%69,%70,%71,%72,%73,%74"
#define NAMES_160 NAMES_144 ",%75,%76,%77,%78,%79,%80,%81,%82"
#define NAMES_176 NAMES_160 ",%83,%84,%85,%86,%87,%88,%89,%90"
#define NAMES_192 NAMES_176 ",%91,%92,%93,%94,%95,%96,%97,%98"
#define OPERANDS_16 SUMS_1(0), SUMS_1(1)
#define OPERANDS_32 OPERANDS_16, SUMS_1(2), SUMS_1(3)
#define OPERANDS_48 OPERANDS_32, SUMS_1(4), SUMS_1(5)
#define OPERANDS_64 OPERANDS_48, SUMS_1(6), SUMS_1(7)
#define OPERANDS_80 OPERANDS_64, SUMS_1(8), SUMS_1(9)
#define OPERANDS_96 OPERANDS_80, SUMS_1(10), SUMS_1(11)
#define OPERANDS_112 OPERANDS_96, SUMS_1(12), SUMS_1(13)
#define OPERANDS_128 OPERANDS_112, SUMS_1(14), SUMS_1(15)
#define OPERANDS_144 OPERANDS_128, SUMS_1(16), SUMS_1(17)
#define OPERANDS_160 OPERANDS_144, SUMS_1(18), SUMS_1(19)
#define OPERANDS_176 OPERANDS_160, SUMS_1(20), SUMS_1(21)
#define OPERANDS_192 OPERANDS_176, SUMS_1(22), SUMS_1(23)

// One wgmma covers 32 bytes of each row, after which the descriptors `a` and `b` move on by as much.
// clang-format off
#define WGMMA_STEP(N, TYPES, ACCUMULATES, OPTIONS)                                                  \
    "wgmma.mma_async.sync.aligned.m64n" #N TYPES " {" NAMES_##N "}, a, b, " ACCUMULATES OPTIONS ";" \
    "add.u64 a, a, 2; add.u64 b, b, 2;"
#define WGMMA_PANEL(N, TYPES, OPTIONS)                                                                 \
    asm volatile("{ .reg .u64 a, b; mov.u64 a, %0; mov.u64 b, %1; .reg .pred p; setp.ne.b32 p, %2, 0;" \
                 "wgmma.fence.sync.aligned;"                                                           \
                 WGMMA_STEP(N, TYPES, "p", OPTIONS) WGMMA_STEP(N, TYPES, "1", OPTIONS)                 \
                 WGMMA_STEP(N, TYPES, "1", OPTIONS) WGMMA_STEP(N, TYPES, "1", OPTIONS)                 \
                 "wgmma.commit_group.sync.aligned; }"                                                  \
                 : "+l"(a), "+l"(b), "+r"(accumulates), OPERANDS_##N :: "memory")
// clang-format on
#define WGMMA_IF_WIDTH_IS(N)                                                                        \
    if constexpr (WIDTH == N && KIND == TF32) WGMMA_PANEL(N, "k8.f32.tf32.tf32", ", 1, 1");         \
    if constexpr (WIDTH == N && KIND == FLOAT16) WGMMA_PANEL(N, "k16.f32.f16.f16", ", 1, 1, 0, 0"); \
    if constexpr (WIDTH == N && KIND == BFLOAT16) WGMMA_PANEL(N, "k16.f32.bf16.bf16", ", 1, 1, 0, 0")

// Starts sums[64, WIDTH] = left[64, k] * right[WIDTH, k], plus the old sums if `accumulates` is not zero. The operands
// are swizzled panels with rows of 128 bytes.
template <int WIDTH, Arithmetic KIND, int TILES>
DEVICE void wgmma_start_panel(float (&sums)[TILES][4], const char *left, const char *right, int accumulates) {
    static_assert(WIDTH % 16 == 0 && 64 <= WIDTH && WIDTH <= 192);
    unsigned long long a = matrix_descriptor(left), b = matrix_descriptor(right);
    WGMMA_IF_WIDTH_IS(64);
    WGMMA_IF_WIDTH_IS(80);
    WGMMA_IF_WIDTH_IS(96);
    WGMMA_IF_WIDTH_IS(112);
    WGMMA_IF_WIDTH_IS(128);
    WGMMA_IF_WIDTH_IS(144);
    WGMMA_IF_WIDTH_IS(160);
    WGMMA_IF_WIDTH_IS(176);
    WGMMA_IF_WIDTH_IS(192);
}

#define WGMMA_FROM_REGISTERS(TYPES)                                                         \
    asm volatile("wgmma.mma_async.sync.aligned.m64n64k16.f32." TYPES " {" REGISTERS_0_TO_31 \
                 "}, {%32, %33, %34, %35}, %36, 1, 1, 1, 0;"                                \
                 : SUMS_4(0), SUMS_4(4)                                                     \
                 : "r"(left[step][0]), "r"(left[step][1]), "r"(left[step][2]), "r"(left[step][3]), "l"(b))

// Starts sums[64, 64] += left[64, 16 * STEPS] * right[64, 16 * STEPS] in 16 bits. Each warp has 16 rows of `left`, as
// mma.sync would, and `right` is consecutive panels.
template <Arithmetic KIND, int STEPS>
DEVICE void wgmma_start_from_registers(float (&sums)[8][4], unsigned (&left)[STEPS][4], const char *right) {
    // The compiler must not move the operands' last writes past the fence.
    UNROLLED_FOR (n, 8) asm volatile("" : SUMS_1(n));
    UNROLLED_FOR (i, 4 * STEPS) asm volatile("" : "+r"(left[i / 4][i % 4]));
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
    UNROLLED_FOR (step, STEPS) {
        const unsigned long long b = matrix_descriptor(right) + (step / 4 * 64 * 128 + step % 4 * 32) / 16;
        if constexpr (KIND == FLOAT16) WGMMA_FROM_REGISTERS("f16.f16");
        if constexpr (KIND == BFLOAT16) WGMMA_FROM_REGISTERS("bf16.bf16");
    }
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

DEVICE unsigned to_half_pair(float low, float high) {
    unsigned bits;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
    return bits;
}

// A NaN wins.
template <Arithmetic KIND>
DEVICE unsigned maximum_of_pairs(unsigned x, unsigned y) {
    if constexpr (KIND == FLOAT16) asm("max.NaN.f16x2 %0, %0, %1;" : "+r"(x) : "r"(y));
    if constexpr (KIND == BFLOAT16) asm("max.NaN.bf16x2 %0, %0, %1;" : "+r"(x) : "r"(y));
    return x;
}

// x + y. The compiler leaves it in its branch, where it would otherwise first move each branch's y to one register.
DEVICE float add_in_branch(float x, float y) {
    asm volatile("add.f32 %0, %1, %2;" : "=f"(x) : "f"(x), "f"(y));
    return x;
}

// Keeps the compiler from putting off the work that gives a value until it is needed.
DEVICE void compute_now(int value) { asm volatile("" ::"r"(value)); }

DEVICE void wgmma_wait_for_all_but_last() { asm volatile("wgmma.wait_group.sync.aligned 1;" ::: "memory"); }

#endif
