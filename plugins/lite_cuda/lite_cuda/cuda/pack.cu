// Packs a right operand that is not constant into the layout that gemm.cu reads: [group, panel, column, PANEL].
#include "common.cuh"

KERNEL pack(const Args *table) {
    const Args a = read(table);
    DependentLaunch launch(a.order);
    launch.wait_for_inputs();
    EACH_ITEM (item, a.count) {
        int group = item / PANEL;
        const int column = a.columns.divmod(group), k = a.panels.divmod(group) * PANEL + item % PANEL;
        int tap = k;
        const int channel = a.channels.divmod(tap);
        float value = 0;
        if (k < a.depth)
            value = read(a.source + group * a.strides[0] + column * a.strides[1] + tap * a.strides[2] +
                         channel * a.strides[3]);
        write(a.out + item, value);
    }
}
