// Resampling, one axis after the other. Interpolating between rows fills every vector, whatever the channels. So where
// those would not and the image gets taller, it comes last, and otherwise first.

enum { MAX_TAPS = 4 };

typedef struct {
    Int positions[MAX_TAPS];
    float weights[MAX_TAPS];
    Int count;
} Taps;

static double tap_weight(const Resize *resize, double distance) {
    double a = resize->cubic_coefficient;
    if (resize->taps < 4) return resize->taps == 1 ? 1 : 1 - distance;
    if (distance <= 1) return ((a + 2) * distance - (a + 3)) * distance * distance + 1;
    return a * (((distance - 5) * distance + 8) * distance - 4);
}

static Taps find_taps(const Resize *resize, const ResizeAxis *axis, Int shift, Int output) {
    __int128 numerator = (__int128)output * axis->step + axis->start;
    __int128 whole = numerator / axis->denominator - (numerator % axis->denominator < 0);
    double fraction = (double)(Int)(numerator - whole * axis->denominator) / axis->denominator;
    if (resize->rounds_ratio) {
        volatile float product = (float)axis->step / (float)axis->denominator * (float)output;  // rounded, not fused
        whole = (__int128)floorf(product + (float)axis->start / (float)axis->denominator);
    } else if (resize->rounds_position) {
        volatile float product = (float)axis->step * (float)output;
        float position = (product + (float)axis->start) / (float)axis->denominator;
        whole = ((Int)(position * 0x1p24f) + shift) >> 24;
    }
    // A tap of weight 0 is left out, or a NaN under it would spread.
    Taps taps = {0};
    for (Int i = 0; i < resize->taps; i++) {
        Int distance = resize->taps == 4 ? i - 1 : i;
        __int128 position = whole + distance;
        taps.positions[taps.count] = position < 0 ? 0 : position >= axis->size ? axis->size - 1 : position;
        taps.weights[taps.count] = fraction == 0 ? distance == 0 : tap_weight(resize, fabs(fraction - distance));
        taps.count += taps.weights[taps.count] != 0;
    }
    return taps;
}

ALWAYS_INLINE Vec interpolate_vector(const float *x, const Taps *taps, const int count, Int stride, LaneMask active) {
    Vec sum = load_masked(x + taps->positions[0] * stride, active) * taps->weights[0];
    UNROLLED_FOR (i, count - 1)
        sum = multiply_add(load_masked(x + taps->positions[i + 1] * stride, active), splat(taps->weights[i + 1]), sum);
    return sum;
}

// out = the weighted sum of runs of `length` floats, which lie at the taps' positions in `x`.
ALWAYS_INLINE void interpolate_taps(float *out, const float *x, const Taps *taps, const int count, Int length) {
    if (length == 1) {
        float sum = x[taps->positions[0]] * taps->weights[0];
        UNROLLED_FOR (i, count - 1) sum += x[taps->positions[i + 1]] * taps->weights[i + 1];
        *out = sum;
        return;
    }
    FOR_VECTORS(i, active, length,
                store_masked(out + i, interpolate_vector(x + i, taps, count, length, active), active));
}

// Each count of taps has an unrolled loop of its own.
ALWAYS_INLINE void interpolate(float *out, const float *x, const Taps *taps, const int most, Int length) {
    if (most > 3 && taps->count == 4) {
        interpolate_taps(out, x, taps, 4, length);
    } else if (most > 2 && taps->count == 3) {
        interpolate_taps(out, x, taps, 3, length);
    } else if (most > 1 && taps->count == 2) {
        interpolate_taps(out, x, taps, 2, length);
    } else {
        interpolate_taps(out, x, taps, 1, length);
    }
}

typedef struct {
    Job job;
    const Taps *rows, *columns;
} ResizeJob;

ALWAYS_INLINE void resize_rows(const ResizeJob *job, Range rows, float *interpolated, const int taps) {
    const Resize *resize = job->job.command;
    const Int channels = resize->channels, row_floats = resize->columns.size * channels,
              width = resize->columns.out_size;
    for (Int row = rows.begin; row < rows.end; row++) {
        const float *image =
            floats_at(job->job.call, resize->x) + row / resize->rows.out_size * resize->rows.size * row_floats;
        const Taps *down = &job->rows[row % resize->rows.out_size];
        const float *line = taps == 1 ? image + down->positions[0] * row_floats : interpolated;
        if (taps > 1) interpolate(interpolated, image, down, taps, row_floats);
        float *out = floats_at(job->job.call, resize->out) + row * width * channels;
        for (Int x = 0; x < width; x++) interpolate(out + x * channels, line, &job->columns[x], taps, channels);
    }
}

// `widened` holds the last few input rows that were interpolated along their length, each at its position modulo
// `taps`.
ALWAYS_INLINE void enlarge_rows(const ResizeJob *job, Range rows, float *widened, const int taps) {
    const Resize *resize = job->job.command;
    const Int channels = resize->channels, width = resize->columns.out_size, out_floats = width * channels;
    Int held[MAX_TAPS] = {-1, -1, -1, -1};
    for (Int row = rows.begin; row < rows.end; row++) {
        Taps down = job->rows[row % resize->rows.out_size];
        for (Int i = 0; i < down.count; i++) {
            const Int input = row / resize->rows.out_size * resize->rows.size + down.positions[i], slot = input % taps;
            const float *line = floats_at(job->job.call, resize->x) + input * resize->columns.size * channels;
            for (Int x = 0; held[slot] != input && x < width; x++)
                interpolate(widened + slot * out_floats + x * channels, line, &job->columns[x], taps, channels);
            held[slot] = input, down.positions[i] = slot;
        }
        interpolate(floats_at(job->job.call, resize->out) + row * out_floats, widened, &down, taps, out_floats);
    }
}

static void resize_task(const void *argument, Int part, Workspace *workspace) {
    const ResizeJob *job = argument;
    const Resize *resize = job->job.command;
    // Whole vectors of channels are cheap to interpolate along a row too.
    const bool enlarges = resize->taps > 1 && resize->rows.out_size > resize->rows.size && resize->channels % LANES;
    const Int pixels = enlarges ? resize->taps * resize->columns.out_size : resize->columns.size;
    float *interpolated = take(job->job.call, workspace, pixels * resize->channels * FLOAT_BYTES);
    if (!interpolated) return;
    Range rows = share_of(resize->batch * resize->rows.out_size, 1, part, job->job.parts);
    if (enlarges) {
        resize->taps == 2 ? enlarge_rows(job, rows, interpolated, 2) : enlarge_rows(job, rows, interpolated, 4);
        return;
    }
    switch (resize->taps) {
        case 1: resize_rows(job, rows, interpolated, 1); break;
        case 2: resize_rows(job, rows, interpolated, 2); break;
        default: resize_rows(job, rows, interpolated, 4);
    }
}

static void run_resize(const Call *call, const void *command) {
    const Resize *resize = command;
    Int height = resize->rows.out_size, width = resize->columns.out_size, rows = resize->batch * height;
    Taps *taps = take(call, call->workspace, (height + width) * sizeof(Taps));
    if (!taps) return;
    for (Int y = 0; y < height; y++) taps[y] = find_taps(resize, &resize->rows, resize->row_shift, y);
    for (Int x = 0; x < width; x++) taps[height + x] = find_taps(resize, &resize->columns, resize->column_shift, x);
    double cycles = (double)rows * width * ceil_div(resize->channels, LANES) * (3 + resize->taps);
    ResizeJob job = {{call, resize, count_parts(call, rows, cycles)}, taps, taps + height};
    run_tasks(call, resize_task, &job, job.job.parts);
}
