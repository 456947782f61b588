// Reductions, arg_max and arg_min. `Total` is the type of the accumulator.
//
// A few long lines are cut into `parts`. One launch then reduces each part as a line of its own, and a second the
// results.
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

constexpr bool IS_ARG = OPERATION == ARG_MAX || OPERATION == ARG_MIN;

// This thread's share of a line, whose elements `element` gives by their positions.
template <class Element>
DEVICE Partial accumulate(const Line &line, Element element) {
    // Runs of 256 elements are summed separately, so that a long line's small terms are not lost to rounding.
    const Partial nothing = {identity(), 0x7fffffff};
    Partial total = nothing;
    for (unsigned run = line.member; run < (unsigned)line.length; run += 256 * LINE_THREADS) {
        const unsigned end = run + minimum(256 * LINE_THREADS, line.length - run);
        Partial part = nothing;
        ROLLED for (unsigned first = run; first < end; first += HELD * LINE_THREADS) {
            Partial held[HELD];
            UNROLLED_FOR (i, HELD)
                held[i] = first + i * LINE_THREADS < end ? element(first + i * LINE_THREADS) : nothing;
            UNROLLED_FOR (i, HELD) part = merge(part, held[i]);
        }
        total = merge(total, part);
    }
    return total;
}

KERNEL reduce(const Args *table) {
    const Args a = read(table);
    DependentLaunch launch(a.order);
    const bool writes_partials = MAY_BE_CUT && a.writes_partials;
    const bool reads_partials = MAY_BE_CUT && !writes_partials && a.parts.value > 1;
    EACH_TILE (tile, ceil_div(a.lines, BLOCK_LINES)) {
        Line line(a, tile);
        const int first = writes_partials ? line.narrow_to_part(a) : 0;
        launch.wait_for_inputs();
        const auto of_x = [&](int i) { return Partial{Total(read(a.x + line.at(i))), first + i}; };
        const auto of_parts = [&](int i) {
            return Partial{read(a.partials + line.at(i)), IS_ARG ? read(a.positions + line.at(i)) : 0};
        };
        Partial total = reads_partials ? accumulate(line, of_parts) : accumulate(line, of_x);
        total = reduce_line(total, [](Partial x, Partial y) { return merge(x, y); });
        if (line.member != 0 || line.index >= a.lines) continue;
        if (writes_partials) {
            write(a.partials + line.index, total.value);
            if (IS_ARG) write(a.positions + line.index, total.position);
        } else if constexpr (IS_ARG) {
            write(a.out + line.index, total.position);
        } else if constexpr (OPERATION == REDUCE_MEAN) {
            write(a.out + line.index, total.value / (Total)a.whole_length);
        } else {
            write(a.out + line.index, total.value);
        }
    }
}
