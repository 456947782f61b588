"""The differential fuzzer on every target, and on faults that it must notice."""

import argparse
import os

import numpy as np
import pytest

import lite_core as lite
from tests.fuzzer import reference, workers
from tests.fuzzer.generator import generate
from tests.fuzzer.judge import judge, wrong_elements
from tests.fuzzer.shrinker import as_text, shrink
from tests.fuzzer.trial import try_seed
from tests.onnx.graphs import parsed, reference_session

f32 = np.float32


def test_generated_graphs_give_the_right_answers(target):
    context = lite.Context(target)
    seeds = range({"cpu": 60, "host": 20}.get(target, 3))  # the others compile each graph's kernels
    reports = [report for _, report in (try_seed(seed, context) for seed in seeds) if report]
    assert not reports, "\n".join(reports)


def test_onnx_runtime_is_within_the_radius_of_the_float64_run():
    for seed in range(60, 100):
        case = generate(seed)
        session = reference_session(case.model.SerializeToString())
        for feed, values in zip(case.feeds, case.runs):
            for output, result in zip(case.model.graph.output, session.run(None, feed)):
                assert not wrong_elements(result, values[output.name]).any(), seed


@pytest.mark.parametrize(
    ("body", "k", "x", "right", "wrong"),
    [
        ("q = Div(x, k) y = Floor(q)", 41.0, [41, 82], [1, 2], [0, 1]),
        ("y = Div(x, k)", 41.0, [41], [0.99999994], [0.9999]),
        ("s = Add(x, k) y = Sub(s, k)", 12582912.0, [0.7], [1], [0.7]),
        ("s = Add(x, k) y = Log(s)", 1e-38, [0], [-87.49823], [-np.inf]),
        ("y = Softmax(x)", 0, [0, -90], [1, 8.194e-40], [1.001, 0]),
        ("y = Relu(x)", 0, [np.nan, 1], [np.nan, 1], [0, np.nan]),
        ("t = Tanh(x) y = Ceil(t)", 0, [-1, 1], [0, 1], [1, 0]),
    ],
)
def test_the_judge_tells_rounding_from_error(body, k, x, right, wrong):
    model = parsed(f"(float[n] x) => (float y) {{ {body} }}", k=f32(k))
    [values] = reference.run(model, [{"x": f32(x)}])
    assert not wrong_elements(f32(right), values["y"]).any()
    assert wrong_elements(f32(wrong), values["y"]).all()


def test_a_huge_value_excuses_only_the_outputs_that_depend_on_it(rng):
    x, w = rng.normal(size=(1, 8, 6, 6)).astype(f32), rng.normal(size=(1, 8, 3, 3)).astype(f32)
    x[0, 0, 0, 0] = 1e30
    [values] = reference.run(parsed("(float[1,8,6,6] x) => (float y) { y = Conv(x, w) }", w=w), [{"x": x}])
    wrong = wrong_elements(f32(values["y"].centre + 0.01), values["y"])
    assert wrong.ravel().tolist() == [False] + [True] * 15


def test_a_fault_is_shrunk_to_its_op(register):
    register(lite_converters=lambda format: {"Erf": lambda b, x: b.unary("tanh", x)} if format == "onnx" else None)
    cases = (case for case in map(generate, range(200)) if "Erf" in {node.op_type for node in case.model.graph.node})
    case = next(case for case in cases if judge(case, "host").is_failure)
    small, verdict = shrink(case, judge(case, "host"), lambda case: judge(case, "host"))
    assert verdict.kind == "wrong"
    assert [node.op_type for node in small.model.graph.node] == ["Erf"]
    assert "Erf" in as_text(small)


def die_at_seed_one(seed, options):
    return os._exit(1) if seed == 1 else ("right", "")


@pytest.mark.slow
def test_a_long_run_outlives_a_crash():
    options = argparse.Namespace(start=0, count=3, jobs=1, seconds=600)
    assert [kind for kind, _ in workers.results(options, die_at_seed_one)] == ["right", "crash", "right"]
