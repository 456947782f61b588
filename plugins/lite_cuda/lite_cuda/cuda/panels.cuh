// Products of matrices in shared memory, in float32, TF32, float16 or bfloat16, always accumulated in float32.
//
// A panel is a slice of a matrix along K, in which each row has CHUNKS chunks of 16 bytes. The chunks of each row are
// swizzled, so that the same chunk of eight neighbouring rows falls in different banks.
constexpr int CHUNK = 16 / sizeof(Element);
using Chunk = Vector<Element, CHUNK>;

// The byte offset of a chunk of row `row + further`. The swizzle repeats every eight rows, so the compiler can usually
// fold a constant `further` into the address.
template <int CHUNKS>
DEVICE int chunk_offset(unsigned row, int chunk, int further = 0) {
    row += further % 8;
    return (row * CHUNKS + (chunk ^ (row * CHUNKS / 8 % CHUNKS))) * 16 + further / 8 * 8 * CHUNKS * 16;
}

// A warp's accumulators, as tiles of 16 x 8 in the layout of mma.sync: a lane holds two neighbouring columns of two
// rows of each tile.
template <int ROWS, int COLUMNS>
struct Accumulators {
    static constexpr int DOWN = ROWS / 16, ACROSS = COLUMNS / 8;
    float tiles[DOWN][ACROSS][4] = {};

    // Calls visit(row, column, sum of that column, sum of the next).
    template <class Visit>
    DEVICE void for_each_pair(Visit visit) {
        const int lane = threadIdx.x % 32;
        UNROLLED_FOR (m, DOWN)
            UNROLLED_FOR (n, ACROSS)
                UNROLLED_FOR (lower, 2)
                    visit(m * 16 + lower * 8 + lane / 4, n * 8 + lane % 4 * 2, tiles[m][n][2 * lower],
                          tiles[m][n][2 * lower + 1]);
    }

    // Adds left[ROWS, k] * right[COLUMNS, k]. Both start at a row of their panel that is a multiple of 8.
    template <int CHUNKS>
    DEVICE void add_product(const char *left, const char *right) {
        if constexpr (ARITHMETIC == FLOAT32)
            add_plain_product<CHUNKS>(left, right);
        else
            add_tensor_product<CHUNKS>(left, right);
    }

   private:
    template <int CHUNKS>
    DEVICE void add_plain_product(const char *left, const char *right) {
        const int lane = threadIdx.x % 32;
        constexpr int ROW_BYTES = CHUNKS * 16;
        UNROLLED_BY_4 for (int chunk = 0; chunk < CHUNKS; chunk++) {
            Chunk rows[2 * DOWN];
            UNROLLED_FOR (i, 2 * DOWN)
                rows[i] = *(const Chunk *)(left + i * 8 * ROW_BYTES + chunk_offset<CHUNKS>(lane / 4, chunk));
            UNROLLED_FOR (j, 2 * ACROSS) {
                const int place = j / 2 * 8 * ROW_BYTES + chunk_offset<CHUNKS>(lane % 4 * 2 + j % 2, chunk);
                const Chunk column = *(const Chunk *)(right + place);
                UNROLLED_FOR (k, CHUNK)
                    UNROLLED_FOR (i, 2 * DOWN) tiles[i / 2][j / 2][i % 2 * 2 + j % 2] += rows[i][k] * column[k];
            }
        }
    }

    template <int CHUNKS>
    DEVICE void add_tensor_product(const char *left, const char *right) {
        const int lane = threadIdx.x % 32;
        constexpr int ROW_BYTES = CHUNKS * 16;
        UNROLLED_FOR (quad, CHUNKS / 4) {
            unsigned b[ACROSS][4];
            UNROLLED_FOR (n, ACROSS)
                load_factors(b[n], right + n * 8 * ROW_BYTES + chunk_offset<CHUNKS>(lane % 8, quad * 4 + lane / 8));
            UNROLLED_FOR (pair, 2) {
                const int place = chunk_offset<CHUNKS>(lane % 16, quad * 4 + pair * 2 + lane / 16);
                UNROLLED_FOR (m, DOWN) {
                    unsigned a[4];
                    load_factors(a, left + m * 16 * ROW_BYTES + place);
                    UNROLLED_FOR (n, ACROSS) mma<ARITHMETIC>(tiles[m][n], a, b[n][2 * pair], b[n][2 * pair + 1]);
                }
            }
        }
    }

    static DEVICE void load_factors(unsigned (&words)[4], const char *row) {
        ldmatrix(words, row);
        if constexpr (ARITHMETIC == TF32)
            UNROLLED_FOR (i, 4) words[i] = round_to_tf32(words[i]);
    }
};
