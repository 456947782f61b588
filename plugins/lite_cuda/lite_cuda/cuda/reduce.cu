// Reductions, arg_max and arg_min. `Total` is the type of the accumulator.
#include "common.cuh"
#include "lines.cuh"

struct Partial {
    Total value;
    int position;
};

// NaN beats every number.
DEVICE bool beats(Total x, Total y) {
    return (OPERATION == REDUCE_MAX || OPERATION == ARG_MAX ? x > y : x < y) || (x != x && y == y);
}

DEVICE Partial merge(Partial x, Partial y) {
    if (OPERATION == REDUCE_SUM || OPERATION == REDUCE_MEAN) return {Total(x.value + y.value), 0};
    if (OPERATION == REDUCE_PROD) return {Total(x.value * y.value), 0};
    if (OPERATION == REDUCE_MAX || OPERATION == REDUCE_MIN) return {beats(y.value, x.value) ? y.value : x.value, 0};
    return beats(y.value, x.value) || (!beats(x.value, y.value) && y.position < x.position) ? y : x;
}

KERNEL reduce(const Args *table) {
    const Args a = read(table);
    DependentLaunch launch(a.order);
    EACH_TILE (tile, ceil_div(a.lines, BLOCK_LINES)) {
        const Line line(a, tile);
        launch.wait_for_inputs();
        // Runs of 256 elements are summed separately, so that a long line's small terms are not lost to rounding.
        const Partial nothing = {identity(), 0x7fffffff};
        Partial total = nothing;
        for (unsigned run = line.member; run < (unsigned)line.length; run += 256 * LINE_THREADS) {
            const unsigned end = run + minimum(256 * LINE_THREADS, line.length - run);
            Partial part = nothing;
            UNROLLED_BY_4 for (unsigned i = run; i < end; i += LINE_THREADS) {
                part = merge(part, {Total(read(a.x + line.at(i))), (int)i});
            }
            total = merge(total, part);
        }
        total = reduce_line(total, [](Partial x, Partial y) { return merge(x, y); });
        if (line.member != 0 || line.index >= a.lines) continue;
        if constexpr (OPERATION == ARG_MAX || OPERATION == ARG_MIN)
            write(a.out + line.index, total.position);
        else if constexpr (OPERATION == REDUCE_MEAN)
            write(a.out + line.index, total.value / (Total)a.length);
        else
            write(a.out + line.index, total.value);
    }
}
