// For wide_recurrent.cu: how the blocks pass the hidden states on, with no barrier between the rounds.
//
// Each round reads one of a RING of planes in global memory, and tries again while a word is MISSING. A word's writer
// makes it so again once all have read it.
constexpr unsigned MISSING = ~0u;  // a NaN in every type
// Between the clearing of a word and the next attempt to read it lie a fence of the writer and then one of the reader.
constexpr int ROUNDS_PER_FENCE = (RING - 2) / 2;

// One tile's hidden states in one plane of the ring, as [octet, span, sequence, column]: the order of the lanes.
class Plane {
    static constexpr int OCTET = 8 * DEPTH_WARPS * SPANS * SPAN;
    Element *start;
    int sequences;

   public:
    DEVICE Plane(const Args &a, int slot, int direction, int tile) : sequences(a.sequences - tile * SEQUENCES) {
        start = (Element *)a.ring + (long long)((tile * DIRECTIONS + direction) * RING + slot) * (OCTETS * OCTET);
    }

    // One of this lane's chunks. It is zero for columns and sequences that nobody writes.
    DEVICE Bits<16> load_chunk(int octet, int span) const {
        const int lane = threadIdx.x % 32;
        const Element *own = start + (depth_warp() * SPANS * 32 + lane) * CHUNK;
        const bool has_columns = STRIPS * UNITS >= OCTET / 8 || lane_column(span) < STRIPS * UNITS;
        Bits<16> chunk = {};
        if (span < SPANS && has_columns && octet * 8 < sequences - lane / 4)
            load_relaxed(chunk.words, own + octet * OCTET + span * 32 * CHUNK);
        return chunk;
    }

    DEVICE void store_word(int sequence, int unit, unsigned word) const {
        if (unit * sizeof(Element) % 4 || sequence >= minimum(sequences, SEQUENCES) || unit >= OCTET / 8) return;
        store_relaxed(
            (unsigned *)(start + sequence / 8 * OCTET + (unit / SPAN * 8 + sequence % 8) * SPAN + unit % SPAN), word);
    }

    // All lanes must call it, since neighbours share words in 16 bits.
    DEVICE void publish(int sequence, int unit, float value) const {
        Vector<Element, 4 / sizeof(Element)> rounded;
        value *= STATE_SCALE;
        rounded.set(0, value);
        if constexpr (sizeof(Element) == 2) rounded.set(1, from_lane(value, threadIdx.x ^ 1));
        unsigned word = rounded.bits.words[0];
        if constexpr (ARITHMETIC == TF32) word = round_to_tf32(word);
        if constexpr (IS_SPLIT) {
            const int first = threadIdx.x / 4 * 4 + threadIdx.x % 2 * 2;
            word = split_pair(from_lane(value, first), from_lane(value, first + 1), threadIdx.x & 2);
        }
        store_word(sequence, unit, word == MISSING ? MISSING / 2 : word);
    }
};

// A lane's chunks of the hidden states, for WINDOW spans. The constructor waits until they have been published.
struct States {
    Bits<16> chunks[WINDOW][OCTETS];

    DEVICE States(const Plane &plane, int first_span) {
        UNROLLED_FOR (i, WINDOW) fetch(plane, first_span, i);
        for (;; keep_waiting()) {
            bool misses[WINDOW], misses_any = false;
            UNROLLED_FOR (i, WINDOW) misses_any |= misses[i] = is_missing(i);
            if (!in_any_lane(misses_any)) return;
            UNROLLED_FOR (i, WINDOW)
                if (misses[i]) fetch(plane, first_span, i);
        }
    }

   private:
    DEVICE void fetch(const Plane &plane, int first_span, int i) {
        UNROLLED_FOR (octet, OCTETS) chunks[i][octet] = plane.load_chunk(octet, first_span + i);
    }

    DEVICE bool is_missing(int i) const {
        unsigned largest = 0;
        UNROLLED_FOR (octet, OCTETS)
            UNROLLED_FOR (k, 4) largest = max(largest, chunks[i][octet].words[k]);
        return largest == MISSING;
    }
};
