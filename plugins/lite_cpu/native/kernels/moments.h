// The statistics of a group norm, on a channels-last image. Each part of the pixels gets its own mean and sum of
// squared deviations while it is in cache. The parts do not depend on the threads, so neither does the result.

enum { PART_PIXELS = 128, MOMENT_VECTORS = 4 };

typedef struct {
    Job job;
    Int parts;               // of one sample
    float *means, *squares;  // [batch, parts, channels]
} MomentsJob;

// The mean is taken from the first pixel, so that it is exact for a constant channel.
ALWAYS_INLINE void column_moments(const float *x, Int pixels, Int stride, float *means, float *squares, LaneMask active,
                                  const int vectors) {
    Vec centres[MOMENT_VECTORS], sums[MOMENT_VECTORS];
    UNROLLED_FOR (v, vectors) centres[v] = load_masked(x + v * LANES, active), sums[v] = splat(0);
    for (Int i = 0; i < pixels; i++)
        UNROLLED_FOR (v, vectors) sums[v] += load_tile_vector(x + i * stride, v, vectors, active) - centres[v];
    UNROLLED_FOR (v, vectors) centres[v] += sums[v] / (float)pixels, sums[v] = splat(0);
    for (Int i = 0; i < pixels; i++) {
        UNROLLED_FOR (v, vectors) {
            const Vec deviation = load_tile_vector(x + i * stride, v, vectors, active) - centres[v];
            sums[v] = multiply_add(deviation, deviation, sums[v]);
        }
    }
    UNROLLED_FOR (v, vectors) {
        store_masked(means + v * LANES, centres[v], active);
        store_masked(squares + v * LANES, sums[v], active);
    }
}

static void part_moments_task(const void *argument, Int index, Workspace *workspace) {
    const MomentsJob *job = argument;
    const GroupMoments *moments = job->job.command;
    const Int channels = moments->channels, wide = MOMENT_VECTORS * LANES;
    const Range own = share_of(moments->batch * job->parts, 1, index, job->job.parts);
    for (Int part = own.begin; part < own.end; part++) {
        const Int first = part % job->parts * PART_PIXELS, pixels = min_int(PART_PIXELS, moments->pixels - first);
        const float *x =
            floats_at(job->job.call, moments->x) + (part / job->parts * moments->pixels + first) * channels;
        float *means = job->means + part * channels, *squares = job->squares + part * channels;
        Int c = 0;
        for (; c + wide <= channels; c += wide)
            column_moments(x + c, pixels, channels, means + c, squares + c, first_lanes(LANES), MOMENT_VECTORS);
        for (; c < channels; c += LANES) {
            const LaneMask active = first_lanes(min_int(LANES, channels - c));
            column_moments(x + c, pixels, channels, means + c, squares + c, active, 1);
        }
    }
}

static void merge_group(const MomentsJob *job, Int sample, Range channels) {
    const GroupMoments *moments = job->job.command;
    const Int start = sample * job->parts * moments->channels;
    const double centre = job->parts ? job->means[start + channels.begin] : 0;
    double sum = 0, squares = 0;
    for (Int part = 0, row = start; part < job->parts; part++, row += moments->channels) {
        const double pixels = min_int(PART_PIXELS, moments->pixels - part * PART_PIXELS);
        for (Int c = channels.begin; c < channels.end; c++) {
            const double gap = job->means[row + c] - centre;
            sum += pixels * gap;
            squares += job->squares[row + c] + pixels * gap * gap;
        }
    }
    const double count = (double)moments->pixels * range_size(channels), shift = sum / count;
    const double variance = squares / count - shift * shift;
    const Int at = sample * moments->channels + channels.begin;
    fill_floats(floats_at(job->job.call, moments->mean) + at, centre + shift, range_size(channels));
    fill_floats(floats_at(job->job.call, moments->factor) + at,
                1 / sqrt((variance < 0 ? 0 : variance) + moments->epsilon), range_size(channels));
}

static void merge_moments_task(const void *argument, Int index, Workspace *workspace) {
    const MomentsJob *job = argument;
    const GroupMoments *moments = job->job.command;
    const Range own = share_of(moments->batch * moments->groups, 1, index, job->job.parts);
    for (Int i = own.begin; i < own.end; i++)
        merge_group(job, i / moments->groups, share_of(moments->channels, 1, i % moments->groups, moments->groups));
}

static void run_group_moments(const Call *call, const void *command) {
    const GroupMoments *moments = command;
    MomentsJob job = {{call, moments}, ceil_div(moments->pixels, PART_PIXELS)};
    const Int parts = moments->batch * job.parts, entries = parts * moments->channels;
    job.means = take(call, call->workspace, entries * FLOAT_BYTES);
    job.squares = take(call, call->workspace, entries * FLOAT_BYTES);
    if (!job.means || !job.squares) return;
    job.job.parts = count_parts(call, parts, 4.0 * entries * PART_PIXELS / LANES);
    run_tasks(call, part_moments_task, &job, job.job.parts);
    job.job.parts = count_parts(call, moments->batch * moments->groups, 4.0 * entries);
    run_tasks(call, merge_moments_task, &job, job.job.parts);
}
