// A third party's kernels for plugins.py. Images are channels-last, and sizes count vectors of four floats.

kernel void scale_channels(global const float4 *x, long x_start, global const float4 *scale, long scale_start,
                           global float4 *out, long out_start, int image, int channels) {
    const int i = get_global_id(0), sample = get_global_id(1);
    if (i >= image) return;
    const float4 factor = scale[scale_start / 4 + sample * channels + i % channels];
    out[out_start / 4 + sample * image + i] = x[x_start / 4 + sample * image + i] * factor;
}

kernel void hard_swish(global const float4 *x, long x_start, global float4 *out, long out_start, int count) {
    const int i = get_global_id(0);
    if (i >= count) return;
    const float4 a = x[x_start / 4 + i];
    out[out_start / 4 + i] = a * clamp(a + 3, 0.0f, 6.0f) * (1.0f / 6);
}
