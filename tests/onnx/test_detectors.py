"""The ends of detectors, as exporters write them, give ONNX Runtime's boxes without leaving the target."""

import collections

import numpy as np
import pytest

import lite_core as lite
from lite_core.runtime.steps import EagerStep
from tests.graphs import graph_of
from tests.onnx.graphs import check, parsed, saved

CONSTANTS = {
    **{name: np.int64([n]) for name, n in {"zero": 0, "one": 1, "two": 2, "five": 5, "nine": 9, "last": -1}.items()},
    "endless": np.int64([2**63 - 1]),
    "front": np.int64([0, 1]),
    "half": np.float32([0.5]),
    "least": np.float32(0.25),
    "unit": np.float32(1),
    "none": np.int64(0),
    "nothing": np.int64([]),
}
# torchvision's `batched_nms`, which gives `kept`
BATCHED_NMS = """
    size = Size(found)
    is_empty = Equal(size, none)
    kept = If(is_empty) <
        then_branch = empty () => (int64 no_boxes) { no_boxes = Identity(nothing) },
        else_branch = some () => (int64 survivors) {
            far = ReduceMax<keepdims=0>(found)
            step = Add(far, unit)
            classes = CastLike(labels, found)
            shifts = Mul(classes, step)
            column = Unsqueeze(shifts, one)
            apart = Add(found, column)
            batch = Unsqueeze(apart, zero)
            marks = Unsqueeze(values, front)
            rows = NonMaxSuppression(batch, marks, endless, half)
            third = Gather<axis=1>(rows, two)
            survivors = Squeeze(third, one)
        }>
"""
RESULTS = "y = Gather(found, best) s = Gather(values, best) c = Gather(labels, best)"


def one_class(i):
    """A threshold, and then at most the best nine, as in torchvision's SSD."""
    return f"""
        label{i} = Constant<value_int={i}>()
        column{i} = Gather<axis=1>(scores, label{i})
        passes{i} = Greater(column{i}, least)
        first{i} = NonZero(passes{i})
        again{i} = NonZero(passes{i})
        rows{i} = Transpose(first{i})
        same{i} = Transpose(again{i})
        own{i} = GatherND(column{i}, rows{i})
        places{i} = GatherND(boxes, same{i})
        count{i} = Shape(own{i})
        both{i} = Concat<axis=0>(nine, count{i})
        k{i} = ReduceMin(both{i})
        values{i}, order{i} = TopK(own{i}, k{i})
        found{i} = Gather(places{i}, order{i})
        labels{i} = Expand(label{i}, k{i})
    """


def ssd(boxes="n", ending="best = Slice(kept, zero, five)"):
    joined = (f"{name} = Concat<axis=0>({name}0, {name}1, {name}2)" for name in ("found", "values", "labels"))
    body = " ".join([*map(one_class, range(3)), *joined, BATCHED_NMS, ending, RESULTS])
    return f"(float[{boxes},4] boxes, float[{boxes},3] scores) => (float y, float s, int64 c) {{ {body} }}"


def boxes_of(rng, *shape):
    """Whole corners make ties and exact thresholds common."""
    corners = rng.integers(0, 12, (*shape, 2))
    return np.concatenate([corners, corners + rng.integers(0, 9, (*shape, 2))], -1).astype(np.float32)


def kinds_of_scores(rng, *shape):
    """Few pass, none, all with ties, and some that are not finite."""
    usual = rng.random(shape, np.float32)
    spoilt = np.where(rng.random(shape) < 0.3, rng.choice(np.float32([np.nan, np.inf, -np.inf]), shape), usual)
    return usual * 0.3, usual * 0, np.round(usual * 3) + 1, spoilt


def nodes_of(predictor):
    return [node for graph in graph_of(predictor).walk() for node in graph.nodes]


def steps_of(predictor):
    return collections.Counter(node.op for node in nodes_of(predictor) if node.op in ("read_sizes", "if"))


@pytest.mark.parametrize("boxes", ["40", "n"])
def test_an_ssd_reads_one_count_for_all_its_classes(boxes, sweep_target, tmp_path, rng):
    counts = [40] if boxes == "40" else [40, 0, 1, 7]
    calls = [(boxes_of(rng, n), scores) for n in counts for scores in kinds_of_scores(rng, n, 3)]
    predictor = check(saved(parsed(ssd(boxes), **CONSTANTS), tmp_path), *calls, target=sweep_target, strict=True)
    if sweep_target != "host":
        assert steps_of(predictor) == {"read_sizes": 1}


ENDINGS = {
    "best = Slice(kept, zero, five)": 5,
    "a = Slice(kept, zero, two) b = Slice(kept, zero, five) best = Concat<axis=0>(a, b)": 5,
    "best = Identity(kept)": 27,
    "best = Slice(kept, two, five)": 27,
    "best = Slice(kept, last, endless)": 27,
    "a = Slice(kept, zero, five) b = Slice(kept, last, endless) best = Concat<axis=0>(a, b)": 27,
    "a = Slice(kept, zero, five) n = Shape(kept) b = Mul(a, n) best = Mod(b, n)": 27,
    "n = Shape(kept) a, b = TopK(kept, n) best = Slice(a, zero, five)": 27,
}


@pytest.mark.parametrize(("ending", "bound"), ENDINGS.items())
def test_a_suppression_stops_early_only_if_just_its_first_boxes_are_used(ending, bound, tmp_path, rng):
    calls = [(boxes_of(rng, 40), scores) for scores in kinds_of_scores(rng, 40, 3)[::2]]
    predictor = check(saved(parsed(ssd("40", ending), **CONSTANTS), tmp_path), *calls, strict=True)
    assert [node.param.bound for node in nodes_of(predictor) if node.op == "greedy_nms"] == [bound]


@pytest.mark.parametrize("centres", [0, 1])
def test_suppression_takes_batches_and_settings_that_come_with_the_call(centres, sweep_target, tmp_path, rng):
    source = f"""(float[b,n,4] boxes, float[b,c,n] scores, int64[1] most, float[1] overlap, float[1] score)
        => (int64 y) {{ y = NonMaxSuppression<center_point_box={centres}>(boxes, scores, most, overlap, score) }}"""
    calls = [
        (boxes_of(rng, b, n)[..., order], scores, np.int64([most]), np.float32([overlap]), np.float32([score]))
        for b, c, n, most, overlap, score, order in [
            (2, 3, 30, 2**63 - 1, 0.5, 0.25, [0, 1, 2, 3]),
            (1, 2, 9, 3, 0, 1, [2, 1, 0, 3]),
            (3, 1, 5, -1, 1, 0, [0, 1, 2, 3]),
            (2, 2, 0, 4, 0.5, 0, [0, 1, 2, 3]),
        ]
        for scores in kinds_of_scores(rng, b, c, n)
    ]
    check(saved(parsed(source), tmp_path), *calls, target=sweep_target, strict=True)


def test_a_score_that_equals_its_threshold_does_not_pass(tmp_path, rng):
    source = "(float[1,3,4] b, float[1,2,3] s) => (int64 y) { y = NonMaxSuppression(b, s, nine, unit, least) }"
    scores = np.nextafter(np.float32(0.25), np.float32([[[0, 0.25, 1], [1, 1, 0.25]]]))
    check(saved(parsed(source, **CONSTANTS), tmp_path), (boxes_of(rng, 1, 3), scores), strict=True)


def test_regions_are_pooled_by_level_after_one_read(sweep_target, tmp_path, rng):
    levels = (
        f"""is{i} = {test}(sizes, least) at{i} = NonZero(is{i}) rows{i} = Squeeze(at{i}, zero)
        own{i} = Gather(boxes, rows{i}) images{i} = Mul(rows{i}, zero)
        pooled{i} = RoiAlign<output_height=2, output_width=2, spatial_scale={0.5**i}>(x, own{i}, images{i})
        column{i} = Unsqueeze(rows{i}, rest) shape{i} = Shape(pooled{i}) index{i} = Expand(column{i}, shape{i})
        y{i + 1} = ScatterElements(y{i}, index{i}, pooled{i})"""
        for i, test in enumerate(("Less", "GreaterOrEqual"))
    )
    source = f"""(float[1,3,9,9] x, float[n,4] boxes, float[n] sizes, float[n,3,2,2] y0)
        => (float y2) {{ {" ".join(levels)} }}"""
    x, path = rng.random((1, 3, 9, 9), np.float32), saved(parsed(source, rest=[1, 2, 3], **CONSTANTS), tmp_path)
    sizes = [rng.random(7, np.float32) * scale for scale in (0.5, 0)]
    calls = [(x, boxes_of(rng, 7) / 2 + np.float32([0, 0, 1, 1]), own, np.ones((7, 3, 2, 2), "f")) for own in sizes]
    predictor = check(path, *calls, target=sweep_target, strict=True)
    if sweep_target != "host":
        assert steps_of(predictor) == {"read_sizes": 1} and "put_along_axis" not in [n.op for n in nodes_of(predictor)]


@pytest.mark.parametrize("shape", [(), (5,), (3, 0), (3, 4, 5)], ids=str)
def test_nonzero_gives_coordinates(shape, sweep_target, tmp_path, rng):
    axes = f"[{','.join('abc'[: len(shape)])}]" if shape else ""
    model = parsed(f"(float{axes} x) => (int64 y) {{ y = NonZero(x) }}")
    x = rng.choice(np.float32([0, -0.0, 0.5, np.nan]), shape)
    [y] = lite.load(saved(model, tmp_path), target=sweep_target, strict=True).run(np.asarray(x))
    np.testing.assert_array_equal(y, np.argwhere(x).T, strict=True)


@pytest.mark.parametrize(
    ("for_nothing", "otherwise", "branches"),
    [
        ("Identity(nothing)", "Add(rows, one)", 0),
        ("Identity(five)", "Add(rows, one)", 1),
        ("Identity(nothing)", "Concat<axis=0>(rows, one)", 1),
        ("Identity(nothing)", "Gather(rows, zero) c = Add(rows, a)", 1),
        ("Identity(nothing)", "Gather(rows, first) c = Add(rows, a)", 1),
    ],
)
def test_a_branch_for_no_rows_is_dropped_only_if_it_changes_nothing(for_nothing, otherwise, branches, tmp_path):
    result = "c" if "c =" in otherwise else "a"
    source = f"""(bool[4] x, int64[1] first) => (int64 y) {{
        at = NonZero(x) rows = Squeeze(at, zero) size = Size(rows) is_empty = Equal(size, none)
        y = If(is_empty) <then_branch = t () => (int64 b) {{ b = {for_nothing} }},
                          else_branch = e () => (int64 {result}) {{ a = {otherwise} }}> }}"""
    calls = [(np.array(x, bool), np.int64([0])) for x in ([0, 1, 1, 0], [0, 0, 0, 0])]
    assert steps_of(check(saved(parsed(source, **CONSTANTS), tmp_path), *calls))["if"] == branches


def test_a_branch_within_a_dropped_one_keeps_its_side(tmp_path):
    source = """(bool[4] x) => (int64[n] y) {
        at = NonZero(x) rows = Squeeze(at, zero) size = Size(rows) is_empty = Equal(size, none)
        y = If(is_empty) <then_branch = t () => (int64[i] a) { a = Identity(nothing) },
                          else_branch = e () => (int64[j] b) {
            b = If(is_empty) <then_branch = u () => (int64[k] c) { c = Identity(five) },
                              else_branch = v () => (int64[m] d) { d = Add(rows, one) }> }> }"""
    calls = [(np.array(x, bool),) for x in ([0, 1, 1, 0], [0, 0, 0, 0])]
    assert not steps_of(check(saved(parsed(source, **CONSTANTS), tmp_path), *calls))["if"]


def resized_twice(scale):
    """As torchvision scales the shorter side of an image, to 40 here."""
    steps = (
        f"""shape{i} = Shape(x{i}) sides{i} = Cast<to=1>(shape{i}) short{i} = ReduceMin(sides{i})
        ratio{i} = Div(forty, short{i}) scale{i} = {scale}(ratio{i}) exact{i} = Mul(sides{i}, scale{i})
        whole{i} = Floor(exact{i}) sizes{i} = Cast<to=7>(whole{i})
        positive{i} = Relu(x{i}) x{i + 1} = Resize<mode="linear">(positive{i}, , , sizes{i})"""
        for i in range(2)
    )
    return parsed(f"(float[h,w] x0) => (float x2) {{ {' '.join(steps)} }}", forty=np.float32(40))


@pytest.mark.parametrize(("scale", "is_eager"), [("Identity", False), ("Sqrt", False), ("Softplus", True)])
def test_exact_arithmetic_on_shapes_is_recorded_ahead_of_the_network(scale, is_eager, tmp_path, rng):
    calls = [(rng.normal(size=(h, w)).astype(np.float32),) for h in range(11, 60) for w in (h, 2 * h, 41)]
    predictor = check(saved(resized_twice(scale), tmp_path), *calls, tolerance=1e-4, strict=True)
    steps = predictor._variants.latest.executable.plan.steps
    assert any(isinstance(step, EagerStep) for step in steps) == is_eager
    assert [kernel.node.op for kernel in steps[-1].kernels].count("relu") == 2


@pytest.mark.parametrize(("source", "reads"), [("Identity(corners)", 1), ("Cast<to=7>(top)", 2)])
def test_the_corners_of_a_crop_are_read_together_unless_they_depend_on_it(source, reads, sweep_target, tmp_path):
    crop = f"""(float[6,6] x, int64[2] corners) => (float y) {{
        start = Slice(corners, zero, one) stop = Add(start, two) rows = Slice(x, start, stop, zero)
        top = ReduceMin<keepdims=0>(rows, zero) others = {source}
        left = Slice(others, one, two) right = Add(left, two) y = Slice(rows, left, right, one) }}"""
    calls = [(np.arange(36, dtype="f").reshape(6, 6) / 8, np.int64(corners)) for corners in ([1, 3], [4, -5], [0, 9])]
    predictor = check(saved(parsed(crop, **CONSTANTS), tmp_path), *calls, target=sweep_target, strict=True)
    assert steps_of(predictor) == {"read_sizes": reads}
