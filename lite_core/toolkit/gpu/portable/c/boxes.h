// Boxes and their overlaps. `ranking[job, candidates]` has the positions of a job's candidates, best first, and then
// negative numbers.
typedef struct __attribute__((aligned(16))) {
    float left, top, right, bottom;
} Box;

// Each `sharing` jobs have the same boxes.
#define BOXES_OF(job) ((BUFFER(const Box))boxes + (job) / a.sharing * a.n)

static inline float area_of(Arguments a, Box box) {
    return multiply(box.right - box.left + a.offset, box.bottom - box.top + a.offset);
}

// It is never negative or NaN, so overlaps are ordered as their bits are.
static inline float overlap_of(Arguments a, Box one, Box other) {
    const Box both = {fmax(one.left, other.left), fmax(one.top, other.top), fmin(one.right, other.right),
                      fmin(one.bottom, other.bottom)};
    if (!(both.left <= both.right && both.top <= both.bottom)) return 0;
    const float area = area_of(a, one), other_area = area_of(a, other), in_both = area_of(a, both);
    if (a.lines_collide && area == 0 && other_area == 0) return INFINITY;
    const float overlap = divide(in_both, area + other_area - in_both);
    return overlap > 0 ? overlap : 0;
}
