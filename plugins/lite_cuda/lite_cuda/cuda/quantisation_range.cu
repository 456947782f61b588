// The scale and zero point of dynamic quantisation. Each block finds the range of its share of `x`, and the last one
// to finish merges them all.
#include "common.cuh"
#include "lines.cuh"

// It always covers zero. NaN spreads to the top end, and from there to the scale.
struct Range {
    float low, high;
};

DEVICE Range merge(Range x, Range y) {
    return {fminf(x.low, y.low), x.high > y.high || x.high != x.high ? x.high : y.high};
}
DEVICE Range merge_in_block(Range own) {
    return reduce_line(own, [](Range x, Range y) { return merge(x, y); });
}

KERNEL quantisation_range(const Args *table) {
    const Args a = read(table);
    DependentLaunch launch(a.order);
    launch.wait_for_inputs();
    Range range = {};
    UNROLLED_BY_4 EACH_ITEM (item, a.length / VECTOR) {
        const auto values = load<VECTOR>(a.x + item * VECTOR);
        UNROLLED_FOR (i, VECTOR) range = merge(range, {values[i], values[i]});
    }
    range = merge_in_block(range);

    if (gridDim.x > 1) {
        bool &is_last = *(bool *)(shared_memory() + THREADS * sizeof(Range));
        if (threadIdx.x == 0) {
            write((Range *)a.ranges + blockIdx.x, range);
            is_last = atomic_increment(a.finished) == gridDim.x - 1;
        }
        __syncthreads();
        if (!is_last) return;
        for (unsigned block = threadIdx.x; block < gridDim.x; block += THREADS)
            range = merge(range, read((const Range *)a.ranges + block));
        range = merge_in_block(range);
        if (threadIdx.x == 0) write(a.finished, 0);
    }
    if (threadIdx.x > 0) return;
    const float scale = range.low == range.high ? 1 : (range.high - range.low) / 255;
    write(a.scale, scale);
    write(a.zero_point, fminf(fmaxf(rint(-range.low / scale), 0), 255));
}
