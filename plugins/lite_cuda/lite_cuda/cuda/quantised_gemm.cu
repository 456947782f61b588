// The GEMM of gemm.cuh with quantised weights.
#include "gemm.cuh"
#include "quantised.cuh"

// A thread copies each of its pieces into the chunks that the piece's floats will fill: the bits into the first, and
// the block's parameters into the second. It then widens them in place, and needs no barrier before that.
class QuantisedWeightLoader {
    static constexpr int PIECE_CHUNKS = PIECE / CHUNK, PANEL_PIECES = CHUNKS / PIECE_CHUNKS;
    static constexpr int PIECE_STEP = SLICE_THREADS / TILE_COLUMNS, OWN_PIECES = ceil_div(PANEL_PIECES, PIECE_STEP);

    const int own_column = threadIdx.x % TILE_COLUMNS, first_piece = threadIdx.x % SLICE_THREADS / TILE_COLUMNS;
    const int group, column;
    const Decoder decoder;
    StoredPiece whole_column;  // its scale and zero point, with HAS_ONE_BLOCK

   public:
    static constexpr bool WIDENS = true, LEAVES_SCALES = SCALES_SUMS;

    DEVICE QuantisedWeightLoader(const Args &a, int group, int left)
        : group(group), column(left + own_column), decoder(a) {
        if (HAS_ONE_BLOCK && column < a.columns) whole_column.load_parameters(a, table_offset(a, group, 0, column));
    }

    DEVICE void load_panel(const Args &a, int panel, char *to) const {
        UNROLLED_FOR (i, OWN_PIECES) {
            if (!has(i)) break;
            const int piece = panel * PANEL_PIECES + first_piece + i * PIECE_STEP;
            const bool exists = piece < a.pieces && column < a.columns;
            cp_async<PIECE_BYTES>(to + place(i, 0), piece_address(a, group, piece, column), exists);
            if (HAS_ONE_BLOCK) continue;
            const int offset = table_offset(a, group, piece, column);
            copy_word(to + place(i, 1), a.scales, offset, exists);
            if (HAS_ZERO_POINTS) copy_word(to + place(i, 1) + 4, a.zero_points, offset, exists);
        }
    }

    DEVICE void widen_panel(char *panel) const {
        UNROLLED_FOR (i, OWN_PIECES) {
            if (!HAS_CODEBOOK && !has(i)) break;
            StoredPiece stored = whole_column;
            if (has(i)) stored.piece = *(const Piece *)(panel + place(i, 0));
            if (has(i) && !HAS_ONE_BLOCK) {
                stored.scale = in_word<Scale>(panel + place(i, 1));
                if (HAS_ZERO_POINTS) stored.zero_point = in_word<ZeroPoint>(panel + place(i, 1) + 4);
            }
            UNROLLED_FOR (chunk, PIECE_CHUNKS) {
                const Chunk values = decoder.widened<Element, !SCALES_SUMS>(stored, chunk * CHUNK);
                if (has(i)) *(Chunk *)(panel + place(i, chunk)) = values;
            }
        }
    }

    static DEVICE Vector<float, VECTOR> column_scales(const Args &a, int group, int column) {
        const auto stored = load<VECTOR>(a.scales + table_offset(a, group, 0, column));
        Vector<float, VECTOR> scales;
        UNROLLED_FOR (i, VECTOR) scales.set(i, stored[i]);
        return scales;
    }

    DEVICE void prefetch_rest(const Args &a) const {
        constexpr int LINE_COLUMNS = minimum(8, TILE_COLUMNS), LINES = TILE_COLUMNS / LINE_COLUMNS;
        const int start = column - own_column + threadIdx.x % LINES * LINE_COLUMNS;
        if (start >= a.columns) return;
        ROLLED for (int piece = STAGES_AHEAD * K_SLICES * PANEL_PIECES + threadIdx.x / LINES; piece < a.pieces;
                    piece += THREADS / LINES) prefetch(piece_address(a, group, piece, start));
    }

   private:
    DEVICE bool has(int i) const { return PIECE_STEP <= PANEL_PIECES || first_piece + i * PIECE_STEP < PANEL_PIECES; }

    DEVICE int place(int i, int chunk) const {
        return chunk_offset<CHUNKS>(own_column, (first_piece + i * PIECE_STEP) * PIECE_CHUNKS + chunk);
    }

    // The smallest copy is a word, which may hold the entries of several columns.
    template <class T>
    static DEVICE void copy_word(char *to, const T *table, int offset, bool exists) {
        cp_async<4>(to, table + (offset & -(4 / (int)sizeof(T))), exists);
    }

    template <class T>
    DEVICE T in_word(const char *word) const {
        return ((const T *)word)[own_column % (4 / sizeof(T))];
    }
};

KERNEL quantised_gemm(const Args *table) { multiply_tiles<QuantisedWeightLoader>(table); }
