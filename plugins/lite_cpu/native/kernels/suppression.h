// Non-maximum suppression. A candidate is compared with a vector of better boxes at a time.

enum { FIRST_RANKED = 256, RANKED_GROWTH = 8, BOXES_BETWEEN_POLLS = 64 };

// A box in each lane. `worst` is its largest overlap with a better one, for matrix NMS.
typedef struct {
    Vec left, top, right, bottom, area, worst;
} Boxes;

ALWAYS_INLINE Vec area_of(Vec width, Vec height, float offset) {
    return choose((width < 0) | (height < 0), splat(0), rounded_product(width + offset, height + offset));
}

ALWAYS_INLINE Boxes in_every_lane(const float *corners, float offset) {
    Boxes box = {splat(corners[0]), splat(corners[1]), splat(corners[2]), splat(corners[3])};
    box.area = area_of(box.right - box.left, box.bottom - box.top, offset);
    return box;
}

ALWAYS_INLINE Vec overlaps_of(const Boxes *a, const Boxes *b, float offset, const bool lines_collide) {
    const Vec left = at_least(a->left, b->left), right = at_most(a->right, b->right);
    const Vec top = at_least(a->top, b->top), bottom = at_most(a->bottom, b->bottom);
    const Vec shared = area_of(right - left, bottom - top, offset), ratio = shared / (a->area + b->area - shared);
    const Vec overlaps = (Vec)((Bits)ratio & (ratio > 0));
    if (!lines_collide) return overlaps;
    // `at_least` and `at_most` may have lost a NaN of `b`.
    const Bits touch = (left <= right) & (top <= bottom) & (b->left <= b->right) & (b->top <= b->bottom);
    return choose((a->area == 0) & (b->area == 0) & touch, splat(INFINITY), overlaps);
}

// The first box of a vector fills its other lanes too, so that they need no mask.
ALWAYS_INLINE void append_box(Boxes *list, Int count, const Boxes *box) {
    Boxes *last = &list[count / LANES];
    const Int lane = count % LANES;
    if (!lane) *last = *box;
    last->left[lane] = box->left[0], last->top[lane] = box->top[0];
    last->right[lane] = box->right[0], last->bottom[lane] = box->bottom[0];
    last->area[lane] = box->area[0], last->worst[lane] = box->worst[0];
}

ALWAYS_INLINE bool is_suppressed(const Boxes *box, const Boxes *kept, Int count, float threshold, float offset,
                                 const bool lines_collide) {
    for (Int i = 0; i * LANES < count; i++)
        if (any_lane(overlaps_of(box, &kept[i], offset, lines_collide) > threshold)) return true;
    return false;
}

// One class of one image.
typedef struct {
    const float *boxes, *scores;
    Ranking ranking;
    Int most;
} Contest;

static Contest contest_at(const Call *call, const Candidates *candidates, Int index) {
    const Int count = candidates->count, of_boxes = candidates->shares_boxes ? index / candidates->classes : index;
    return (Contest){floats_at(call, candidates->boxes) + of_boxes * count * 4,
                     floats_at(call, candidates->scores) + index * count,
                     ranking_of_scores(count, candidates->least_score), min_int(count, candidates->most)};
}

static void greedy_nms_task(const void *argument, Int index, Workspace *workspace) {
    const Job *job = argument;
    const Call *call = job->call;
    const GreedyNms *nms = job->command;
    const Contest contest = contest_at(call, &nms->candidates, index);
    const Int bound = min_int(nms->bound, contest.most);
    const float offset = nms->candidates.offset, decay = nms->decay;
    float threshold = *floats_at(call, nms->threshold);
    Int *positions = (Int *)pointer_at(call, nms->positions) + index * nms->bound, count = 0;
    Boxes *kept = take(call, workspace, ceil_div(bound, LANES) * sizeof(Boxes));
    if (!kept) return;
    // The bound is often reached early, so the candidates are ranked in ever longer prefixes.
    for (Int next = 0, wanted = 2 * bound + FIRST_RANKED; count < bound; wanted *= RANKED_GROWTH) {
        Int found;
        const Ranked *best =
            rank_row(call, workspace, &contest.ranking, contest.scores, min_int(wanted, contest.most), &found);
        if (!best) return;
        for (; next < found && count < bound; next++) {
            if (next % BOXES_BETWEEN_POLLS == 0 && must_stop(call, workspace)) return;
            const Boxes box = in_every_lane(contest.boxes + 4 * best[next].position, offset);
            if (nms->lines_collide && box.area[0] == 0 ? is_suppressed(&box, kept, count, threshold, offset, true)
                                                       : is_suppressed(&box, kept, count, threshold, offset, false))
                continue;
            append_box(kept, count, &box);
            positions[count++] = best[next].position;
            if (threshold > 0.5f) threshold *= decay;
        }
        if (found < wanted) break;
    }
    memset(positions + count, 0, (nms->bound - count) * sizeof(Int));
    ((Int *)pointer_at(call, nms->counts))[index] = count;
}

static void matrix_nms_task(const void *argument, Int index, Workspace *workspace) {
    const Job *job = argument;
    const Call *call = job->call;
    const MatrixNms *nms = job->command;
    const Contest contest = contest_at(call, &nms->candidates, index);
    const float offset = nms->candidates.offset, sigma = nms->sigma;
    float *out = floats_at(call, nms->out) + index * nms->candidates.count;
    fill_floats(out, -INFINITY, nms->candidates.count);
    Int found;
    const Ranked *best = rank_row(call, workspace, &contest.ranking, contest.scores, contest.most, &found);
    Boxes *better = best ? take(call, workspace, ceil_div(found, LANES) * sizeof(Boxes)) : NULL;
    if (!better) return;
    for (Int next = 0; next < found; next++) {
        if (next % BOXES_BETWEEN_POLLS == 0 && must_stop(call, workspace)) return;
        const Int position = best[next].position;
        Boxes box = in_every_lane(contest.boxes + 4 * position, offset);
        Vec least = splat(!nms->is_gaussian);  // of the factors, or of their logarithms
        for (Int i = 0; i * LANES < next; i++) {
            const Vec overlaps = overlaps_of(&box, &better[i], offset, false), worst = better[i].worst;
            const Vec factors = nms->is_gaussian
                                    ? (rounded_product(worst, worst) - rounded_product(overlaps, overlaps)) * sigma
                                    : (1 - overlaps) / (1 - worst);
            least = choose(factors < least, factors, least);
            box.worst = at_least(box.worst, overlaps);
        }
        box.worst = splat(max_lanes(box.worst));
        append_box(better, next, &box);
        const float factor = -max_lanes(-least);
        out[position] = contest.scores[position] * (nms->is_gaussian ? expf(factor) : factor);
    }
}

static void run_greedy_nms(const Call *call, const void *command) {
    const Candidates *candidates = &((const GreedyNms *)command)->candidates;
    run_tasks(call, greedy_nms_task, &(Job){call, command}, candidates->images * candidates->classes);
}

static void run_matrix_nms(const Call *call, const void *command) {
    const Candidates *candidates = &((const MatrixNms *)command)->candidates;
    run_tasks(call, matrix_nms_task, &(Job){call, command}, candidates->images * candidates->classes);
}
