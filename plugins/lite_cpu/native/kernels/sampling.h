// Reading images at real-valued points. Each result is a weighted sum of a few pixels, a vector of channels at a time.

enum { TILE_POINTS = 64, BLENDED_VECTORS = 4 };

typedef struct {
    Int pixel;
    float weight;
} Tap;

ALWAYS_INLINE void blend_vectors(float *out, const float *image, Int stride, const Tap *taps, Int count, float scale,
                                 const int vectors, LaneMask last, const bool takes_max) {
    Vec sums[BLENDED_VECTORS];
    UNROLLED_FOR (v, vectors) sums[v] = splat(takes_max && count ? -INFINITY : 0);
#pragma GCC unroll 4
    for (Int i = 0; i < count; i++) {
        const Vec weight = splat(taps[i].weight);
        UNROLLED_FOR (v, vectors) {
            const Vec x = load_tile_vector(image + taps[i].pixel * stride, v, vectors, last);
            sums[v] = takes_max ? maximum(sums[v], x * weight) : multiply_add(x, weight, sums[v]);
        }
    }
    UNROLLED_FOR (v, vectors - 1) store(out + v * LANES, sums[v] * scale);
    store_masked(out + (vectors - 1) * LANES, sums[vectors - 1] * scale, last);
}

// out[channel] = scale * the sum, or the greatest, of each tap's weight * image[pixel * stride + channel].
ALWAYS_INLINE void blend_pixels(float *out, const float *image, Int stride, Int channels, const Tap *taps, Int count,
                                float scale, const bool takes_max) {
    Int first = 0;
    for (; first + BLENDED_VECTORS * LANES <= channels; first += BLENDED_VECTORS * LANES)
        blend_vectors(out + first, image + first, stride, taps, count, scale, BLENDED_VECTORS, first_lanes(LANES),
                      takes_max);
    FOR_VECTORS(i, active, channels - first,
                blend_vectors(out + first + i, image + first + i, stride, taps, count, scale, 1, active, takes_max));
}

// The same sums from a planar image. That is quicker than transposing it, if few of its pixels are read.
static void blend_planes(float *out, const float *image, Int area, Int channels, const Tap *taps, Int count,
                         float scale) {
    enum { PLANES = 8 };
    for (Int first = 0; first < channels; first += PLANES) {
        const float *planes[PLANES];
        float sums[PLANES] = {0};
        UNROLLED_FOR (j, PLANES) planes[j] = image + min_int(first + j, channels - 1) * area;
        for (Int i = 0; i < count; i++)
            UNROLLED_FOR (j, PLANES) sums[j] += planes[j][taps[i].pixel] * taps[i].weight;
        UNROLLED_FOR (j, PLANES) out[min_int(first + j, channels - 1)] = sums[j] * scale;
    }
}

ALWAYS_INLINE const float *image_at(const Call *call, const SampledImages *x, Int image) {
    return floats_at(call, x->data) + image * x->rows * x->columns * x->channels;
}

static void blend(float *out, const SampledImages *x, const float *image, Int channels, const Tap *taps, Int count,
                  float scale) {
    if (x->is_planar) {
        blend_planes(out, image, x->rows * x->columns, channels, taps, count, scale);
    } else {
        blend_pixels(out, image, x->channels, channels, taps, count, scale, false);
    }
}

// Results [points, channels] go straight to their place, and planar ones through a tile that is then transposed.
typedef struct {
    float *tile;  // NULL unless they are planar
    Int points, channels, stride;
} PointWriter;

static bool start_writer(PointWriter *writer, const Call *call, Workspace *workspace, Int points, Int channels,
                         bool is_planar) {
    *writer = (PointWriter){NULL, points, channels, channels};
    if (!is_planar) return true;
    if (channels > LANES) writer->stride = round_up(channels, LANES) | LANES;  // so that its rows do not alias
    return (writer->tile = take(call, workspace, TILE_POINTS * writer->stride * FLOAT_BYTES));
}

// `first` is the first point of the tile.
ALWAYS_INLINE float *place_of_point(const PointWriter *writer, float *out, Int first, Int point) {
    return writer->tile ? writer->tile + (point - first) * writer->stride : out + point * writer->stride;
}

static void finish_points(const PointWriter *writer, float *out, Range points) {
    if (writer->tile)
        transpose_words(out + points.begin, writer->points, writer->tile, writer->stride, range_size(points),
                        writer->channels);
}

// The pixels round a point that have any weight, so that a NaN does not spread from the others. Those outside the
// image have none, unless a coordinate is NaN. Returns their number.
static Int bilinear_taps(Tap *taps, float y, float x, Int rows, Int columns) {
    if (!(y > -1 && y < rows && x > -1 && x < columns)) {
        taps[0] = (Tap){0, NAN};
        return isnan(y) || isnan(x);
    }
    const Int top = (Int)y - (y < 0), left = (Int)x - (x < 0);
    const float down = y - top, across = x - left;
    Int count = 0;
    UNROLLED_FOR (i, 2) {
        UNROLLED_FOR (j, 2) {
            const float weight = (i ? down : 1 - down) * (j ? across : 1 - across);
            taps[count] = (Tap){(top + i) * columns + left + j, weight};
            count += ((uint64_t)(top + i) < (uint64_t)rows) & ((uint64_t)(left + j) < (uint64_t)columns) & (weight > 0);
        }
    }
    return count;
}

// The usual case of that, in which all four count. Returns false for any other.
ALWAYS_INLINE bool find_four_taps(Tap *taps, float y, float x, Int rows, Int columns) {
    if (!(y > 0 && y < rows - 1 && x > 0 && x < columns - 1)) return false;
    const Int top = y, left = x, pixel = top * columns + left;
    const float down = y - top, across = x - left;
    taps[0] = (Tap){pixel, (1 - down) * (1 - across)}, taps[1] = (Tap){pixel + 1, (1 - down) * across};
    taps[2] = (Tap){pixel + columns, down * (1 - across)}, taps[3] = (Tap){pixel + columns + 1, down * across};
    return taps[3].weight > 0;
}

NEVER_INLINE void sample_anywhere(float *out, const SampledImages *images, const float *pixels, Int channels, float y,
                                  float x, float scale) {
    Tap taps[4];
    blend(out, images, pixels, channels, taps, bilinear_taps(taps, y, x, images->rows, images->columns), scale);
}

// `pixels` may start at any channel of an image.
ALWAYS_INLINE void sample_at(float *out, const SampledImages *images, const float *pixels, Int channels, float y,
                             float x, float scale) {
    Tap taps[4];
    if (!images->is_planar && find_four_taps(taps, y, x, images->rows, images->columns)) {
        blend_pixels(out, pixels, images->channels, channels, taps, 4, scale, false);
    } else {
        sample_anywhere(out, images, pixels, channels, y, x, scale);
    }
}

// Grids

ALWAYS_INLINE float grid_position(const GridSample *sample, float coordinate, Int size) {
    const float position = (coordinate + 1) / 2 * (size - sample->aligns_corners) - (sample->aligns_corners ? 0 : 0.5f);
    return !sample->clamps ? position : position < 0 ? 0 : position > size - 1 ? size - 1 : position;
}

static void grid_sample_task(const void *argument, Int part, Workspace *workspace) {
    const Job *job = argument;
    const GridSample sample = *(const GridSample *)job->command;
    const SampledImages *x = &sample.x;
    const Int tiles = ceil_div(sample.points, TILE_POINTS);
    PointWriter writer;
    if (!start_writer(&writer, job->call, workspace, sample.points, x->channels, sample.writes_planes)) return;
    const Range units = share_of(x->batch * tiles, 1, part, job->parts);
    for (Int unit = units.begin; unit < units.end && !must_stop(job->call, workspace); unit++) {
        const Int image = unit / tiles;
        const Range points = share_of(sample.points, TILE_POINTS, unit % tiles, tiles);
        const float *pixels = image_at(job->call, x, image);
        const float *grid = floats_at(job->call, sample.grid) + image * sample.points * 2;
        float *out = floats_at(job->call, sample.out) + image * sample.points * x->channels;
        for (Int point = points.begin; point < points.end; point++)
            sample_at(place_of_point(&writer, out, points.begin, point), x, pixels, x->channels,
                      grid_position(&sample, grid[2 * point + 1], x->rows),
                      grid_position(&sample, grid[2 * point], x->columns), 1);
        finish_points(&writer, out, points);
    }
}

ALWAYS_INLINE double cycles_to_blend(Int points, Int taps, Int channels) {
    return points * (40.0 + 2.0 * taps * ceil_div(channels, LANES));
}

static void run_grid_sample(const Call *call, const void *command) {
    const GridSample *sample = command;
    const double cycles = cycles_to_blend(sample->x.batch * sample->points, 4, sample->x.channels);
    Job job = {call, sample, count_parts(call, sample->x.batch * ceil_div(sample->points, TILE_POINTS), cycles)};
    run_tasks(call, grid_sample_task, &job, job.parts);
}

// Regions of interest

// The taps of each bin along one axis of a box: bin i has those from starts[i] to starts[i + 1].
typedef struct {
    Tap *taps;
    Int *starts, most;
    double samples;
} BinTaps;

// Neighbouring samples share pixels, whose weights an average may add up beforehand.
static Int add_tap(Tap *taps, Int first, Int count, Tap tap, bool merges) {
    if (merges && tap.weight == 0) return count;
    for (Int i = max_int(first, count - 2); merges && i < count; i++) {
        if (taps[i].pixel != tap.pixel) continue;
        taps[i].weight += tap.weight;
        return count;
    }
    taps[count] = tap;
    return count + 1;
}

static bool find_bin_taps(BinTaps *axis, const Call *call, Workspace *workspace, const RoiAlign *roi, float low,
                          float high, Int bins, Int size) {
    const float shift = roi->is_aligned ? 0.5f : 0;
    volatile float scaled[] = {low * (float)roi->scale, high * (float)roi->scale};  // rounded, not fused
    const float start = scaled[0] - shift, extent = scaled[1] - shift - start;
    const double pitch = (roi->is_aligned ? extent : fmaxf(extent, 1)) / bins;
    if (!isfinite(start) || !isfinite(extent)) {
        report_fault(call, FAULT_PLUGIN, roi->fault, 0);
        return false;
    }
    // Without a given number, samples lie over half a pixel apart. So of a huge box only a few fall in the image.
    const double samples = roi->samples ? roi->samples : fmax(ceil(pitch), 0);
    const Int visited = roi->samples ? roi->samples : (Int)fmin(samples, 2 * size + 8);
    *axis = (BinTaps){take(call, workspace, bins * (2 * visited + 1) * sizeof(Tap)),
                      take(call, workspace, (bins + 1) * sizeof(Int)), 0, samples};
    if (!axis->taps || !axis->starts) return false;
    Int count = axis->starts[0] = 0;
    for (Int bin = 0; bin < bins; bin++) {
        const Int first = count;
        const double skipped =
            visited == samples ? 0
                               : fmin(fmax(floor(((-1.0 - start) / pitch - bin) * samples) - 1, 0), samples - visited);
        bool has_outliers = visited < samples;
        for (Int i = 0; i < visited; i++) {
            const double point = start + pitch * bin + (skipped + i + 0.5) * pitch / samples;
            if (point < -1 || point > size) {
                has_outliers = true;
                continue;
            }
            const double inside = fmin(fmax(point, 0), size - 1), fraction = inside - (Int)inside;
            count = add_tap(axis->taps, first, count, (Tap){inside, 1 - fraction}, !roi->takes_max);
            count = add_tap(axis->taps, first, count, (Tap){min_int(inside + 1, size - 1), fraction}, !roi->takes_max);
        }
        if (has_outliers && roi->takes_max) axis->taps[count++] = (Tap){0, 0};
        axis->starts[bin + 1] = count;
        axis->most = max_int(axis->most, count - first);
    }
    return true;
}

static bool pool_region(const Call *call, Workspace *workspace, const RoiAlign *roi, const PointWriter *writer,
                        Int box) {
    const SampledImages *x = &roi->x;
    const float *corners = floats_at(call, roi->boxes) + 4 * box;
    const Int image = index_at(pointer_at(call, roi->images), roi->index_bytes, box);
    if (image < 0 || image >= x->batch) {
        report_fault(call, FAULT_PLUGIN, roi->fault, 0);
        return false;
    }
    BinTaps down, across;
    if (!find_bin_taps(&down, call, workspace, roi, corners[1], corners[3], roi->height, x->rows) ||
        !find_bin_taps(&across, call, workspace, roi, corners[0], corners[2], roi->width, x->columns))
        return false;
    Tap *taps = take(call, workspace, down.most * across.most * sizeof(Tap));
    if (!taps) return false;
    const float *pixels = image_at(call, x, image), scale = 1 / fmax(down.samples * across.samples, 1);
    float *out = floats_at(call, roi->out) + box * writer->points * x->channels;
    for (Int first = 0; first < writer->points; first += TILE_POINTS) {
        if (must_stop(call, workspace)) return false;
        const Range bins = {first, min_int(writer->points, first + TILE_POINTS)};
        for (Int bin = bins.begin; bin < bins.end; bin++) {
            const Int *rows = down.starts + bin / roi->width, *columns = across.starts + bin % roi->width;
            Int count = 0;
            for (const Tap *row = down.taps + rows[0]; row < down.taps + rows[1]; row++)
                for (const Tap *column = across.taps + columns[0]; column < across.taps + columns[1]; column++)
                    taps[count++] = (Tap){row->pixel * x->columns + column->pixel, row->weight * column->weight};
            float *target = place_of_point(writer, out, first, bin);
            if (roi->takes_max) {
                blend_pixels(target, pixels, x->channels, x->channels, taps, count, 1, true);
            } else {
                blend(target, x, pixels, x->channels, taps, count, scale);
            }
        }
        finish_points(writer, out, bins);
    }
    return true;
}

static void roi_align_task(const void *argument, Int part, Workspace *workspace) {
    const Job *job = argument;
    const RoiAlign *roi = job->command;
    PointWriter writer;
    if (!start_writer(&writer, job->call, workspace, roi->height * roi->width, roi->x.channels, roi->writes_planes))
        return;
    const Range boxes = share_of(roi->count, 1, part, job->parts);
    const Int mark = workspace_mark(workspace);
    for (Int box = boxes.begin; box < boxes.end && pool_region(job->call, workspace, roi, &writer, box); box++)
        workspace_release(workspace, mark);
}

static void run_roi_align(const Call *call, const void *command) {
    const RoiAlign *roi = command;
    const double cycles = cycles_to_blend(roi->count * roi->height * roi->width, 12, roi->x.channels);
    Job job = {call, roi, count_parts(call, roi->count, cycles)};
    run_tasks(call, roi_align_task, &job, job.parts);
}

// Deformable convolutions

// The patch [groups, taps, channels of a group] of one pixel of the result.
static void sample_patch(const DeformedPatches *patches, float *out, const float *image, const float *offsets,
                         const float *mask, Int out_row, Int out_column) {
    const Window rows = patches->rows, columns = patches->columns;
    const Int channels = patches->channels, area = rows.kernel * columns.kernel;
    const SampledImages images = {.rows = rows.size, .columns = columns.size, .channels = channels};
    const Int group_width = channels / patches->groups, offset_width = channels / patches->offset_groups;
    const Int top = out_row * rows.stride - rows.pad_before, left = out_column * columns.stride - columns.pad_before;
    // Each step takes the channels that share both their group and their offsets.
    for (Int first = 0, in_group = 0, in_offsets = 0; first < channels;) {
        const Int width = min_int(group_width - in_group, offset_width - in_offsets);
        for (Int i = 0, tap = 0; i < rows.kernel; i++) {
            for (Int j = 0; j < columns.kernel; j++, tap++) {
                const float y = (top + i * rows.dilation) + offsets[2 * tap];
                const float x = (left + j * columns.dilation) + offsets[2 * tap + 1];
                sample_at(out + tap * group_width + in_group, &images, image + first, width, y, x,
                          mask ? mask[tap] : 1);
            }
        }
        first += width, in_group += width, in_offsets += width;
        if (in_group == group_width) in_group = 0, out += area * group_width;
        if (in_offsets == offset_width) in_offsets = 0, offsets += 2 * area, mask = mask ? mask + area : NULL;
    }
}

static void deformed_patches_task(const void *argument, Int part, Workspace *workspace) {
    const Job *job = argument;
    const Call *call = job->call;
    const DeformedPatches *patches = job->command;
    const Int width = patches->columns.out_size, places = patches->rows.out_size * width;
    const Int taps = patches->rows.kernel * patches->columns.kernel, points = patches->offset_groups * taps;
    const Int image_floats = patches->rows.size * patches->columns.size * patches->channels;
    const float *mask = floats_at(call, patches->mask);
    const Range pixels = share_of(patches->batch * places, 1, part, job->parts);
    for (Int pixel = pixels.begin; pixel < pixels.end && !must_stop(call, workspace); pixel++)
        sample_patch(patches, floats_at(call, patches->out) + pixel * taps * patches->channels,
                     floats_at(call, patches->x) + pixel / places * image_floats,
                     floats_at(call, patches->offsets) + pixel * points * 2, mask ? mask + pixel * points : NULL,
                     pixel % places / width, pixel % width);
}

static void run_deformed_patches(const Call *call, const void *command) {
    const DeformedPatches *patches = command;
    const Int pixels = patches->batch * patches->rows.out_size * patches->columns.out_size;
    const Int points = pixels * patches->rows.kernel * patches->columns.kernel * patches->offset_groups;
    Job job = {call, patches,
               count_parts(call, pixels, cycles_to_blend(points, 4, patches->channels / patches->offset_groups))};
    run_tasks(call, deformed_patches_task, &job, job.parts);
}
