// The scale and the zero point of dynamic quantisation.

static void extremes_task(const void *argument, Int part, Workspace *workspace) {
    const Job *job = argument;
    const QuantisationRange *range = job->command;
    const Range share = share_of(range->count, LANES, part, job->parts);
    note_extremes(job->call, range->extremes, floats_at(job->call, range->x) + share.begin, 1, range_size(share), 0);
}

static void run_quantisation_range(const Call *call, const void *command) {
    const QuantisationRange *range = command;
    Job job = {call, range, count_parts(call, ceil_div(range->count, LANES), 3.0 * range->count / LANES)};
    run_tasks(call, extremes_task, &job, job.parts);
    const float *extremes = floats_at(call, range->extremes), span = extremes[0] + extremes[1];
    const float scale = span == 0 ? 1 : span / UINT8_MAX;
    *floats_at(call, range->out.scale) = scale;
    *(uint8_t *)pointer_at(call, range->out.zero_point) = fminf(fmaxf(rintf(extremes[1] / scale), 0), UINT8_MAX);
}
