// Stands in for hopper.cuh. TMA loads land at once, which exposes a stage that is refilled too early, and stores read
// their shared memory only when they are waited for.
#define CLUSTER_SIZE(blocks)
#define GRID_CONSTANT(type) const type &

extern "C" {
char *shared_memory_of(int rank);
void publish_mbarriers();
void stmatrix(char *row, const unsigned (&words)[4]);
void wait_for_change(const short *word);
}

struct Mbarrier {
    signed char arrivals, pending;
    short phase;
    int bytes;

    void count(int arrived, int expected_bytes) {
        pending -= arrived;
        bytes += expected_bytes;
        if (pending || bytes) return;
        pending = arrivals;
        phase ^= 1;
    }
};

// As `_tensor_maps` in __init__.py fills it.
struct TensorMap {
    long long base, itemsize, is_tf32, pitch, box_rows;

    // Calls visit(offset in the swizzled box, address or null if out of bounds) for each chunk of 16 bytes.
    template <class Visit>
    void for_each_chunk(const int (&at)[4], Visit visit) const {
        const unsigned long long start = base + at[2] * 16ull + ((unsigned long long)at[3] << 34);
        for (int row = 0; row < box_rows; row++)
            for (int byte = 0; byte < 128; byte += 16) {
                const long long x = at[0] * itemsize + byte, y = at[1] + row;
                char *address = within_box(x, y) ? (char *)(start + y * pitch * itemsize + x) : nullptr;
                if (address) check_access(address, 16, 16);
                visit(row * 128 + (byte ^ row % 8 * 16), address);
            }
    }

    bool within_box(long long byte, long long row) const {
        return 0 <= byte && byte < 128 && 0 <= row && row < box_rows;
    }
};

template <class T>
T *in_block(int rank, T *pointer) {
    return (T *)(shared_memory_of(rank) + ((char *)pointer - shared_memory()));
}

inline bool elect_one() {
    __syncwarp();
    return threadIdx.x % 32 == 0;
}

template <int REGISTERS>
void shrink_registers_to() {}
template <int REGISTERS>
void grow_registers_to() {}
inline void prefetch_tensor_map(const TensorMap &) {}

inline void mbarrier_init(Mbarrier *barrier, signed char arrivals) { *barrier = {arrivals, arrivals, 0, 0}; }
inline void mbarrier_arrive_expecting(Mbarrier *barrier, int bytes) { barrier->count(1, bytes); }
inline void mbarrier_arrive_in_block(Mbarrier *barrier, int rank) { in_block(rank, barrier)->count(1, 0); }

inline void mbarrier_wait(Mbarrier *barrier, int parity) {
    if (barrier->phase == parity) wait_for_change(&barrier->phase);
}

inline void land_chunk(char *to, const char *from, bool is_tf32) {
    for (int i = 0; i < 4; i++) {
        const unsigned word = from ? ((const unsigned *)from)[i] : 0;
        ((unsigned *)to)[i] = is_tf32 ? round_to_tf32(word) : word;
    }
}

inline void tma_load(char *to, const TensorMap &map, const int (&at)[4], Mbarrier *barrier) {
    map.for_each_chunk(at, [&](int offset, const char *from) { land_chunk(to + offset, from, map.is_tf32); });
    barrier->count(0, -map.box_rows * 128);
}

template <int BLOCKS>
void tma_multicast(char *to, const TensorMap &map, const int (&at)[4], Mbarrier *barrier) {
    if (BLOCKS == 1) return tma_load(to, map, at, barrier);
    for (int rank = 0; rank < BLOCKS; rank++) tma_load(in_block(rank, to), map, at, in_block(rank, barrier));
}

// As `image_map` in __init__.py fills it.
struct ImageMap {
    long long itemsize, is_tf32, base, channels, width, height, batch, left, top, right, bottom, stride_x, stride_y;
    long long pixels;
};

inline void acquire_tensor_map(const TensorMap &map) { check_access(&map, 128, 64); }

template <int BLOCKS>
void tma_load_windows(char *to, const TensorMap &opaque, const int (&at)[4], int tap_x, int tap_y, Mbarrier *barrier) {
    const ImageMap &map = (const ImageMap &)opaque;
    for (int rank = 0; rank < BLOCKS; rank++) {
        char *box = BLOCKS == 1 ? to : in_block(rank, to);
        long long x = at[1], y = at[2], sample = at[3];
        for (int row = 0; row < map.pixels; row++) {
            const unsigned long long column = x + tap_x, line = y + tap_y;
            const bool is_inside = column < map.width && line < map.height && sample < map.batch;
            for (int byte = 0; byte < 128; byte += 16) {
                const long long channel = at[0] + byte / map.itemsize, pixel = (sample * map.height + line) * map.width + column;
                const char *from = (char *)map.base + (pixel * map.channels + channel) * map.itemsize;
                if (!is_inside || channel >= map.channels) from = nullptr;
                if (from) check_access(from, 16, 16);
                land_chunk(box + row * 128 + (byte ^ row % 8 * 16), from, map.is_tf32);
            }
            if ((x += map.stride_x) < map.width + map.right) continue;
            x = map.left;
            if ((y += map.stride_y) < map.height + map.bottom) continue;
            y = map.top;
            sample++;
        }
        (BLOCKS == 1 ? barrier : in_block(rank, barrier))->count(0, -map.pixels * 128);
    }
}

inline void tma_store(const TensorMap &map, const int (&at)[4], const char *from) {
    map.for_each_chunk(at, [&](int offset, char *to) {
        if (to) queue_copy(to, from + offset, 16);
    });
    cp_async_commit();
}

inline void tma_store_wait() { finish_copies(0); }

template <int WIDTH, Arithmetic KIND, int TILES>
void wgmma_start_panel(float (&sums)[TILES][4], const char *left, const char *right, int accumulates) {
    if (!accumulates) __builtin_memset(sums, 0, WIDTH / 8 * sizeof(sums[0]));
    multiply_panels(KIND, sums, WIDTH / 8, left, right);
    __syncwarp();
}

template <Arithmetic KIND, int STEPS>
void wgmma_start_from_registers(float (&sums)[8][4], unsigned (&left)[STEPS][4], const char *right) {
    const int row = threadIdx.x % 32 / 4, word = threadIdx.x % 4;
    for (int step = 0; step < STEPS; step++)
        for (int n = 0; n < 8; n++) {
            const unsigned *words = (const unsigned *)(right + (step / 4 * 64 + n * 8 + row) * 128) + word;
            mma<KIND>(sums[n], left[step], words[(step % 4 * 2 ^ row) * 4], words[((step % 4 * 2 + 1) ^ row) * 4]);
        }
}

inline unsigned to_half_pair(float low, float high) { return to_half_bits(low) | to_half_bits(high) << 16; }

template <Arithmetic KIND>
unsigned maximum_of_pairs(unsigned x, unsigned y) {
    const auto value = [](unsigned bits) { return KIND == BFLOAT16 ? __int_as_float(bits << 16) : from_half_bits(bits); };
    const auto one = [=](unsigned x, unsigned y) { return value(x) > value(y) || value(x) != value(x) ? x : y; };
    return one(x & 0xffff, y & 0xffff) | one(x >> 16, y >> 16) << 16;
}

inline float add_in_branch(float x, float y) { return x + y; }
inline void compute_now(int) {}
inline void wgmma_wait_for_all_but_last() {}
