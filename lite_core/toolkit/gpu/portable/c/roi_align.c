// out[box, row, column, channel] from x[image, y, x, channel]. A thread pools VECTOR channels of one bin.
#define MOST_SAMPLES 0x1p24f

// A bin's points along one axis. Only those from `first` to `end` can be in the image.
typedef struct {
    float start, pitch, bin;
    int count, first, end;
} Points;

// The pixels on both sides of a point.
typedef struct {
    int pixels[2];
    float weights[2];
} Taps;

// `count` is negative for a box that cannot be pooled.
static inline Points points_of(Arguments a, float from, float to, int bin, int bins, int size) {
    const float shift = a.is_aligned ? 0.5f : 0, start = multiply(from, a.scale) - shift;
    const float extent = multiply(to, a.scale) - shift - start;
    const float pitch = divide(a.is_aligned || extent > 1 ? extent : 1, bins);
    const float count = a.samples > 0 ? a.samples : fmax(ceil(pitch), 0.0f);
    Points points = {start, pitch, (float)bin, -1, 0, 0};
    if (!(fabs(extent) < INFINITY && count <= MOST_SAMPLES)) return points;
    points.count = points.end = count;
    if (a.samples <= 0 && count > size) {  // so that a huge box takes no longer than the whole image does
        const float spacing = pitch / count, origin = start + pitch * bin, slack = 16;
        points.first = fmin(fmax((-slack - origin) / spacing, 0.0f), count);
        points.end = fmin(fmax((size + slack - origin) / spacing, 0.0f), count);
    }
    return points;
}

static inline Taps taps_of(Points points, int i, int size) {
    const float point = points.start + multiply(points.pitch, points.bin + divide(i + 0.5f, points.count));
    const float counts = point >= -1 && point <= size, inside = fmin(fmax(point, 0.0f), (float)(size - 1));
    const int low = min((int)inside, size - 1);
    const Taps taps = {{low, min(low + 1, size - 1)}, {(1 - (inside - low)) * counts, (inside - low) * counts}};
    return taps;
}

PORTABLE_KERNEL {
    OPEN_ARGUMENTS;
    const int channels = VALUE(a.vectors) * VECTOR;
    EACH_ITEM (item, a.count) {
        int box = item;
        const int channel = DIVMOD(box, a.vectors) * VECTOR, column = DIVMOD(box, a.columns), row = DIVMOD(box, a.rows);
        BUFFER(const boxes_t) edges = boxes + 4 * box;
        const Points down = points_of(a, LOAD(edges + 1), LOAD(edges + 3), row, VALUE(a.rows), a.height);
        const Points across = points_of(a, LOAD(edges), LOAD(edges + 2), column, VALUE(a.columns), a.width);
        const int64 image = images[box];
        const bool is_valid = image >= 0 && image < a.batch && down.count >= 0 && across.count >= 0;
        if (!is_valid) REPORT_FAULT;

        // A point outside the image counts as zero.
        const float total = (float)down.count * across.count;
        const bool skips = down.end - down.first < down.count || across.end - across.first < across.count;
        float pooled[VECTOR], values[VECTOR];
        UNROLLED_FOR (c, VECTOR) pooled[c] = IS_MAXIMUM && total > 0 && !skips ? -INFINITY : 0;
        for (int i = down.first; is_valid && i < down.end; i++) {
            const Taps rows = taps_of(down, i, a.height);
            for (int j = across.first; j < across.end; j++) {
                const Taps columns = taps_of(across, j, a.width);
                UNROLLED_FOR (corner, 4) {
                    const int pixel = ((int)image * a.height + rows.pixels[corner / 2]) * a.width;
                    const float weight = rows.weights[corner / 2] * columns.weights[corner % 2];
                    LOAD_VECTOR(values, x + ((pixel + columns.pixels[corner % 2]) * channels + channel));
                    UNROLLED_FOR (c, VECTOR) {
                        const float term = weight * values[c];
                        pooled[c] = !IS_MAXIMUM                        ? pooled[c] + term
                                    : term > pooled[c] || term != term ? term
                                                                       : pooled[c];
                    }
                }
            }
        }
        if (!IS_MAXIMUM)
            UNROLLED_FOR (c, VECTOR) pooled[c] = divide(pooled[c], fmax(total, 1.0f));
        STORE_VECTOR(out + item * VECTOR, pooled);
    }
}
