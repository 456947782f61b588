// For wide_recurrent.cu: a block's strip of the recurrent weights, and its product with the hidden states.
//
// A warp has 16 units of every gate, and one of DEPTH_WARPS slices of the summed axis. A slice is SPANS spans of 64
// bytes, of which lane 4 * i + j has chunk j: for the units i and i + 8, and for sequence i of each group of eight.
// That is not the order along K in which mma.sync multiplies, but it is the same for both operands.
constexpr int CHUNK = 16 / sizeof(Element), SPAN = 4 * CHUNK;
constexpr int UNITS = 16 * THREADS / 32 / DEPTH_WARPS, STRIPS = ceil_div(HIDDEN, UNITS);
constexpr int SPANS = ceil_div(HIDDEN, (SPAN * DEPTH_WARPS)), OCTETS = SEQUENCES / 8;

DEVICE int depth_warp() { return threadIdx.x / 32 % DEPTH_WARPS; }
DEVICE int lane_unit() { return threadIdx.x / 32 / DEPTH_WARPS * 16 + threadIdx.x % 32 / 4; }
DEVICE int lane_column(int span) { return (depth_warp() * SPANS + span) * SPAN + threadIdx.x % 4 * CHUNK; }

// With IS_SPLIT, the tensor cores multiply float32 as two float16: a rounded value, and its error times REST_SCALE. A
// chunk then has the four values, followed by the four rests. The product of two rests is too small to matter.
constexpr bool USES_FMA = ARITHMETIC == FLOAT32 && !IS_SPLIT;
constexpr float REST_SCALE = 1 << 11;

DEVICE unsigned split_pair(float first, float second, bool wants_rests) {
    Vector<half, 2> pair;
    pair.set_all<float>({first, second});
    if (wants_rests) pair.set_all<float>({(first - pair[0]) * REST_SCALE, (second - pair[1]) * REST_SCALE});
    return pair.bits.words[0];
}

// A lane's share of one span of one gate, as the left operands of two mma.sync.
struct Factors {
    Bits<16> halves[2];

    DEVICE unsigned &word(int lower, int i) { return halves[i / 2].words[i % 2 * 2 + lower]; }
};

// A warp's sums over its slice.
class Sums {
    // Without tensor cores a lane sums its own chunks for all eight sequences, and sum i is of sequence i ^ 2 * j.
    // With IS_PAIR there are only the first two.
    static constexpr int OWN = USES_FMA && !IS_PAIR ? 8 : 2;
    float sums[OCTETS][GATES][2][OWN] = {};
    float rests[OCTETS][GATES][4] = {};

   public:
    DEVICE void add(Factors (&weights)[GATES], const Bits<16> (&states)[OCTETS], int first_gate, int end_gate) {
        UNROLLED_FOR (octet, OCTETS) {
            const unsigned (&words)[4] = states[octet].words;
            if constexpr (USES_FMA) {
                UNROLLED_FOR (k, 4)
                    UNROLLED_FOR (i, OWN) {
                        const int j = threadIdx.x % 4, sequence = IS_PAIR ? i : i ^ 2 * j;
                        const float state = __int_as_float(shuffle(words[k], 4 * sequence + j));
                        UNROLLED_FOR (gate, GATES)
                            UNROLLED_FOR (lower, 2)
                                sums[octet][gate][lower][i] += __int_as_float(weights[gate].word(lower, k)) * state;
                    }
            } else if constexpr (IS_SPLIT) {
                UNROLLED_FOR (term, 3)
                    UNROLLED_FOR (gate, GATES)
                        if (gate >= first_gate && gate < end_gate)
                            mma<FLOAT16>(term == 1 ? (float (&)[4])sums[octet][gate] : rests[octet][gate],
                                         weights[gate].halves[term / 2].words, words[term ? 0 : 2],
                                         words[term ? 1 : 3]);
            } else {
                UNROLLED_FOR (i, 2)
                    UNROLLED_FOR (gate, GATES)
                        if (gate >= first_gate && gate < end_gate)
                            mma<ARITHMETIC>((float (&)[4])sums[octet][gate], weights[gate].halves[i].words,
                                            words[2 * i], words[2 * i + 1]);
            }
        }
    }

    // Calls visit(sequence, unit, the sum of each gate).
    template <class Visit>
    DEVICE void for_each(Visit visit) {
        const int lane = threadIdx.x % 32;
        UNROLLED_FOR (octet, OCTETS)
            UNROLLED_FOR (lower, 2) {
                Vector<float, GATE_SLOTS> pair[2] = {};
                UNROLLED_FOR (gate, GATES) {
                    float (&own)[OWN] = sums[octet][gate][lower];
                    if constexpr (IS_SPLIT)
                        UNROLLED_FOR (i, 2) own[i] += rests[octet][gate][2 * lower + i] * (1 / REST_SCALE);
                    if constexpr (USES_FMA) {
                        UNROLLED_FOR (i, minimum(OWN, 4)) own[i] += from_lane(own[(i + 4) % OWN], lane ^ 2);
                        UNROLLED_FOR (i, 2) own[i] += from_lane(own[(i + 2) % OWN], lane ^ 1);
                    }
                    UNROLLED_FOR (i, 2) pair[i].set(gate, own[i]);
                }
                UNROLLED_FOR (i, 2) visit(octet * 8 + lane % 4 * 2 + i, lane_unit() + 8 * lower, pair[i]);
            }
    }
};

// The first HELD_SPANS are in registers, and the next SHARED_SPANS in shared memory. Any others are read at each use.
class Strip {
    Factors held[HELD_SPANS][GATES];
    Bits<16> (*shared)[GATES][2][THREADS];
    int index = -1;

    DEVICE Factors from_memory(const Args &a, int span, int gate) const {
        constexpr int PIECE = minimum(HIDDEN & -HIDDEN, CHUNK);
        Factors factors;
        UNROLLED_FOR (lower, 2) {
            const int unit = index % STRIPS * UNITS + lane_unit() + 8 * lower;
            const auto *row = a.strip_weights + ((long long)index / STRIPS * WIDTH + gate * HIDDEN + unit) * HIDDEN;
            Vector<Element, CHUNK> chunk;
            UNROLLED_FOR (piece, CHUNK / PIECE) {
                const int column = lane_column(span) + piece * PIECE;
                const auto loaded = load_or_zero<PIECE>(row + column, unit < HIDDEN && column < HIDDEN);
                UNROLLED_FOR (i, PIECE) chunk.set(piece * PIECE + i, loaded.stored(i));
            }
            UNROLLED_FOR (i, 4) {
                factors.word(lower, i) = chunk.bits.words[i];
                if constexpr (ARITHMETIC == TF32) factors.word(lower, i) = round_to_tf32(chunk.bits.words[i]);
                if constexpr (IS_SPLIT)
                    factors.word(lower, i) =
                        split_pair(chunk[i % 2 * 2] * a.weight_scale, chunk[i % 2 * 2 + 1] * a.weight_scale, i / 2);
            }
        }
        return factors;
    }

   public:
    DEVICE explicit Strip(char *room) : shared((decltype(shared))room) {}

    // `wanted` counts through the strips of all directions. A thread reads only the shared memory that it wrote.
    DEVICE void hold(const Args &a, int wanted) {
        if (index == wanted) return;
        index = wanted;
        ROLLED for (int span = 0; span < SHARED_SPANS; span++) {
            Factors factors[GATES];
            UNROLLED_FOR (gate, GATES) factors[gate] = from_memory(a, HELD_SPANS + span, gate);
            UNROLLED_FOR (gate, GATES)
                UNROLLED_FOR (i, 2) shared[span][gate][i][threadIdx.x] = factors[gate].halves[i];
        }
        UNROLLED_FOR (span, HELD_SPANS)
            UNROLLED_FOR (gate, GATES) {
                held[span][gate] = from_memory(a, span, gate);
                // blockIdx.y is zero. Without it, the words would be moved into order for each mma.sync.
                if constexpr (sizeof(Element) == 2 || IS_SPLIT)
                    UNROLLED_FOR (i, 8) held[span][gate].word(i % 2, i / 2) ^= blockIdx.y;
            }
    }

    // With MAY_BE_HELD, `span` must be known at compile time.
    template <bool MAY_BE_HELD>
    DEVICE void get(const Args &a, int span, Factors (&factors)[GATES]) const {
        UNROLLED_FOR (gate, GATES) {
            if (MAY_BE_HELD && span < HELD_SPANS)
                factors[gate] = held[span][gate];
            else if (span < HELD_SPANS + SHARED_SPANS || HELD_SPANS + SHARED_SPANS == SPANS)
                UNROLLED_FOR (i, 2) factors[gate].halves[i] = shared[span - HELD_SPANS][gate][i][threadIdx.x];
            else
                factors[gate] = from_memory(a, span, gate);
        }
    }
};
