// Depthwise convolution. A thread computes TILE_Y x TILE_X pixels of VECTOR channels, and keeps their weights[tap,
// channel] in registers. Along a dilated axis the tile is one pixel.
#include "common.cuh"
#include "epilogue.cuh"

constexpr int SPAN_Y = (TILE_Y - 1) * STRIDE_Y + WINDOW_Y, SPAN_X = (TILE_X - 1) * STRIDE_X + WINDOW_X;
constexpr int VECTORS = Args::out_channels / VECTOR;

KERNEL depthwise(const Args *table) {
    const Args a = read(table);
    DependentLaunch launch(a.order);
    const unsigned tiles_down = ceil_div(a.out_height, TILE_Y), tiles_across = ceil_div(a.out_width, TILE_X);
    EACH_ITEM (item, a.batch * tiles_down * tiles_across * VECTORS) {
        const int channel = item % VECTORS * VECTOR;
        const unsigned tile = item / VECTORS, strip = tile / tiles_across;
        const int sample = strip / tiles_down, top = strip % tiles_down * TILE_Y, left = tile % tiles_across * TILE_X;
        const int first_y = top * STRIDE_Y - a.pad_y, first_x = left * STRIDE_X - a.pad_x;

        Vector<float, VECTOR> weights[WINDOW_Y * WINDOW_X];
        UNROLLED_FOR (tap, WINDOW_Y * WINDOW_X) weights[tap] = load<VECTOR>(a.weights + tap * a.out_channels + channel);
        const auto bias = load<VECTOR>(a.bias + channel);
        launch.wait_for_inputs();

        decltype(load<VECTOR>(a.x)) pixels[SPAN_Y][SPAN_X];
        UNROLLED_FOR (i, SPAN_Y) {
            const int y = first_y + i * DILATION_Y;
            const auto *row = a.x + ((long long)(sample * a.height + y) * a.width + first_x) * a.out_channels + channel;
            UNROLLED_FOR (j, SPAN_X) {
                const bool is_inside = within(y, a.height) & within(first_x + j * DILATION_X, a.width);
                pixels[i][j] = load_or_zero<VECTOR>(row + (long long)j * DILATION_X * a.out_channels, is_inside);
            }
        }

        float sums[TILE_Y][TILE_X][VECTOR];
        UNROLLED_FOR (y, TILE_Y)
            UNROLLED_FOR (x, TILE_X) {
                UNROLLED_FOR (c, VECTOR) sums[y][x][c] = bias[c];
                UNROLLED_FOR (i, WINDOW_Y)
                    UNROLLED_FOR (j, WINDOW_X)
                        UNROLLED_FOR (c, VECTOR)
                            sums[y][x][c] +=
                                pixels[y * STRIDE_Y + i][x * STRIDE_X + j][c] * weights[i * WINDOW_X + j][c];
            }

        UNROLLED_FOR (y, TILE_Y)
            UNROLLED_FOR (x, TILE_X) {
                if (top + y >= a.out_height || left + x >= a.out_width) continue;
                const int pixel = (sample * a.out_height + top + y) * a.out_width + left + x;
                const OutputPosition position = {pixel * a.out_channels + channel, channel};
                apply_epilogue(a, position, sums[y][x], fetch(a, position));
            }
    }
}
