// Attention in 16 bits on Hopper, as in FlashAttention-3: persistent and warp-specialised.
//
// A producer warp loads queries, keys and values with TMA, and leaves out the keys that the masks hide. Each of GROUPS
// consumer warp groups has 64 queries. It computes the softmax of one stage's scores while the tensor cores multiply
// the previous stage's weights by its values, and the groups take turns at the tensor cores.
#include "common.cuh"
#include "hopper.cuh"
#include "hopper_boxes.cuh"
#include "warp_groups.cuh"
#include "mask_tiles.cuh"

constexpr int GROUP_ROWS = 64, GROUPS = QUERIES / GROUP_ROWS;
constexpr int DEPTH_PANELS = ceil_div(DEPTH, PANEL), VALUE_PANELS = ceil_div(VALUE_DEPTH, PANEL);
static_assert(MASK_TILE == GROUP_ROWS);
#include "heads.cuh"
#include "hopper_softmax.cuh"

struct TensorMaps {
    TensorMap q, k, v;
};

// What the producer tells the consumers of a stage.
struct Contents {
    unsigned first_key_tile : 28;  // in units of KEYS
    unsigned masked_groups : 3;    // a bit for each
    unsigned is_last : 1;
};

struct Shared {
    char queries[QUERY_STAGES][DEPTH_PANELS][QUERIES * ROW_BYTES];
    char keys[STAGES][DEPTH_PANELS][KEYS * ROW_BYTES];
    char values[STAGES][VALUE_PANELS][KEYS * ROW_BYTES];
    Contents contents[STAGES];
    Mbarrier queries_full[QUERY_STAGES], queries_empty[QUERY_STAGES];
    Mbarrier keys_full[STAGES], values_full[STAGES], empty[STAGES];
};

DEVICE Shared &shared() { return *(Shared *)shared_memory(); }

template <int COUNT>
struct RingPlace {
    int stage = 0, parity = 0;

    DEVICE void advance() {
        if (++stage < COUNT) return;
        stage = 0;
        parity ^= 1;
    }
};

// Calls visit(head) for each of the block's tiles.
//
// The tiles go through a band of matrices, whose keys and values stay in the L2 cache meanwhile. Under a causal mask
// the last queries take longest. So they come first, and every other wave is dealt to the blocks backwards.
template <class Visit>
DEVICE void for_each_head(const Args &a, Visit visit) {
    const unsigned down = ceil_div(a.queries, QUERIES), tiles = Head::tiles(a);
    unsigned place = blockIdx.x;
    ROLLED for (unsigned tile = place; tile < tiles; tile += 2 * place + 1) {
        const unsigned first = tile / (a.band * down) * a.band, rest = tile - first * down;
        const unsigned matrices = minimum(a.matrices - first, a.band);
        visit(Head(a, first + rest % matrices, down - 1 - rest / matrices));
        place = gridDim.x - 1 - place;
    }
}

// What the summaries of the masks say of a block's queries.
class Masks {
    // A key whose mask is so far below another's has no weight, whatever their scores.
    static constexpr float GAP = 1e25f;
    const MaskTile *rows[GROUPS];
    int across;
    float floor = infinity();

   public:
    static constexpr int HIDDEN = -1, ALL_GROUPS = (1 << GROUPS) - 1;

    DEVICE Masks(const Args &a, const Head &head) : across(a.has_mask_tiles ? ceil_div(a.keys, MASK_TILE) : 0) {
        if (!HAS_MASK || !across) return;
        UNROLLED_FOR (group, GROUPS) {
            const int row = minimum(head.top + group * GROUP_ROWS, a.queries - 1) / MASK_TILE;
            rows[group] =
                (MaskTile *)a.mask_tiles + head.sample * a.mask_tile_strides[0] + row * a.mask_tile_strides[1];
            float best = -infinity();
            ROLLED for (int i = threadIdx.x % 32; i < across; i += 32) best = fmaxf(best, read(rows[group] + i).floor);
            UNROLLED for (int gap = 1; gap < 32; gap *= 2) best = fmaxf(best, from_lane(best, threadIdx.x ^ gap));
            floor = fminf(floor, best);
        }
    }

    // For the KEYS keys from `first` on: HIDDEN, or a bit for each group that has to read the masks.
    DEVICE int of_keys(int first) const {
        if (!HAS_MASK || !across) return HAS_MASK ? ALL_GROUPS : 0;
        int masked = 0;
        float highest = -infinity();
        UNROLLED_FOR (group, GROUPS)
            UNROLLED_FOR (i, KEYS / MASK_TILE) {
                const MaskTile tile = read(rows[group] + minimum(first / MASK_TILE + i, across - 1));
                highest = fmaxf(highest, tile.highest);
                masked |= !tile.is_clear << group;
            }
        return highest == -infinity() || highest < floor - GAP ? HIDDEN : masked;
    }
};

template <int PITCH, int WIDTH, int PANELS, int BYTES>
DEVICE void load_rows(const Args &a, const TensorMap &map, char (&panels)[PANELS][BYTES], const Element *corner,
                      int rows, Mbarrier *full) {
    UNROLLED_FOR (panel, PANELS) {
        const Box box(a, corner + panel * PANEL, PITCH, BYTES / ROW_BYTES, rows, WIDTH - panel * PANEL);
        tma_load(panels[panel], map, box.at, full);
    }
    mbarrier_arrive_expecting(full, PANELS * BYTES);
}

DEVICE void produce(const Args &a, const TensorMaps &maps, DependentLaunch &launch) {
    RingPlace<STAGES> ring;
    RingPlace<QUERY_STAGES> query_ring;
    for_each_head(a, [&](const Head &head) {
        launch.wait_for_inputs();
        const auto load_stage = [&](int first, int masked, bool is_last) {
            const int stage = ring.stage, count = a.keys - first;
            mbarrier_wait(&shared().empty[stage], ring.parity ^ 1);
            if (elect_one()) {
                shared().contents[stage] = {(unsigned)first / KEYS, (unsigned)masked, is_last};
                load_rows<K_PITCH, DEPTH>(a, maps.k, shared().keys[stage], a.k + head.at(a.k_strides, first), count,
                                          &shared().keys_full[stage]);
                load_rows<V_PITCH, VALUE_DEPTH>(a, maps.v, shared().values[stage], a.v + head.at(a.v_strides, first),
                                                count, &shared().values_full[stage]);
            }
            ring.advance();
        };
        mbarrier_wait(&shared().queries_empty[query_ring.stage], query_ring.parity ^ 1);
        if (elect_one())
            load_rows<Q_PITCH, DEPTH>(a, maps.q, shared().queries[query_ring.stage],
                                      a.q + head.at(a.q_strides, head.top), head.rows,
                                      &shared().queries_full[query_ring.stage]);
        query_ring.advance();

        // A stage is loaded once it is known whether another follows. Each lane looks at the masks of one of 32.
        const Masks masks(a, head);
        int pending = -1, pending_masked = Masks::ALL_GROUPS, own = 0;
        ROLLED for (int i = 0; i * KEYS < a.keys; i++) {
            if (i % 32 == 0) own = masks.of_keys((i + threadIdx.x % 32) * KEYS);
            const int masked = HAS_MASK ? from_lane(own, i) : 0;
            if (masked == Masks::HIDDEN) continue;
            if (pending >= 0) load_stage(pending, pending_masked, false);
            pending = i * KEYS;
            pending_masked = masked;
        }
        load_stage(maximum(pending, 0), pending_masked, true);
    });
}

class Consumer {
    const Args &a;
    const int group;
    RingPlace<STAGES> ring;
    RingPlace<QUERY_STAGES> query_ring;

    static DEVICE void release(Mbarrier *barrier) {
        __syncwarp();
        if (threadIdx.x % 32 == 0) mbarrier_arrive(barrier);
    }

    // The groups take turns to start their products, so that one's softmax runs beside another's products.
    DEVICE void take_turn() const {
        if constexpr (GROUPS > 1) wait_for_turn(group);
    }
    DEVICE void pass_turn() const {
        if constexpr (GROUPS > 1) pass_turn_to(group == GROUPS - 1 ? 0 : group + 1);
    }

    DEVICE void start_scores(Scores &scores) const {
        const char *queries = shared().queries[query_ring.stage][0] + group * GROUP_ROWS * ROW_BYTES;
        const char *keys = shared().keys[ring.stage][0];
        wgmma_fence();
        wgmma_of_panels<ARITHMETIC, false>(scores, queries, keys, 0);
        UNROLLED for (int i = 1; 16 * i < DEPTH; i++) {
            const int panel = i / 4 * ROW_BYTES;
            wgmma_of_panels<ARITHMETIC, true>(scores, queries + panel * QUERIES, keys + panel * KEYS, i % 4);
        }
        wgmma_commit();
    }

    DEVICE void start_values(const RingPlace<STAGES> &place, const Weights &weights, Result &result) const {
        mbarrier_wait(&shared().values_full[place.stage], place.parity);
        wgmma_fence();
        UNROLLED_FOR (i, KEYS / 16)
            wgmma_of_registers<ARITHMETIC, KEYS * ROW_BYTES>(result, weights[i], shared().values[place.stage][0], i);
        wgmma_commit();
    }

    // Returns whether these were the last keys.
    DEVICE bool weigh(const Head &head, Scores &scores, OnlineSoftmax &softmax) {
        Contents contents = {};
        if (threadIdx.x % 32 == 0) contents = shared().contents[ring.stage];  // the lane that releases the stage
        contents = from_lane(contents, 0);
        const int first_key = contents.first_key_tile * KEYS;
        if (contents.is_last) release(&shared().queries_empty[query_ring.stage]);
        const bool is_masked = HAS_MASK && contents.masked_groups >> group & 1;
        if (is_masked && a.has_paired_masks) apply_masks<2>(a, head, first_key, scores);
        if (is_masked && !a.has_paired_masks) apply_masks<1>(a, head, first_key, scores);
        if (a.keys - first_key < KEYS) hide_surplus_keys(a.keys - first_key, scores);
        softmax.advance(scores, is_masked ? 1 : a.scale);
        return contents.is_last;
    }

   public:
    DEVICE Consumer(const Args &a, int group) : a(a), group(group) {
        if (group == GROUPS - 1) pass_turn();
    }
    DEVICE ~Consumer() {
        if (group == 0) take_turn();
    }

    DEVICE void attend(const Head &head) {
        OnlineSoftmax softmax;
        Scores scores = {};
        Weights weights;
        Result result = {};
        mbarrier_wait(&shared().queries_full[query_ring.stage], query_ring.parity);
        mbarrier_wait(&shared().keys_full[ring.stage], ring.parity);
        take_turn();
        start_scores(scores);
        pass_turn();
        wgmma_wait_for<0>(scores);
        bool is_last = weigh(head, scores, softmax);
        round_weights(scores, weights);
        ROLLED while (!is_last) {
            const RingPlace<STAGES> previous = ring;
            ring.advance();
            mbarrier_wait(&shared().keys_full[ring.stage], ring.parity);
            take_turn();
            start_scores(scores);
            start_values(previous, weights, result);
            pass_turn();
            wgmma_wait_for<1>(scores);
            is_last = weigh(head, scores, softmax);
            wgmma_wait_for<0>(result);
            release(&shared().empty[previous.stage]);
            softmax.rescale(result);
            round_weights(scores, weights);
        }
        start_values(ring, weights, result);
        wgmma_wait_for<0>(result);
        release(&shared().empty[ring.stage]);
        ring.advance();
        query_ring.advance();
        softmax.divide(result);
        store_result(a, a.out, head, result);
    }
};

KERNEL hopper_attention(const Args *table, GRID_CONSTANT(TensorMaps) maps) {
    const Args a = read(table);
    DependentLaunch launch(a.order);
    const int warp = from_lane(threadIdx.x / 32, 0);  // the shuffle tells the compiler that all lanes agree
    if (warp == 4 * GROUPS && elect_one()) {
        prefetch_tensor_map(maps.q), prefetch_tensor_map(maps.k), prefetch_tensor_map(maps.v);
        UNROLLED_FOR (stage, QUERY_STAGES) {
            mbarrier_init(&shared().queries_full[stage], 1);
            mbarrier_init(&shared().queries_empty[stage], 4 * GROUPS);
        }
        UNROLLED_FOR (stage, STAGES) {
            mbarrier_init(&shared().keys_full[stage], 1);
            mbarrier_init(&shared().values_full[stage], 1);
            mbarrier_init(&shared().empty[stage], 4 * GROUPS);
        }
        fence_async_proxy();
    }
    __syncthreads();
    if (warp < 4 * GROUPS) {
        grow_registers_to<CONSUMER_REGISTERS>();
        Consumer consumer(a, warp / 4);
        launch.wait_for_inputs();
        for_each_head(a, [&](const Head &head) { consumer.attend(head); });
    } else {
        shrink_registers_to<PRODUCER_REGISTERS>();
        if (warp == 4 * GROUPS) produce(a, maps, launch);
    }
}
