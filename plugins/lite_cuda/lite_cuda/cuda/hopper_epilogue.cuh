// The epilogue of hopper_gemm.cu.
using Sums = float[MAX_TILE_COLUMNS / 8][4];
constexpr int STRIP = 32;

// The rows of a box that a lane deals with: the two whose results it holds, and the one whose address it gives to
// ldmatrix and stmatrix.
struct LaneRows {
    int own[2], addressed;

    // `place` gives the box's row for each of the warp's.
    template <class Place>
    DEVICE explicit LaneRows(Place place)
        : own{place(threadIdx.x % 32 / 4), place(threadIdx.x % 32 / 4 + 8)}, addressed(place(threadIdx.x % 16)) {}
};

// A warp's WARP_ROWS rows of STRIP columns. Of every eight columns, a lane holds two neighbouring ones, in the row
// lane / 4 and in the row eight below it.
template <class T>
struct Strip {
    static constexpr int IN_BOX = ROW_BYTES / sizeof(T) / STRIP;
    using Pair = Vector<T, 2>;
    Pair pairs[STRIP / 8][2];

    // From and to part number `part` of a box in shared memory, which is swizzled as TMA has it.
    DEVICE void read(const char *box, int part, const LaneRows &rows) {
        UNROLLED_FOR (n, STRIP / 8)
            if constexpr (sizeof(T) == 4)
                UNROLLED_FOR (lower, 2) pairs[n][lower] = *(const Pair *)(box + pair_offset(rows.own[lower], part, n));
            else if (n % 2 == 0)
                ldmatrix((unsigned (&)[4])pairs[n], box + matrix_offset(rows.addressed, part, n));
    }

    // Rows from `end` on need not be written.
    DEVICE void write(char *box, int part, const LaneRows &rows, int end) const {
        UNROLLED_FOR (n, STRIP / 8)
            if constexpr (sizeof(T) == 4) {
                UNROLLED_FOR (lower, 2)
                    if (!REACH || rows.own[lower] < end)
                        *(Pair *)(box + pair_offset(rows.own[lower], part, n)) = pairs[n][lower];
            } else if (n % 2 == 0) {
                stmatrix(box + matrix_offset(rows.addressed, part, n), (const unsigned (&)[4])pairs[n]);
            }
    }

    static DEVICE int offset(unsigned row, int column) { return row * ROW_BYTES + (column * sizeof(T) ^ row % 8 * 16); }

   private:
    static DEVICE int pair_offset(int row, int part, int n) {
        return offset(row, part * STRIP + n * 8 + threadIdx.x % 4 * 2);
    }
    static DEVICE int matrix_offset(int row, int part, int n) {
        return offset(row, part * STRIP + (n + threadIdx.x % 32 / 16) * 8);
    }
};

// A position in the result, from which the offsets of the chain's other operands follow.
struct ResultPosition {
    int element, channel;
    DEVICE int sample_channel(const Args &a) const {
        return a.sample_size.quotient(element) * a.dense_columns + channel;
    }
};

// A warp's part of a tile's epilogue, strip by strip. The results go through shared memory to TMA, which stores them
// while the warp carries on. A residual comes through the ring, and the chain's other operands from global memory.
class WarpEpilogue {
    static constexpr int STRIPS = MAX_TILE_COLUMNS / STRIP;
    // The loop over the strips takes LAP at a time. With one it is slower to run, and with all to compile.
    static constexpr int LAP = minimum(2, STRIPS), LAPS = ceil_div(STRIPS, LAP);
    using StripSums = float[STRIP / 8][4];

    const int own_column = threadIdx.x % 4 * 2;
    const int top, bottom, left, columns;  // in the result
    const LaneRows in_results, in_residual;
    float bias[STRIPS] = {};  // a column of each strip that is still to come
    Operands operands[STRIP / 8][2] = {};

   public:
    // Starts the loads that can run during the main loop.
    DEVICE WarpEpilogue(const Args &a, const Tile &tile, int first_row)
        : top(result_row(a, first_row)),
          bottom(minimum(result_row(a, first_row + WARP_ROWS), a.rows)),
          left(tile.left),
          columns(top < bottom ? tile.columns : 0),
          // Dropped rows go to the last one, which is then past the bottom.
          in_results([&](int i) {
              const int row = result_row(a, first_row + i);
              return row < result_row(a, first_row + i + 1) || !REACH ? row - top : WARP_ROWS - 1;
          }),
          in_residual([&](int i) { return result_row(a, first_row + i) - result_row(a, tile.top); }) {
        UNROLLED_FOR (strip, STRIPS) {
            const int column = strip * STRIP + threadIdx.x % 32;
            if (HAS_BIAS && column < columns) bias[strip] = read(a.bias + left + column);
        }
        fetch_operands(a, 0);
    }

    DEVICE void store_results(const Args &a, const TensorMap &map, const Sums &sums, Ring &ring, char *box) {
        ROLLED_AT_LEAST_ONCE (lap, LAPS > 1 ? ceil_div(a.tiling.columns, LAP * STRIP) : 1, 1) {
            UNROLLED_FOR (i, LAP) {
                const unsigned strip = lap * LAP + i;
                if (i > 0 && strip * STRIP >= a.tiling.columns) break;
                if constexpr (HAS_RESIDUAL) take_residual(strip, ring);
                if (strip * STRIP < columns) store_strip(a, map, strip, apply_chain(lap, i, sums), box);
                if constexpr (HAS_RESIDUAL) release_residual(a, strip, ring);
            }
            UNROLLED_FOR (i, STRIPS - LAP) bias[i] = bias[i + LAP];
        }
    }

   private:
    DEVICE void fetch_operands(const Args &a, int first) {
        UNROLLED_FOR (n, STRIP / 8)
            UNROLLED_FOR (lower, 2) {
                const int row = minimum(top + in_results.own[lower], a.rows - 1);  // TMA drops the rows past the end
                const int column = left + own_column + first + n * 8;
                if (first + n * 8 < columns)
                    operands[n][lower] = fetch(a, ResultPosition{row * a.dense_columns + column, column});
            }
    }

    DEVICE void store_strip(const Args &a, const TensorMap &map, unsigned strip, const Strip<Result> &results,
                            char *box) {
        const int first = strip * STRIP, part = strip % results.IN_BOX;
        fetch_operands(a, first + STRIP);
        if (part == 0) {
            tma_store_wait();
            __syncwarp();
        }
        results.write(box, part, in_results, bottom - top);
        if (part == results.IN_BOX - 1 || first + STRIP >= columns) store_box(a, map, box, first - part * STRIP);
    }

    // TMA needs rows that start at multiples of 16 bytes. The warp stores others itself.
    DEVICE void store_box(const Args &a, const TensorMap &map, const char *box, int first) const {
        Result *corner = a.out + (long long)top * a.dense_columns + left + first;
        if constexpr (HAS_ALIGNED_RESULT) {
            fence_async_proxy();
            __syncwarp();
            const Box place(a, corner, a.dense_columns, WARP_ROWS, bottom - top, columns - first);
            if (elect_one()) tma_store(map, place.at, box);
        } else {
            __syncwarp();
            UNROLLED_BY_4 for (int row = 0; row < bottom - top; row++) {
                UNROLLED_FOR (part, Strip<Result>::IN_BOX) {
                    const int column = part * STRIP + threadIdx.x % 32;
                    const Result *result = (const Result *)(box + Strip<Result>::offset(row, column));
                    if (first + column < columns) write(corner + row * a.dense_columns + column, *result);
                }
            }
        }
    }

    // It overwrites what `fetch` gave for the residual, so the compiler drops those loads.
    DEVICE void take_residual(unsigned strip, Ring &ring) {
        Strip<Residual> residual;
        const int part = strip % residual.IN_BOX;
        if (part == 0) ring.wait_until_full();
        residual.read(ring.rows(), part, in_residual);
        UNROLLED_FOR (n, STRIP / 8)
            UNROLLED_FOR (lower, 2) set_residual(operands[n][lower], residual.pairs[n][lower]);
    }

    // Only once the values have been used: an arrival may overtake loads, and TMA would then overwrite what they read.
    static DEVICE void release_residual(const Args &a, unsigned strip, Ring &ring) {
        if ((strip + 1) % Strip<Residual>::IN_BOX && (strip + 1) * STRIP < a.tiling.columns) return;
        __syncwarp();
        ring.advance();
        ring.release_previous();
    }

    // Registers have no addresses, so a binary search finds the strip's.
    template <int FIRST = 0, int END = LAPS>
    static DEVICE void add_sums(int lap, int place, const Sums &sums, StripSums &to) {
        constexpr int MIDDLE = (FIRST + END) / 2;
        if constexpr (MIDDLE == FIRST) {
            const auto *own = sums + minimum(FIRST * LAP + place, STRIPS - 1) * STRIP / 8;
            UNROLLED_FOR (n, STRIP / 8)
                UNROLLED_FOR (i, 4) to[n][i] = add_in_branch(to[n][i], own[n][i]);
        } else if (lap < MIDDLE) {
            add_sums<FIRST, MIDDLE>(lap, place, sums, to);
        } else {
            add_sums<MIDDLE, END>(lap, place, sums, to);
        }
    }

    DEVICE Strip<Result> apply_chain(int lap, int place, const Sums &sums) const {
        StripSums values = {};
        if constexpr (HAS_BIAS)
            UNROLLED_FOR (n, STRIP / 8)
                UNROLLED_FOR (i, 2) values[n][i] = values[n][i + 2] = from_lane(bias[place], n * 8 + own_column + i);
        add_sums(lap, place, sums, values);
        Strip<Result> results;
        UNROLLED_FOR (n, STRIP / 8)
            UNROLLED_FOR (lower, 2) {
                float pair[2];
                UNROLLED_FOR (i, 2) pair[i] = combine(values[n][lower * 2 + i], operands[n][lower], i);
                results.pairs[n][lower].set_all(pair);
            }
        return results;
    }
};
