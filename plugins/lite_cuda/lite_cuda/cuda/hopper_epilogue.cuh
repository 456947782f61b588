// The epilogue of hopper_gemm.cu.
constexpr int WARP_ROWS = 16;
using Sums = float[MAX_TILE_COLUMNS / 8][4];

// A warp's part of a tile's epilogue: WARP_ROWS rows, in strips of 32 columns. The chain runs on the accumulators where
// they are, and its results go through shared memory to TMA, which stores them while the warp carries on.
class WarpEpilogue {
    static constexpr int STRIP = 32, STRIPS = MAX_TILE_COLUMNS / STRIP;
    static constexpr int STRIPS_IN_BOX = ROW_BYTES / sizeof(Result) / STRIP;
    // The chain's operands are fetched as many strips ahead as fit in 32 registers.
    static constexpr int STRIPS_AHEAD = maximum(minimum(16 / sizeof(Operands), STRIPS), 1);

    // Of every eight columns, a lane holds two neighbouring ones, in `own_row` and in the row eight below it.
    const int own_row = threadIdx.x % 32 / 4, own_column = threadIdx.x % 4 * 2;
    const int top, left, columns;
    char *const buffer;
    float *const bias;
    Operands operands[STRIPS][STRIP / 8][2] = {};

   public:
    // Starts the loads that can run during the main loop. `buffer` and `bias` are this warp's own shared memory.
    DEVICE WarpEpilogue(const Args &a, const Tile &tile, int warp, char *buffer, float *bias)
        : top(tile.top + warp * WARP_ROWS),
          left(tile.left),
          columns(top < a.rows ? tile.columns : 0),
          buffer(buffer),
          bias(bias) {
        if (HAS_BIAS) fetch_bias(a);
        UNROLLED_FOR (strip, STRIPS_AHEAD) fetch_operands(a, strip);
    }

    DEVICE void store_results(const Args &a, const TensorMap &map, const Sums &sums) {
        cp_async_wait<0>();
        __syncwarp();
        UNROLLED_FOR (strip, STRIPS) {
            if (strip * STRIP >= columns) break;
            Vector<Result, 2> results[STRIP / 8][2];
            UNROLLED_FOR (n, STRIP / 8) {
                Vector<float, 2> offsets = {};
                if (HAS_BIAS) offsets = *(const Vector<float, 2> *)(bias + strip * STRIP + n * 8 + own_column);
                UNROLLED_FOR (lower, 2) {
                    float pair[2];
                    UNROLLED_FOR (i, 2) {
                        const float sum = sums[strip * STRIP / 8 + n][lower * 2 + i] + offsets[i];
                        pair[i] = combine(sum, operands[strip][n][lower], i);
                    }
                    results[n][lower].set_all(pair);
                }
            }
            const int part = strip % STRIPS_IN_BOX;
            write_to_buffer(part, results);
            if (part == STRIPS_IN_BOX - 1 || (strip + 1) * STRIP >= columns)
                store_buffer(a, map, (strip - part) * STRIP);
            if (strip + STRIPS_AHEAD < STRIPS) fetch_operands(a, strip + STRIPS_AHEAD);
        }
    }

   private:
    DEVICE void fetch_bias(const Args &a) const {
        UNROLLED_FOR (i, ceil_div(MAX_TILE_COLUMNS / 4, 32)) {
            const int column = (i * 32 + threadIdx.x % 32) * 4;
            if (column < columns) cp_async<16>((char *)(bias + column), a.bias + left + column, true);
        }
        cp_async_commit();
    }

    DEVICE void fetch_operands(const Args &a, int strip) {
        UNROLLED_FOR (n, STRIP / 8)
            UNROLLED_FOR (lower, 2) {
                const int row = minimum(top + own_row + lower * 8, a.rows - 1);  // TMA drops the rows past the end
                const int column = left + own_column + strip * STRIP + n * 8;
                if (strip * STRIP + n * 8 < columns)
                    operands[strip][n][lower] = fetch(a, OutputPosition{row * a.columns + column, column});
            }
    }

    // The buffer is one box, swizzled as TMA expects it.
    DEVICE void write_to_buffer(int part, const Vector<Result, 2> (&results)[STRIP / 8][2]) const {
        if (part == 0) {
            tma_store_wait();
            __syncwarp();
        }
        UNROLLED_FOR (n, STRIP / 8) {
            const int byte = (part * STRIP + n * 8 + own_column) * sizeof(Result) ^ own_row * 16;
            UNROLLED_FOR (lower, 2)
                *(Vector<Result, 2> *)(buffer + (own_row + lower * 8) * ROW_BYTES + byte) = results[n][lower];
        }
    }

    DEVICE void store_buffer(const Args &a, const TensorMap &map, int first_column) const {
        fence_async_proxy();
        __syncwarp();
        const Result *corner = a.out + (long long)top * a.columns + left + first_column;
        const Box<Args::columns> box(a, corner, WARP_ROWS, a.rows - top, columns - first_column);
        if (elect_one()) tma_store(map, box.at, buffer);
    }
};
