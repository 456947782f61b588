// Work on the lines along the middle axis of x[outer, length, inner]. ALONG threads share a line.
constexpr int LINES = THREADS / ALONG;
constexpr int PEER_STEP = IS_CONTIGUOUS ? 1 : LINES;  // from one thread of a line to the next

struct Line {
    int index, member;
    int start, stride, length;  // a thread without a line has length 0, but still joins in `merge_line`

    DEVICE Line(const Args &a, int tile) {
        index = tile * LINES + (IS_CONTIGUOUS ? threadIdx.x / ALONG : threadIdx.x % LINES);
        member = threadIdx.x / PEER_STEP % ALONG;
        int outer = index < a.lines ? index : 0;
        const int lane = IS_CONTIGUOUS ? 0 : a.inner.peel(outer);
        stride = IS_CONTIGUOUS ? 1 : a.inner.value;
        start = outer * a.length * stride + lane;
        length = index < a.lines ? a.length : 0;
    }
    DEVICE int at(int position) const { return start + position * stride; }
};

// Gives every thread of a line the merger of all their values. It needs THREADS values of shared memory.
template <class T, class Merge>
DEVICE T merge_line(T value, Merge merge) {
    constexpr int REACH = PEER_STEP * ALONG;
    UNROLLED for (int gap = PEER_STEP; gap < least(REACH, 32); gap *= 2) {
        value = merge(value, from_lane(value, threadIdx.x % 32 ^ gap));
    }
    if constexpr (ALONG > 1 && REACH > 32) {
        T *values = (T *)shared_memory();
        const int first = IS_CONTIGUOUS ? threadIdx.x / ALONG * ALONG : threadIdx.x % LINES;
        values[threadIdx.x] = value;
        __syncthreads();
        value = values[first];
        UNROLLED for (int gap = most(PEER_STEP, 32); gap < REACH; gap += most(PEER_STEP, 32)) {
            value = merge(value, values[first + gap]);
        }
        __syncthreads();
    }
    return value;
}

DEVICE float line_sum(float value) {
    return merge_line(value, [](float x, float y) { return x + y; });
}
