// Reading images [batch, rows, columns, channels] at real-valued points, between their four nearest pixels.

// The two pixels of one axis. One outside the image has no weight, unless the coordinate is not finite.
static Taps sample_taps(const GridSample *sample, float coordinate, Int size) {
    float position = (coordinate + 1) / 2 * (size - sample->aligns_corners) - (sample->aligns_corners ? 0 : 0.5f);
    if (sample->clamps) position = position < 0 ? 0 : position > size - 1 ? size - 1 : position;
    float first = floorf(position), fraction = position - first;
    Taps taps;
    for (Int i = 0; i < 2; i++) {
        bool is_inside = first + i >= 0 && first + i < size;
        taps.positions[i] = is_inside ? min_int((Int)first + i, size - 1) : 0;
        taps.weights[i] = !is_inside && !isnan(position) ? 0 : i ? fraction : 1 - fraction;
    }
    return taps;
}

static void sample_point(const GridSample *sample, float *out, const float *image, const float *point) {
    Taps across = sample_taps(sample, point[0], sample->columns), down = sample_taps(sample, point[1], sample->rows);
    Taps corners;
    int count = 0;
    for (int y = 0; y < 2; y++) {
        for (int x = 0; x < 2; x++) {
            corners.positions[count] = (down.positions[y] * sample->columns + across.positions[x]) * sample->channels;
            corners.weights[count] = down.weights[y] * across.weights[x];
            count += corners.weights[count] != 0;
        }
    }
    FOR_VECTORS(channel, active, sample->channels, {
        Vec sum = splat(0);
        for (int i = 0; i < count; i++)
            sum = multiply_add(load_masked(image + corners.positions[i] + channel, active), splat(corners.weights[i]),
                               sum);
        store_masked(out + channel, sum, active);
    });
}

static void grid_sample_task(const void *argument, Int part, Workspace *workspace) {
    const Job *job = argument;
    const GridSample *sample = job->command;
    const float *x = floats_at(job->call, sample->x), *grid = floats_at(job->call, sample->grid);
    Range points = share_of(sample->batch * sample->points, 1, part, job->parts);
    for (Int point = points.begin; point < points.end; point++) {
        const float *image = x + point / sample->points * sample->rows * sample->columns * sample->channels;
        sample_point(sample, floats_at(job->call, sample->out) + point * sample->channels, image, grid + 2 * point);
    }
}

static void run_grid_sample(const Call *call, const void *command) {
    const GridSample *sample = command;
    Int points = sample->batch * sample->points;
    Job job = {call, sample, count_parts(call, points, points * (60.0 + 8 * ceil_div(sample->channels, LANES)))};
    run_tasks(call, grid_sample_task, &job, job.parts);
}
