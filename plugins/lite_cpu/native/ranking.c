// One pass lists the elements that beat a bound. Whenever the list fills, it is cut to the best k, which tightens the
// bound. Cutting and the final sort work on the keys' digits, so the time is linear for any order of the input.
#include "ranking.h"

#include "scalar.h"
#include "walk.h"

enum {
    CHUNK = 16,
    MOST_INSERTED = 32,  // up to this k, the list is kept sorted by insertion
    LEAST_SLACK = 256,
    DIGIT_BITS = 8,
    WIDE_DIGIT_BITS = 11,
    ELEMENTS_BETWEEN_POLLS = 1 << 16,
    INFINITY_BITS = 0x7f800000,
};

ALWAYS_INLINE Int order_of_real(Int bits, Int magnitude_mask, Int infinity, Int nan_order) {
    const Int magnitude = bits & magnitude_mask, sign = bits >> 63;
    return magnitude > infinity ? nan_order : (magnitude ^ sign) - sign;
}

ALWAYS_INLINE Int order_of_float(int32_t bits, Int nan_order) {
    return order_of_real(bits, INT32_MAX, INFINITY_BITS, nan_order);
}

static Ranking ranking_of(Int type, Int count, Int stride, bool largest) {
    return (Ranking){type, count, stride, -(Int)largest, type == TYPE_FLOAT64 ? INT64_MAX : INT32_MAX, INT64_MAX};
}

Ranking ranking_of_scores(Int count, float least) {
    int32_t bits;
    memcpy(&bits, &least, sizeof bits);
    return (Ranking){TYPE_FLOAT32, count, 1, -1, -INFINITY_BITS - 1, ~order_of_float(bits, INT32_MAX)};
}

#define APPEND(name, Stored, order)                             \
    case name:                                                  \
        for (Int i = elements.begin; i < elements.end; i++) {   \
            const Stored x = ((const Stored *)row)[i * stride]; \
            const Int key = (order) ^ flip;                     \
            *end = (Ranked){key, i};                            \
            end += key <= worst;                                \
        }                                                       \
        break;

// Append the elements whose keys are at most `worst` to a list, and return its new end.
ALWAYS_INLINE Ranked *append_passing(Ranked *end, const Ranking *ranking, const void *row, Range elements, Int worst) {
    const Int stride = ranking->stride, flip = ranking->flip, nan_order = ranking->nan_order;
    // clang-format off
    switch (ranking->type) {
        APPEND(TYPE_FLOAT16, int16_t, order_of_real(x, INT16_MAX, 0x7c00, nan_order))
        APPEND(TYPE_FLOAT32, int32_t, order_of_float(x, nan_order))
        APPEND(TYPE_FLOAT64, int64_t, order_of_real(x, INT64_MAX, 0x7ffLL << 52, nan_order))
        APPEND(TYPE_BOOL, uint8_t, x != 0)
        APPEND(TYPE_INT8, int8_t, x) APPEND(TYPE_INT16, int16_t, x) APPEND(TYPE_INT32, int32_t, x)
        APPEND(TYPE_UINT8, uint8_t, x) APPEND(TYPE_UINT16, uint16_t, x) APPEND(TYPE_UINT32, uint32_t, x)
        APPEND(TYPE_INT64, int64_t, x) APPEND(TYPE_UINT64, int64_t, x ^ INT64_MIN)
    }
    // clang-format on
    return end;
}

// These skip the whole chunks of a contiguous row in which every value is worse than the one of key `worst`.
#define DEFINE_SKIP(name, Real, Whole, infinity)                                                      \
    static Int name(const Real *row, Int first, Int count, Int worst, Int flip) {                     \
        typedef Real Reals __attribute__((vector_size(16), aligned(sizeof(Real))));                   \
        typedef Int Mask __attribute__((vector_size(16)));                                            \
        const Int order = worst ^ flip, lanes = sizeof(Reals) / sizeof(Real);                         \
        if (order > infinity || order < -infinity) return first;                                      \
        const Whole magnitude = llabs(order);                                                         \
        Real bound;                                                                                   \
        memcpy(&bound, &magnitude, sizeof bound);                                                     \
        const Mask sign = flip ? (Mask){0} : (Mask)(-(Reals){0});                                     \
        if ((order < 0) == (flip != 0)) bound = -bound;                                               \
        for (; first + CHUNK <= count; first += CHUNK) {                                              \
            Mask are_worse = {-1, -1};                                                                \
            UNROLLED_FOR (i, CHUNK / lanes)                                                           \
                are_worse &= (Mask)((Reals)((Mask)((const Reals *)(row + first))[i] ^ sign) < bound); \
            if (~(are_worse[0] & are_worse[1])) break;                                                \
        }                                                                                             \
        return first;                                                                                 \
    }
DEFINE_SKIP(skip_floats, float, int32_t, INFINITY_BITS)
DEFINE_SKIP(skip_doubles, double, int64_t, (0x7ffLL << 52))

static Int skip_integers(const Int *row, Int first, Int count, Int worst, Int flip) {
    for (; first + CHUNK <= count; first += CHUNK)
        UNROLLED_FOR (i, CHUNK)
            if ((row[first + i] ^ flip) <= worst) return first + i;
    return first;
}

// Sort a few items by counting those that come before each, which has no branch to mispredict.
ALWAYS_INLINE void sort_by_counting(Ranked *items, const int count) {
    Ranked given[CHUNK];
    Int places[CHUNK] = {0};
    memcpy(given, items, count * sizeof(Ranked));
    UNROLLED_FOR (i, count) {
        UNROLLED_FOR (j, i) {
            const bool overtakes = given[i].key < given[j].key;
            places[j] += overtakes, places[i] += !overtakes;
        }
    }
    UNROLLED_FOR (i, count) items[places[i]] = given[i];
}

// Sort the start of a list, and return its length.
static Int sort_start(Ranked *items, Int count) {
    if (count < CHUNK / 2) return 0;
    count < CHUNK ? sort_by_counting(items, CHUNK / 2) : sort_by_counting(items, CHUNK);
    return count < CHUNK ? CHUNK / 2 : CHUNK;
}

// Insert the items from `first` on among those before them, keeping at most `k`. Returns how many there are then.
ALWAYS_INLINE Int insert(Ranked *items, Int first, Int count, Int k) {
    if (!first) first = sort_start(items, count);
    Int sorted = min_int(first, k);
    for (Int i = first; i < count; i++) {
        const Ranked item = items[i];
        if (sorted == k && item.key >= items[k - 1].key) continue;
        sorted += sorted < k;
        Int place = sorted - 1;
        for (; place && items[place - 1].key > item.key; place--) items[place] = items[place - 1];
        items[place] = item;
    }
    return sorted;
}

typedef struct {
    Int least, greatest;
} KeyRange;

static KeyRange range_of_keys(const Ranked *items, Int count) {
    KeyRange range = {INT64_MAX, INT64_MIN};
    for (Int i = 0; i < count; i++)
        range = (KeyRange){min_int(range.least, items[i].key), max_int(range.greatest, items[i].key)};
    return range;
}

// How many bits tell the keys apart, once the least is subtracted.
static int significant_bits(KeyRange range) {
    return range.least == range.greatest ? 0 : 64 - __builtin_clzll((uint64_t)range.greatest - range.least);
}

ALWAYS_INLINE uint64_t digits_of(Ranked item, KeyRange range, int shift) {
    return ((uint64_t)item.key - range.least) >> shift;
}

// Cut a list to its best `k`, in the order that they have. Returns the worst key among them.
static Int keep_best(Ranked *items, Ranked *spare, Int count, Int k) {
    const Ranked *rivals = items;
    Int rival_count = count, places = k;
    KeyRange range;
    for (int bits; (bits = significant_bits(range = range_of_keys(rivals, rival_count))); rivals = spare) {
        const int shift = max_int(0, bits - DIGIT_BITS);
        Int counts[1 << DIGIT_BITS] = {0}, kept = 0;
        for (Int i = 0; i < rival_count; i++) counts[digits_of(rivals[i], range, shift)]++;
        uint64_t digit = 0;
        while (counts[digit] < places) places -= counts[digit++];
        for (Int i = 0; i < rival_count; i++) {
            const Ranked item = rivals[i];
            spare[kept] = item;
            kept += digits_of(item, range, shift) == digit;
        }
        rival_count = kept;
    }
    for (Int i = 0, kept = 0; kept < k; i++) {
        const Ranked item = items[i];
        const bool is_kept_tie = (item.key == range.least) & (places > 0);
        items[kept] = item;
        kept += (item.key < range.least) | is_kept_tie;
        places -= is_kept_tie;
    }
    return range.least;
}

// A stable radix sort, from the lowest digit up. Returns the list that has the result, or NULL if the call must stop.
static Ranked *sort_by_digits(const Call *call, Workspace *workspace, Ranked *items, Ranked *spare, Int count) {
    const KeyRange range = range_of_keys(items, count);
    const int bits = significant_bits(range);
    const int width = even_slice(bits, count >> WIDE_DIGIT_BITS ? WIDE_DIGIT_BITS : DIGIT_BITS);
    const Int digits = 1 << width;
    for (int shift = 0; shift < bits; shift += width) {
        if (count > ELEMENTS_BETWEEN_POLLS && must_stop(call, workspace)) return NULL;
        Int places[1 << WIDE_DIGIT_BITS];
        memset(places, 0, digits * sizeof(Int));
        for (Int i = 0; i < count; i++) places[digits_of(items[i], range, shift) & (digits - 1)]++;
        for (Int digit = 0, total = 0; digit < digits; digit++) {
            const Int own = places[digit];
            places[digit] = total;
            total += own;
        }
        for (Int i = 0; i < count; i++) spare[places[digits_of(items[i], range, shift) & (digits - 1)]++] = items[i];
        Ranked *sorted = spare;
        spare = items, items = sorted;
    }
    return items;
}

static Int list_capacity(const Ranking *ranking, Int k) { return min_int(ranking->count, 2 * k + LEAST_SLACK) + CHUNK; }

// `items` has room for two lists.
static const Ranked *rank_into(const Call *call, Workspace *workspace, const Ranking *ranking, const void *row, Int k,
                               Ranked *items, Int *found) {
    const Int length = ranking->count, capacity = list_capacity(ranking, k);
    const Int skipped_type = ranking->stride == 1 ? ranking->type : -1;
    const bool inserts = k <= MOST_INSERTED;
    Int count = 0, worst = ranking->worst_key;
    for (Int first = 0, next_poll = ELEMENTS_BETWEEN_POLLS; k && first < length; first += CHUNK) {
        if (first >= next_poll) {
            if (must_stop(call, workspace)) return NULL;
            next_poll = first + ELEMENTS_BETWEEN_POLLS;
        }
        if (skipped_type == TYPE_FLOAT32) first = skip_floats(row, first, length, worst, ranking->flip);
        if (skipped_type == TYPE_FLOAT64) first = skip_doubles(row, first, length, worst, ranking->flip);
        if (skipped_type == TYPE_INT64) first = skip_integers(row, first, length, worst, ranking->flip);
        const Range chunk = {first, min_int(length, first + CHUNK)};
        const Int earlier = count;
        count = append_passing(items + count, ranking, row, chunk, worst) - items;
        if (inserts) count = insert(items, earlier, count, k);
        if (inserts ? count < k : count + CHUNK <= capacity) continue;
        const Int last_key = inserts ? items[k - 1].key : keep_best(items, items + capacity, count, k);
        count = k;
        if (last_key == INT64_MIN) break;
        worst = last_key - 1;  // a tie loses to the earlier element
    }
    if (count > k) keep_best(items, items + capacity, count, k);
    *found = count = min_int(count, k);
    if (count > MOST_INSERTED) return sort_by_digits(call, workspace, items, items + capacity, count);
    if (!inserts) insert(items, 0, count, count);
    return items;
}

static Ranked *take_lists(const Call *call, Workspace *workspace, const Ranking *ranking, Int k) {
    return take(call, workspace, 2 * list_capacity(ranking, k) * sizeof(Ranked));
}

const Ranked *rank_row(const Call *call, Workspace *workspace, const Ranking *ranking, const void *row, Int k,
                       Int *found) {
    Ranked *items = take_lists(call, workspace, ranking, k);
    return items ? rank_into(call, workspace, ranking, row, k, items, found) : NULL;
}

static void top_k_task(const void *argument, Int part, Workspace *workspace) {
    const Job *job = argument;
    const TopK *top = job->command;
    const Int bytes = element_bytes(top->type), inner = top->inner, k = top->k;
    const Ranking ranking = ranking_of(top->type, top->count, inner, top->largest);
    Ranked *items = take_lists(job->call, workspace, &ranking, k);
    if (!items) return;
    char *values = pointer_at(job->call, top->values);
    Int *positions = pointer_at(job->call, top->positions), found;
    const Range lines = share_of(top->outer * inner, 1, part, job->parts);
    for (Int line = lines.begin; line < lines.end && !must_stop(job->call, workspace); line++) {
        const Int matrix = line / inner, column = line % inner;
        const char *row = (char *)pointer_at(job->call, top->x) + (matrix * top->count * inner + column) * bytes;
        const Ranked *best = rank_into(job->call, workspace, &ranking, row, k, items, &found);
        if (!best) return;
        WITH_CONSTANT_LENGTH(
            bytes, length, for (Int i = 0, at = matrix * k * inner + column; i < k; i++, at += inner) {
                positions[at] = best[i].position;
                memcpy(values + at * length, row + best[i].position * inner * length, length);
            });
    }
}

void run_top_k(const Call *call, const void *command) {
    const TopK *top = command;
    const Int lines = top->outer * top->inner;
    Job job = {call, top, count_parts(call, lines, lines * (top->count + 60.0 * top->k))};
    run_tasks(call, top_k_task, &job, job.parts);
}
