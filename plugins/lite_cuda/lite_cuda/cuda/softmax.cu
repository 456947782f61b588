// Softmax or its logarithm. A thread keeps its first HELD values in registers, and reads any others again.
#include "common.cuh"
#include "lines.cuh"

KERNEL softmax(const Args *table) {
    const Args a = read(table);
    Turn turn(a.order);
    EACH_TILE (tile, ceil_div(a.lines, LINES)) {
        const Line line(a, tile);
        turn.begin();
        float held[HELD];
        UNROLLED_FOR (i, HELD) {
            const int position = line.member + i * ALONG;
            held[i] = position < line.length ? (float)read(a.x + line.at(position)) : -infinity();
        }
        const auto for_each_value = [&](auto visit) {
            UNROLLED_FOR (i, HELD)
                if (line.member + i * ALONG < line.length) visit(line.member + i * ALONG, held[i]);
            for (unsigned i = line.member + HELD * ALONG; i < (unsigned)line.length; i += ALONG)
                visit(i, (float)read(a.x + line.at(i)));
        };

        float top = -infinity(), total = 0;
        for_each_value([&](int, float value) { top = fmaxf(top, value); });
        top = merge_line(top, [](float x, float y) { return fmaxf(x, y); });
        for_each_value([&](int, float value) { total += expf(value - top); });
        total = line_sum(total);
        const float correction = IS_LOGARITHM ? logf(total) : 1 / total;
        for_each_value([&](int position, float value) {
            write(a.out + line.at(position), IS_LOGARITHM ? value - top - correction : expf(value - top) * correction);
        });
    }
}
