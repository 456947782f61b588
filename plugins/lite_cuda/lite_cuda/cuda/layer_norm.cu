// Layer norm, or RMS norm unless SUBTRACTS_MEAN. LINE_THREADS threads keep each row in their registers.
#include "common.cuh"
#include "epilogue.cuh"
#include "lines.cuh"

constexpr int HELD = ceil_div(Args::length, LINE_THREADS *VECTOR);

KERNEL layer_norm(const Args *table) {
    const Args a = read(table);
    DependentLaunch launch(a.order);
    EACH_TILE (tile, ceil_div(a.lines, BLOCK_LINES)) {
        const Line line(a, tile);
        const auto channel = [&](int i) { return (i * LINE_THREADS + line.member) * VECTOR; };
        if (!HAS_CONSTANT_WEIGHTS) launch.wait_for_inputs();
        decltype(load<VECTOR>(a.scale)) scale[HELD];
        decltype(load<VECTOR>(a.bias)) bias[HELD];
        UNROLLED_FOR (i, HELD) {
            scale[i] = load_or_zero<VECTOR>(a.scale + channel(i), channel(i) < line.length);
            bias[i] = load_or_zero<VECTOR>(a.bias + channel(i), channel(i) < line.length);
        }
        launch.wait_for_inputs();

        float values[HELD][VECTOR], sum = 0, squares = 0;
        UNROLLED_FOR (i, HELD) {
            const auto loaded = load_or_zero<VECTOR>(a.x + line.at(channel(i)), channel(i) < line.length);
            UNROLLED_FOR (c, VECTOR) sum += values[i][c] = loaded[c];
        }
        const float mean = SUBTRACTS_MEAN ? line_sum(sum) / a.length : 0;
        UNROLLED_FOR (i, HELD)
            UNROLLED_FOR (c, VECTOR) {
                values[i][c] -= mean;
                if (channel(i) < line.length) squares += values[i][c] * values[i][c];
            }
        const float factor = rsqrtf(line_sum(squares) * (1.f / a.length) + a.epsilon);
        UNROLLED_FOR (i, HELD) {
            if (channel(i) >= line.length) break;
            UNROLLED_FOR (c, VECTOR) values[i][c] = values[i][c] * factor * scale[i][c] + bias[i][c];
            const OutputPosition position = {line.at(channel(i)), channel(i)};
            apply_epilogue(a, position, values[i], fetch(a, position));
        }
    }
}
