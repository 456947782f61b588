constexpr int THREADS = 64;

extern "C" __global__ void softmax(const float *x, float *out, long long length) {
    __shared__ float maxima[THREADS], sums[THREADS];
    x += blockIdx.x * length;
    out += blockIdx.x * length;

    float largest = x[0];
    for (long long i = threadIdx.x; i < length; i += THREADS) largest = fmaxf(largest, x[i]);
    maxima[threadIdx.x] = largest;
    __syncthreads();
    for (int i = 0; i < THREADS; i++) largest = fmaxf(largest, maxima[i]);

    float part = 0, sum = 0;
    for (long long i = threadIdx.x; i < length; i += THREADS) part += expf(x[i] - largest);
    sums[threadIdx.x] = part;
    __syncthreads();
    for (int i = 0; i < THREADS; i++) sum += sums[i];

    for (long long i = threadIdx.x; i < length; i += THREADS) out[i] = expf(x[i] - largest) / sum;
}
