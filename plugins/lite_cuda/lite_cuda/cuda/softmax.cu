// Softmax or its logarithm. A thread keeps its first HELD values in registers, and reads any others again.
#include "common.cuh"
#include "lines.cuh"

KERNEL softmax(const Args *table) {
    const Args a = read(table);
    DependentLaunch launch(a.order);
    EACH_TILE (tile, ceil_div(a.lines, BLOCK_LINES)) {
        const Line line(a, tile);
        launch.wait_for_inputs();
        float held[HELD];
        UNROLLED_FOR (i, HELD) {
            const int position = line.member + i * LINE_THREADS;
            held[i] = position < line.length ? (float)read(a.x + line.at(position)) : -infinity();
        }
        const auto for_each_value = [&](auto visit) {
            UNROLLED_FOR (i, HELD)
                if (line.member + i * LINE_THREADS < line.length) visit(line.member + i * LINE_THREADS, held[i]);
            for (unsigned i = line.member + HELD * LINE_THREADS; i < (unsigned)line.length; i += LINE_THREADS)
                visit(i, (float)read(a.x + line.at(i)));
        };

        float largest = -infinity(), total = 0;
        for_each_value([&](int, float value) { largest = fmaxf(largest, value); });
        largest = reduce_line(largest, [](float x, float y) { return fmaxf(x, y); });
        for_each_value([&](int, float value) { total += expf(value - largest); });
        total = line_sum(total);
        const float correction = IS_LOGARITHM ? logf(total) : 1 / total;
        for_each_value([&](int position, float value) {
            write(a.out + line.at(position),
                  IS_LOGARITHM ? value - largest - correction : expf(value - largest) * correction);
        });
    }
}
