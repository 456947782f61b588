// Softmax or its logarithm. A thread keeps its first HELD values in registers, and reads any others again.
//
// A few long lines are cut into `parts`. An earlier launch then writes the maximum and the sum of each part.
#include "common.cuh"
#include "lines.cuh"

KERNEL softmax(const Args *table) {
    const Args a = read(table);
    DependentLaunch launch(a.order);
    EACH_TILE (tile, ceil_div(a.lines, BLOCK_LINES)) {
        Line line(a, tile);
        const bool is_cut = MAY_BE_CUT && a.parts.value > 1;
        const int first = is_cut ? line.narrow_to_part(a) : 0;
        launch.wait_for_inputs();
        float held[HELD];
        UNROLLED_FOR (i, HELD) {
            const int position = line.member + i * LINE_THREADS;
            held[i] = position < line.length ? (float)read(a.x + line.at(position)) : -infinity();
        }
        const auto for_each_other = [&](auto visit) {
            for (unsigned i = line.member + HELD * LINE_THREADS; i < (unsigned)line.length; i += LINE_THREADS)
                visit(i, (float)read(a.x + line.at(i)));
        };

        float largest = -infinity(), total = 0;
        const auto larger = [](float x, float y) { return fmaxf(x, y); };
        const bool merges = is_cut && !a.writes_partials;
        if (merges) {
            const int parts = line.index < a.lines ? a.parts.value : 0;
            const float *partials = a.partials + 2 * (line.index - first / a.length * line.stride);
            for (int i = line.member; i < parts; i += LINE_THREADS)
                largest = fmaxf(largest, read(partials + 2 * i * line.stride));
            largest = reduce_line(largest, larger);
            for (int i = line.member; i < parts; i += LINE_THREADS) {
                const auto part = load<2>(partials + 2 * i * line.stride);
                total += part[1] * expf(part[0] - largest);
            }
        } else {
            UNROLLED_FOR (i, HELD) largest = fmaxf(largest, held[i]);
            for_each_other([&](int, float value) { largest = fmaxf(largest, value); });
            largest = reduce_line(largest, larger);
        }
        const float shift = is_cut && !merges && largest == -infinity() ? 0 : largest;  // a part may be all masked
        float weights[HELD];
        UNROLLED_FOR (i, HELD) {
            weights[i] = expf(held[i] - shift);
            total += merges ? 0 : weights[i];
        }
        if (!merges) for_each_other([&](int, float value) { total += expf(value - shift); });
        total = line_sum(total);
        if (is_cut && a.writes_partials) {
            const float partial[2] = {largest, total};
            if (line.member == 0 && line.index < a.lines) store(a.partials + 2 * line.index, partial);
            continue;
        }
        const float correction = IS_LOGARITHM ? logf(total) : 1 / total;
        const auto finish = [&](int position, float value, float weight) {
            write(a.out + line.at(position), IS_LOGARITHM ? value - largest - correction : weight * correction);
        };
        UNROLLED_FOR (i, HELD)
            if (line.member + i * LINE_THREADS < line.length)
                finish(line.member + i * LINE_THREADS, held[i], weights[i]);
        for_each_other([&](int position, float value) { finish(position, value, expf(value - largest)); });
    }
}
