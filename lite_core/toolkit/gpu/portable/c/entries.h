// What a sort moves: an element's key, which ascends in the wanted order, and its position. No two entries of a line
// are equal.
#if KEY_BYTES == 8
#define Key uint64
#else
#define Key unsigned
#endif
#define KEY_BITS (8 * KEY_BYTES)
#define SIGN ((Key)1 << (KEY_BITS - 1))
#define LAST_KEY (~(Key)0)
// Is added to the position of an entry that stands for no element, so that it comes after all those that do.
#define ABSENT 0x80000000u

typedef struct __attribute__((aligned(2 * KEY_BYTES))) {
    Key key, position;
} Entry;

static inline Entry make_entry(Key key, unsigned position) {
    const Entry entry = {key, position};
    return entry;
}

static inline bool precedes(Entry first, Entry second) {
    return (first.key < second.key) | ((first.key == second.key) & (first.position < second.position));
}

static inline Entry entry_of(Arguments a, x_t element, int position) {
    Key key = (Key)element << (KEY_BITS - 8 * sizeof element);
    const Key magnitude = key & ~SIGN, infinite = SIGN - (SIGN >> a.exponent_bits);
    if (a.exponent_bits)
        key = magnitude > infinite ? LAST_KEY : key > SIGN ? ~key : key | SIGN;  // all NaNs are equal, and so are zeros
    else if (a.is_signed)
        key ^= SIGN;
    if (a.has_least && !(as_float((int)element) >= a.least)) return make_entry(LAST_KEY, ABSENT + position);
    return make_entry(a.largest ? ~key : key, position);
}

// Where an element of a line is, in a tensor [outer, n, inner].
static inline int element_at(Arguments a, int line, int n, int position) {
    const int column = DIVMOD(line, a.inner);
    return (line * n + position) * VALUE(a.inner) + column;
}

#define WRITE_RESULT(line, rank, entry)                                                  \
    do {                                                                                 \
        const int to = element_at(a, line, a.k, rank);                                   \
        positions[to] = (int)entry.position;                                             \
        if (a.has_values) values[to] = x[element_at(a, line, a.n, (int)entry.position)]; \
    } while (0)
