#include "tile_state.h"

#if defined(__x86_64__)
#include "extensions/amx.h"

// Tiles 0 to 3 hold the sums, two by two. Tiles 4 and 5 hold rows of A, and tiles 6 and 7 columns of B.
enum { FIRST_A_TILE = 4, FIRST_B_TILE = 6, TILE_COUNT = 8 };

#ifdef MODEL_EXTENSIONS
_Thread_local TileModel tile_model;
#endif

static _Thread_local TileShapes found;
static _Thread_local bool are_claimed;

// Loading a configuration takes 300 cycles, and storing one a tenth of that.
void claim_tiles(Int depth) {
    TileShapes wanted = {.palette = 1}, current;
    UNROLLED_FOR (tile, TILE_COUNT) {
        wanted.rows[tile] = tile >= FIRST_B_TILE ? depth : TILE_HEIGHT;
        wanted.row_bytes[tile] = tile >= FIRST_A_TILE && tile < FIRST_B_TILE ? depth * sizeof(int32_t) : TILE_BYTES;
    }
    store_tile_shapes(&current);
    if (!are_claimed) found = current, are_claimed = true;
    if (memcmp(&current, &wanted, sizeof wanted)) load_tile_shapes(&wanted);
}

void return_tiles(void) {
    if (!are_claimed) return;
    are_claimed = false;
    if (found.palette) {
        load_tile_shapes(&found);
    } else {
        release_tiles();
    }
}
#else
void return_tiles(void) {}
#endif
