#define THREADS 64

// Each tensor is a buffer, and the element of that buffer at which it starts.
kernel void softmax(global const float *x, long x_start, global float *out, long out_start, long length) {
    local float maxima[THREADS], sums[THREADS];
    const int id = get_local_id(0);
    x += x_start + get_group_id(0) * length;
    out += out_start + get_group_id(0) * length;

    float largest = x[0];
    for (long i = id; i < length; i += THREADS) largest = fmax(largest, x[i]);
    maxima[id] = largest;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int i = 0; i < THREADS; i++) largest = fmax(largest, maxima[i]);

    float part = 0, sum = 0;
    for (long i = id; i < length; i += THREADS) part += exp(x[i] - largest);
    sums[id] = part;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int i = 0; i < THREADS; i++) sum += sums[i];

    for (long i = id; i < length; i += THREADS) out[i] = exp(x[i] - largest) / sum;
}
