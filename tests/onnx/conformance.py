"""ONNX's own node cases, as an outside judge.

    python -m tests.onnx.conformance cpu            # prints the counts, and fails if a case is wrong
    python -m tests.onnx.conformance cuda -k resize -v

A case counts if it is in the default domain and all its inputs and outputs are tensors of NumPy's own types.
"""

import argparse
import collections
import contextlib
import functools
import signal
import sys
import tempfile
import traceback
import warnings
from pathlib import Path

import numpy as np
import onnx

import lite_core as lite

STRICT, PASSED, REFUSED, RANDOM, WRONG = "strict", "passed", "refused", "random", "WRONG"

_NUMPY_TYPES = {*range(1, 8), *range(9, 14)}
_RANDOM_OPS = {"Bernoulli", "RandomUniform", "RandomUniformLike", "RandomNormal", "RandomNormalLike", "Multinomial"}


@functools.cache
def cases():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        everything = collect_testcases()
    return [case for case in everything if _counts(case.model.graph)]


def _counts(graph):
    are_tensors = all(port.type.tensor_type.elem_type in _NUMPY_TYPES for port in (*graph.input, *graph.output))
    return are_tensors and all(node.domain in ("", "ai.onnx") for node in graph.node)


def _array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def with_constant_inputs(case):
    """The model with all inputs but the first as weights, which is how real models give axes, sizes and scales."""
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    for port, value in list(zip(model.graph.input, case.data_sets[0][0]))[1:]:
        model.graph.initializer.append(onnx.numpy_helper.from_array(_array(value), port.name))
    return model


def _load(model, target):
    """The predictor, and whether `strict` allows it."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        path.write_bytes(model.SerializeToString())
        try:
            return lite.load(path, target=target, strict=True), True
        except lite.PlacementError:
            return lite.load(path, target=target), False


def _compare(case, actual, expected, *, values):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), f"{actual.dtype}{actual.shape}"
    if values and expected.dtype.kind == "f":
        floor = 1e-2 if expected.dtype == np.float16 else 1e-6
        np.testing.assert_allclose(actual, expected, rtol=case.rtol, atol=max(case.atol, floor))
    elif values:
        np.testing.assert_array_equal(actual, expected)


def _drops_out(case):
    """Whether it is a Dropout whose ratio and training mode are both set."""
    inputs = case.data_sets[0][0]
    return case.model.graph.node[0].op_type == "Dropout" and len(inputs) == 3 and all(map(_array, inputs[1:]))


def judge(case, target, *, constants=False):
    """The verdict, and what there is to say about it."""
    is_random = any(node.op_type in _RANDOM_OPS for node in case.model.graph.node) or _drops_out(case)
    try:
        predictor, is_strict = _load(with_constant_inputs(case) if constants else case.model, target)
        for inputs, outputs in case.data_sets[: 1 if constants else None]:
            results = predictor.run(*map(_array, inputs[: 1 if constants else None]))
            for actual, expected in zip(results, outputs, strict=True):
                _compare(case, actual, _array(expected), values=not is_random)
    except (lite.PluginError, lite.TargetError) as error:
        return WRONG, str(error)  # a kernel broke, which is no refusal
    except lite.LiteError as error:
        return REFUSED, " ".join(str(error).partition("model.onnx: ")[2].split()) or str(error)
    except AssertionError as error:
        return WRONG, " ".join(str(error).split())[:300] or traceback.format_exc(-2)
    except Exception:
        return WRONG, traceback.format_exc(-3)
    fallbacks = sorted({placed.op for placed in predictor.placement if placed.target != predictor.context.target})
    return RANDOM if is_random else STRICT if is_strict else PASSED, " ".join(fallbacks)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("target")
    parser.add_argument("-k", default="", help="only the cases whose name has this in it")
    parser.add_argument("-v", action="store_true", help="list the cases that were refused or needed a fallback")
    parser.add_argument("--constants", action="store_true", help="make weights of all inputs but the first")
    parser.add_argument("--part", default="1/1", help="run one of several equal parts, such as 2/4")
    parser.add_argument("--least", type=int, default=0, help="fail unless this many pass")
    parser.add_argument("--least-strict", type=int, default=0, help="fail unless this many pass with strict=True")
    options = parser.parse_args()
    part, parts = map(int, options.part.split("/"))
    context, counts = lite.Context(options.target), collections.Counter()
    chosen = [case for case in cases() if options.k in case.name][part - 1 :: parts]
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # a run that is cut short still gives its counts
    with contextlib.suppress(KeyboardInterrupt):
        for case in chosen:
            verdict, remark = judge(case, context, constants=options.constants)
            counts[verdict] += 1
            if verdict == WRONG or (options.v and verdict != STRICT):
                print(f"{verdict} {case.name}: {remark}", flush=True)
    unrun = len(chosen) - counts.total()
    passed = counts[STRICT] + counts[PASSED]
    print(
        f"onnx {onnx.__version__} on {options.target}: {passed} of {counts.total()} cases pass, {counts[STRICT]} with "
        f"strict=True; {counts[REFUSED]} refused, {counts[RANDOM]} random, {counts[WRONG]} wrong"
        + f"; {unrun} were not run"
        * bool(unrun)
    )
    return counts[WRONG] + unrun > 0 or passed < options.least or counts[STRICT] < options.least_strict


if __name__ == "__main__":
    sys.exit(main())
