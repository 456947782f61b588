// For kernels that work along the middle axis of x[outer, length, inner]. A line is the `length` elements at one outer
// and inner position, and LINE_THREADS threads share it.
constexpr int BLOCK_LINES = THREADS / LINE_THREADS;
constexpr int PEER_STEP = IS_CONTIGUOUS ? 1 : BLOCK_LINES;  // from one thread of a line to the next

struct Line {
    int index, member;
    int start, stride, length;  // a thread without a line has length 0, but still takes part in `reduce_line`

    DEVICE Line(const Args &a, int tile) {
        index = tile * BLOCK_LINES + (IS_CONTIGUOUS ? threadIdx.x / LINE_THREADS : threadIdx.x % BLOCK_LINES);
        member = threadIdx.x / PEER_STEP % LINE_THREADS;
        int outer = index < a.lines ? index : 0;
        const int column = IS_CONTIGUOUS ? 0 : a.inner.divmod(outer);
        stride = IS_CONTIGUOUS ? 1 : a.inner.value;
        start = outer * a.length * stride + column;
        length = index < a.lines ? a.length : 0;
    }
    // For a launch in which each of `a.parts` parts of a long line counts as a line. Returns where this one starts.
    template <class WithParts>
    DEVICE int narrow_to_part(const WithParts &a) {
        if (index >= a.lines) return 0;
        int outer = index;
        const int column = a.inner.divmod(outer), first = a.parts.divmod(outer) * a.length;
        length = maximum(minimum(a.length, a.whole_length - first), 0);
        start = (outer * a.whole_length + first) * stride + column;
        return first;
    }
    DEVICE int at(int position) const { return start + position * stride; }
};

// Reduces the values of a line's threads with `merge`, and returns the result to all of them. It needs shared memory
// for THREADS values.
template <class T, class Merge>
DEVICE T reduce_line(T value, Merge merge) {
    constexpr int REACH = PEER_STEP * LINE_THREADS;
    UNROLLED for (int gap = PEER_STEP; gap < minimum(REACH, 32); gap *= 2) {
        value = merge(value, from_lane(value, threadIdx.x % 32 ^ gap));
    }
    if constexpr (LINE_THREADS > 1 && REACH > 32) {
        T *values = (T *)shared_memory();
        const int first = IS_CONTIGUOUS ? threadIdx.x / LINE_THREADS * LINE_THREADS : threadIdx.x % BLOCK_LINES;
        values[threadIdx.x] = value;
        __syncthreads();
        value = values[first];
        UNROLLED for (int gap = maximum(PEER_STEP, 32); gap < REACH; gap += maximum(PEER_STEP, 32)) {
            value = merge(value, values[first + gap]);
        }
        __syncthreads();
    }
    return value;
}

DEVICE float line_sum(float value) {
    return reduce_line(value, [](float x, float y) { return x + y; });
}
