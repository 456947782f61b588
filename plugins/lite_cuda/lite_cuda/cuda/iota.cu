// Writes 0, 1, 2, ..., or with HAS_VALUES the integers in its arguments.
#include "common.cuh"

KERNEL iota(const Args *table) {
    DependentLaunch launch(read(&table->order));
    launch.wait_for_inputs();
    EACH_ITEM (item, read(&table->count))
        write(read(&table->out) + item, HAS_VALUES ? read(table->values + item) : item);
}
