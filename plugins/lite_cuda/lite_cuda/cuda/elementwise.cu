// An elementwise chain, or a plain copy, over strided operands. The last axis counts vectors of VECTOR elements.
// If the grid has fewer threads than there are vectors, each loads HELD of them at once.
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
    const unsigned threads = gridDim.x * THREADS;
    for (unsigned first = blockIdx.x * THREADS + threadIdx.x; first < (unsigned)a.count; first += HELD * threads) {
        Operands operands[HELD];
        int places[HELD];
        UNROLLED_FOR (held, HELD) {
            int rest = first + held * threads;
            if (held > 0 && (unsigned)rest >= (unsigned)a.count) continue;
            Position position;
            UNROLLED for (int axis = RANK - 1; axis > 0; axis--) position.along[axis] = a.shape[axis].divmod(rest);
            position.along[0] = rest, places[held] = position.offset(a.out_strides);
            if (held == 0) launch.wait_for_inputs();
            operands[held] = fetch(a, position);
        }
        UNROLLED_FOR (held, HELD) {
            if (held > 0 && first + held * threads >= (unsigned)a.count) continue;
            decltype(combine(0.f, operands[0], 0)) results[VECTOR];
            UNROLLED_FOR (i, VECTOR) results[i] = combine(0.f, operands[held], i);
            store(a.out + places[held], results);
        }
    }
}
