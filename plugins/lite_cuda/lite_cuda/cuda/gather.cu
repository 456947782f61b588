// out[outer, picks, inner] = x[outer, index[pick], inner], where `inner` counts vectors of VECTOR elements.
// If the grid has fewer threads than there are vectors, each loads HELD of them at once.
#include "common.cuh"

KERNEL gather(const Args *table) {
    const Args a = batched_arguments(table);
    DependentLaunch launch(a.order);
    launch.wait_for_inputs();
    const unsigned threads = gridDim.x * THREADS;
    for (unsigned first = blockIdx.x * THREADS + threadIdx.x; first < (unsigned)a.count; first += HELD * threads) {
        int sources[HELD];
        UNROLLED_FOR (i, HELD) {
            int outer = first + i * threads < (unsigned)a.count ? first + i * threads : first;
            const int column = a.inner.divmod(outer), pick = a.picks.divmod(outer);
            long long index = read(a.index + pick);
            if (WRAPS && index < 0) index += a.length;
            const bool is_inside = index >= 0 && index < a.length;
            sources[i] = is_inside ? ((outer * a.length + (int)index) * a.inner.value + column) * VECTOR : -1;
        }
        decltype(load<VECTOR>(a.out)) values[HELD];
        UNROLLED_FOR (i, HELD) values[i] = load_or_zero<VECTOR>(a.x + sources[i], sources[i] >= 0);
        UNROLLED_FOR (i, HELD) {
            if (sources[i] < 0) write(a.flag, a.fault);
            if (first + i * threads < (unsigned)a.count)
                write((decltype(load<VECTOR>(a.out)) *)a.out + (first + i * threads), values[i]);
        }
    }
}
