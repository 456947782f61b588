// Copies a matrix into the form that hopper_gemm.cu reads: in its type, and with rows of whole panels that end in
// zeros. With three PARTS, each float32 becomes the sum of three bfloat16, which is exact.
//
// Both matrices are [row, panel, k], with the strides of the first two axes as arguments. A thread writes 16 bytes.
#include "common.cuh"

constexpr int CHUNK = 16 / sizeof(Element), PANEL = 8 * CHUNK, SOURCE_PANEL = 128 / sizeof(*Args::source);
constexpr float LARGEST_BFLOAT16 = 0x1.fep127f;

// An infinity or a NaN goes into the last part, which meets only the first part of the other factor. Its other parts
// may be zeros or of the other sign, and would turn an infinity into a NaN.
DEVICE void split(float (&parts)[PARTS][CHUNK], int i, float value) {
    const bool is_finite = fabsf(value) < infinity();
    float rest = is_finite ? value : value < 0 ? -1 : 1;
    UNROLLED_FOR (part, PARTS - 1) {
        parts[part][i] = bfloat16(fminf(fmaxf(rest, -LARGEST_BFLOAT16), LARGEST_BFLOAT16));
        rest -= parts[part][i];
    }
    parts[PARTS - 1][i] = is_finite && PARTS > 1 ? rest : value;
}

KERNEL aligned_rows(const Args *table) {
    const Args a = read(table);
    DependentLaunch launch(a.order);
    launch.wait_for_inputs();
    EACH_ITEM (item, a.count) {
        int row = item;
        const unsigned first = a.row_chunks.divmod(row) * CHUNK;
        const auto *from = a.source + row * a.source_strides[0] + first / SOURCE_PANEL * a.source_strides[1];
        float parts[PARTS][CHUNK];
        UNROLLED for (int k = 0; k < CHUNK; k += ACCESS_WIDTH) {
            const auto values = load_or_zero<ACCESS_WIDTH>(from + first % SOURCE_PANEL + k, first + k < a.length);
            UNROLLED_FOR (i, ACCESS_WIDTH) split(parts, k + i, values[i]);
        }
        Element *to = a.out + row * a.out_strides[0] + first / PANEL * a.out_strides[1] + first % PANEL;
        UNROLLED_FOR (part, PARTS) store(to + part * a.out_strides[2], parts[part]);
    }
}
