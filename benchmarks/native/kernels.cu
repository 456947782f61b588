// A third party's kernels for plugins.py. Images are channels-last, and sizes count vectors of four floats.

extern "C" __global__ void scale_channels(const float4 *x, const float4 *scale, float4 *out, int image, int channels) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= image) return;
    const float4 a = x[blockIdx.y * image + i], b = scale[blockIdx.y * channels + i % channels];
    out[blockIdx.y * image + i] = make_float4(a.x * b.x, a.y * b.y, a.z * b.z, a.w * b.w);
}

__device__ float one(float x) { return x * fminf(fmaxf(x + 3, 0), 6) * (1.0f / 6); }

extern "C" __global__ void hard_swish(const float4 *x, float4 *out, int count) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= count) return;
    const float4 a = x[i];
    out[i] = make_float4(one(a.x), one(a.y), one(a.z), one(a.w));
}
