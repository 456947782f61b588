"""The verdict on a case.

An element is right if it is within the float64 run's radius of that run, or of ONNX Runtime's result. So a target may
round differently, may share a reading of the specification with ONNX Runtime, and need not share its mistakes.
"""

import tempfile
import traceback
from pathlib import Path
from typing import NamedTuple

import numpy as np

import lite_core as lite
from tests.onnx.graphs import reference_session, saved


class Verdict(NamedTuple):
    kind: str
    """"right", "wrong" or "error", or "invalid" for a model that ONNX Runtime does not run."""
    detail: str = ""

    @property
    def is_failure(self):
        return self.kind in ("wrong", "error")


def _is_within(actual, centre, radius):
    if actual.dtype.kind != "f":
        return (actual == centre) | (np.abs(np.subtract(actual, centre, dtype=np.float64)) < 2 * radius)
    ends = centre - radius, centre + radius
    low, high = (end.astype(actual.dtype) for end in ends)
    return ((low <= actual) & (actual <= high)) | (actual == centre) | (np.isnan(actual) & np.isnan(centre))


def wrong_elements(actual, ball, peer=None):
    with np.errstate(all="ignore"):
        is_right = _is_within(actual, ball.centre, ball.radius) | ~(np.isfinite(ball.radius) | np.isnan(ball.centre))
        if peer is not None and peer.shape == actual.shape:
            is_right |= _is_within(actual, peer, ball.radius)
    return ~is_right


def _difference(actual, ball, peer):
    if (actual.dtype, actual.shape) != (ball.dtype, ball.shape):
        is_as_peer = (actual.dtype, actual.shape) == (peer.dtype, peer.shape)
        return None if is_as_peer else f"is {actual.dtype}{list(actual.shape)}, not {ball.dtype}{list(ball.shape)}"
    wrong = wrong_elements(actual, ball, peer)
    if not wrong.any():
        return None
    at = tuple(np.argwhere(wrong)[0].tolist())
    theirs = peer[at] if peer.shape == actual.shape else "another shape"
    return (
        f"has {wrong.sum()} of {wrong.size} wrong: {list(at)} is {actual[at]!s}, ONNX Runtime gives {theirs!s}, "
        f"and float64 {ball.centre[at]:.9g} ± {ball.radius[at]:.2g}"
    )


def judge(case, target):
    """`target` is a name or a `Context`. One predictor takes all the calls, so that it has to follow their sizes."""
    with tempfile.TemporaryDirectory() as folder:
        path = saved(case.model, Path(folder))
        try:
            session = reference_session(path)
            peers = [session.run(None, feed) for feed in case.feeds]
        except Exception as error:  # its errors share no narrower base
            return Verdict("invalid", str(error))
        try:
            predictor = lite.load(path, target=target)
            results = [predictor.run(feed) for feed in case.feeds]
        except Exception as error:
            place = traceback.extract_tb((error.__cause__ or error).__traceback__)[-1]
            return Verdict("error", f"{type(error).__name__} in {Path(place.filename).name}:{place.lineno}: {error}")
    for call, (actuals, values, peer_outputs) in enumerate(zip(results, case.runs, peers)):
        for output, actual, peer in zip(case.model.graph.output, actuals, peer_outputs, strict=True):
            if difference := _difference(actual, values[output.name], peer):
                return Verdict("wrong", f"in call {call}, {output.name} {difference}")
    return Verdict("right")
