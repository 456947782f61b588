// An elementwise chain, or a plain copy, over strided operands. The last axis counts vectors of VECTOR elements.
#include "common.cuh"

struct Position {
    int along[RANK];
    DEVICE int offset(const long long (&strides)[RANK]) const {
        int total = 0;
        UNROLLED_FOR (axis, RANK) total += along[axis] * (int)strides[axis];
        return total;
    }
};

KERNEL elementwise(const Args *table) {
    const Args a = batched_arguments(table);
    DependentLaunch launch(a.order);
    EACH_ITEM (item, a.count) {
        Position position;
        int rest = item;
        UNROLLED for (int axis = RANK - 1; axis > 0; axis--) position.along[axis] = a.shape[axis].divmod(rest);
        position.along[0] = rest;
        launch.wait_for_inputs();
        const Operands operands = fetch(a, position);
        decltype(combine(0.f, operands, 0)) results[VECTOR];
        UNROLLED_FOR (i, VECTOR) results[i] = combine(0.f, operands, i);
        store(a.out + position.offset(a.out_strides), results);
    }
}
