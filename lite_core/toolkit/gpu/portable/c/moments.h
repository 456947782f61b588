// The count, the mean and the sum of squared deviations of some numbers. Merging them, by Chan's formula, loses no
// digits to a large mean.
typedef struct {
    float count, mean, squares;
} Moments;

static inline Moments merged(Moments a, Moments b) {
    if (a.count == 0 || b.count == 0) return a.count == 0 ? b : a;
    const float count = a.count + b.count, share = b.count / count, gap = b.mean - a.mean;
    const Moments both = {count, a.mean + gap * share, a.squares + b.squares + gap * gap * (a.count * share)};
    return both;
}

// Leaves in `own` of the first `width` threads the moments of every `width`-th thread.
#define MERGE_IN_GROUP(own, width, staged)                               \
    for (int reach = GROUP_SIZE / 2; reach >= (width); reach /= 2) {     \
        if (MEMBER >= reach && MEMBER < 2 * reach) staged[MEMBER] = own; \
        BARRIER;                                                         \
        if (MEMBER < reach) own = merged(own, staged[MEMBER + reach]);   \
    }                                                                    \
    BARRIER
