// out[outer, picks, inner] = x[outer, index[pick], inner], where `inner` counts vectors of VECTOR elements.
#include "common.cuh"

KERNEL gather(const Args *table) {
    const Args a = batched_arguments(table);
    DependentLaunch launch(a.order);
    launch.wait_for_inputs();
    EACH_ITEM (item, a.count) {
        int outer = item;
        const int column = a.inner.divmod(outer), pick = a.picks.divmod(outer);
        long long index = read(a.index + pick);
        if (WRAPS && index < 0) index += a.length;
        const bool is_inside = index >= 0 && index < a.length;
        if (!is_inside) write(a.flag, a.fault);
        const int source = is_inside ? ((outer * a.length + (int)index) * a.inner.value + column) * VECTOR : 0;
        const auto values = load_or_zero<VECTOR>(a.x + source, is_inside);
        write((decltype(load<VECTOR>(a.out)) *)a.out + item, values);
    }
}
