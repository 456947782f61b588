// Cumulative sums along the middle axis of x[outer, length, inner], with one warp for each line.
#include "common.cuh"

KERNEL scan(const Args *table) {
    const Args a = read(table);
    DependentLaunch launch(a.order);
    launch.wait_for_inputs();
    const int lane = threadIdx.x % 32;
    EACH_TILE (tile, ceil_div(a.lines, THREADS / 32)) {
        int outer = tile * (THREADS / 32) + threadIdx.x / 32;
        if (outer >= a.lines) continue;
        const int inner = a.inner.divmod(outer), start = outer * a.length * a.inner.value + inner;
        Total carried = 0;
        for (unsigned i = lane; i - lane < (unsigned)a.length; i += 32) {
            const bool exists = i < (unsigned)a.length;
            Total sum = exists ? Total(read(a.x + start + i * a.inner.value)) : 0;
            UNROLLED for (int gap = 1; gap < 32; gap *= 2) {
                const Total earlier = from_lane(sum, maximum(lane - gap, 0));
                if (lane >= gap) sum += earlier;
            }
            sum += carried;
            if (exists) write(a.out + start + i * a.inner.value, sum);
            carried = from_lane(sum, 31);
        }
    }
}
