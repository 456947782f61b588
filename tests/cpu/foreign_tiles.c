// Plays another library that uses AMX on the same thread. It exits with the number of the first check that fails.
#include "tile_state.c"

#include <sys/syscall.h>
#include <unistd.h>

static TileShapes current(void) {
    TileShapes shapes;
    store_tile_shapes(&shapes);
    return shapes;
}

int main(void) {
#ifndef MODEL_EXTENSIONS
    if (syscall(SYS_arch_prctl, 0x1023, 18)) return 1;
#endif
    const TileShapes foreign = {.palette = 1, .rows = {3}, .row_bytes = {8}};
    claim_tiles(5);
    if (current().rows[FIRST_B_TILE] != 5) return 2;
    load_tile_shapes(&foreign);  // as a signal handler might, between two bands
    claim_tiles(5);
    if (current().rows[FIRST_B_TILE] != 5) return 3;
    return_tiles();
    if (current().palette) return 4;

    load_tile_shapes(&foreign);
    claim_tiles(16);
    claim_tiles(7);
    return_tiles();
    TileShapes after = current();
    return memcmp(&after, &foreign, sizeof after) ? 5 : 0;
}
