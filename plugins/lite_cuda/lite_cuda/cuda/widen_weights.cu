// Widens a layer's quantised weights into scratch memory, as [group, panel, column, PANEL], for a product so large that
// this costs less than widening them for each tile. A thread writes OWN_CHUNKS chunks of 16 bytes at a time.
#include "common.cuh"
#include "quantised.cuh"

constexpr int CHUNK = 16 / sizeof(Element), PANEL_CHUNKS = PANEL / CHUNK;

// The chunk's weights as the start of a piece.
DEVICE StoredPiece load_chunk(const Args &a, unsigned item) {
    const unsigned row = item / PANEL_CHUNKS, panel = row / a.columns % a.panels, group = row / a.columns / a.panels;
    const unsigned column = row % a.columns, k = panel * PANEL + item % PANEL_CHUNKS * CHUNK, bit = k % PIECE * BITS;
    StoredPiece stored;
    if (item >= a.count || k / PIECE >= a.pieces) return stored;
    const auto words = load<ceil_div(CHUNK * BITS, 32)>(piece_address(a, group, k / PIECE, column) + bit / 32);
    UNROLLED_FOR (i, ceil_div(CHUNK * BITS, 32)) stored.piece.set(i, words[i] >> bit % 32);
    stored.load_parameters(a, table_offset(a, group, k / PIECE, column));
    return stored;
}

KERNEL widen_weights(const Args *table) {
    const Args a = read(table);
    DependentLaunch launch(a.order);
    const Decoder decoder(a);
    EACH_TILE (tile, ceil_div(a.count, OWN_CHUNKS * THREADS)) {
        const unsigned first = tile * OWN_CHUNKS * THREADS + threadIdx.x;
        StoredPiece chunks[OWN_CHUNKS];
        UNROLLED_FOR (i, OWN_CHUNKS) chunks[i] = load_chunk(a, first + i * THREADS);
        launch.wait_for_inputs();
        UNROLLED_FOR (i, OWN_CHUNKS) {
            const auto values = decoder.widened<Element, true>(chunks[i], 0);
            if (first + i * THREADS < a.count) write((Vector<Element, CHUNK> *)a.out + first + i * THREADS, values);
        }
    }
}
