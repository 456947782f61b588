// Gathering the pixels that a convolution reads, and scattering the sums that it has made out of order.

// Copy `count` pixels, `spacing` apart, each with the slices under it as further channels. `source` is in slice 0.
static void stack_pixels(const Stage *stage, const Slices *slices, float *target, const float *source, Int count,
                         Int spacing) {
    const Int run = tap_channels(stage), step = spacing * stage->pixel_channels;
    for (Int channel = 0; channel < stage->pixel_channels; channel += run) {
        for (Int tap = 0; tap < stage->slices.kernel; tap++, target += run) {
            if (tap < slices->taps.begin || tap >= slices->taps.end) {
                for (Int i = 0; i < count; i++) fill_floats(target + i * stage->channels, 0, run);
                continue;
            }
            const float *from = source + slice_offset(slices, tap) + channel;
            for (Int i = 0; i < count; i++) copy_floats(target + i * stage->channels, from + i * step, run);
        }
    }
}

ALWAYS_INLINE void store_sum_vectors(const Epilogue *epilogue, const float *sums, float *out, Int element, Int channel,
                                     const int vectors, LaneMask last) {
    Vec tile[MAX_PANEL_VECTORS];
    start_tile(tile, 1, vectors, last, epilogue->bias, channel);
    add_to_tile(tile, 1, vectors, last, 1, sums + channel, 0);
    finish_tile(tile, 1, vectors, last, 1, epilogue, channel, out, element + channel, 0);
}

// Apply the epilogue to some channels of one pixel's sums, and store them in the pixel that starts at out[element].
ALWAYS_INLINE void store_sums(const Epilogue *epilogue, const float *sums, float *out, Int element, Range channels) {
    Int channel = channels.begin;
    for (; channel + 2 * LANES <= channels.end; channel += 2 * LANES)
        store_sum_vectors(epilogue, sums, out, element, channel, 2, first_lanes(LANES));
    for (; channel < channels.end; channel += LANES)
        store_sum_vectors(epilogue, sums, out, element, channel, 1,
                          first_lanes(min_int(LANES, channels.end - channel)));
}
