// Writes 0, 1, 2, ..., or with IS_LISTED the sizes in its arguments.
#include "common.cuh"

KERNEL count(const Args *table) {
    Turn turn(read(&table->order));
    turn.begin();
    EACH_ITEM (item, read(&table->count))
        write(read(&table->out) + item, IS_LISTED ? read(table->values + item) : item);
}
