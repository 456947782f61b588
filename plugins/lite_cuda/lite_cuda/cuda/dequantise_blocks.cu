// The real values of packed rows, such as those gathered from an embedding table. A thread widens one value.
#include "common.cuh"

KERNEL dequantise_blocks(const Args *table) {
    const Args a = read(table);
    DependentLaunch launch(a.order);
    launch.wait_for_inputs();
    EACH_ITEM (item, a.count) {
        const unsigned row = item / a.length, k = item % a.length, block = row * a.blocks + k / BLOCK_SIZE;
        int integer = read(a.packed + row * a.row_bytes + k / (8 / BITS));
        if (BITS < 8) integer = integer >> k % (8 / BITS) * BITS & (1 << BITS) - 1;
        const float value = HAS_CODEBOOK ? read(a.codebook + integer) : integer;
        const float zero_point = read(a.zero_points + (HAS_ZERO_POINTS ? block : 0));
        write(a.out + item, (value - zero_point) * read(a.scales + block));
    }
}
