"""Finding the best path through a lattice of scores."""

import attrs
import numpy as np

from lite_core import InputError, Param, TensorType
from lite_core.sizes import data_dependent, require, require_equal
from lite_paddle.ops.sequence import checked_lengths


def _best_paths(
    emissions: np.ndarray,
    starts: np.ndarray,
    lengths: np.ndarray,
    transitions: np.ndarray,
    first: np.ndarray,
    last: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Viterbi over all sequences at once. Gives each sequence's best score, and the tag of each row.

    `transitions` is [from, to]; `first` and `last` score the tags that a path begins and ends with.
    """
    order = np.argsort(-lengths, kind="stable")  # so that the sequences still running are always a prefix
    starts, running = starts[order], (lengths[:, None] > np.arange(lengths.max(initial=0))).sum(0).tolist()
    scores = np.tile(first, (len(starts), 1))
    history: list[np.ndarray] = []
    for t, count in enumerate(running):
        # Take only the maxima, over the outermost axis, where NumPy is fastest. Backtracking finds the argmax.
        best = (
            np.add(history[-1][:count].T[:, :, None], transitions[:, None], order="C").max(0) if t else scores[:count]
        )
        history.append(best + emissions[starts[:count] + t])
        scores[:count] = history[-1]
    scores += last
    current, tags, arriving = scores.argmax(1), np.zeros(len(emissions), np.int64), transitions.T.copy()
    for t, count in reversed(list(enumerate(running))):
        tags[starts[:count] + t] = current[:count]
        if t:
            current[:count] = (history[t - 1][:count] + arriving[current[:count]]).argmax(1)
    return scores.max(1)[np.argsort(order)], tags


def _require_tags(emissions: TensorType, rank: int, transitions: TensorType, extra_rows: int) -> None:
    problem = ("transitions {} do not fit emissions {}", transitions.shape, emissions.shape)
    require(emissions.rank == rank and transitions.rank == 2 and emissions.shape[-1] != 0, *problem)
    require_equal(transitions.shape[0], emissions.shape[-1] + extra_rows, *problem)
    require_equal(transitions.shape[1], emissions.shape[-1], *problem)


@attrs.frozen(eq=False, repr=False)
class CrfDecodingParam(Param):
    """The best tag for each row of LoD emissions. The transitions' first two rows score beginnings and ends."""

    ops = ("crf_decoding",)

    def infer(self, emissions: TensorType, transitions: TensorType, offsets: TensorType) -> TensorType:
        _require_tags(emissions, 2, transitions, extra_rows=2)
        return TensorType(np.int64, emissions.shape[:1])

    def reference(self, emissions: np.ndarray, transitions: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        lengths = checked_lengths(offsets, len(emissions))
        return _best_paths(emissions, offsets[:-1], lengths, transitions[2:], transitions[0], transitions[1])[1]


@attrs.frozen(eq=False, repr=False)
class ViterbiParam(Param):
    """The best score and path for padded emissions. With `has_end_tags`, the last two tags mean stop and start."""

    ops = ("viterbi_decode",)

    has_end_tags: bool

    def infer(self, emissions: TensorType, transitions: TensorType, lengths: TensorType) -> tuple[TensorType, ...]:
        _require_tags(emissions, 3, transitions, extra_rows=0)
        batch = require_equal(
            emissions.shape[0], lengths.size, "lengths {} do not fit {}", lengths.shape, emissions.shape
        )
        return emissions.with_shape([batch]), TensorType(np.int64, [batch, data_dependent("longest")])

    def reference(self, emissions: np.ndarray, transitions: np.ndarray, lengths: np.ndarray) -> tuple[np.ndarray, ...]:
        (batch, steps, count), lengths = emissions.shape, lengths.ravel()
        if ((lengths < 0) | (lengths > steps)).any():
            raise InputError(f"lengths {lengths.tolist()} do not fit in {steps} steps")
        ends = transitions[[-1, -2]] if self.has_end_tags else np.zeros((2, count), transitions.dtype)
        scores, tags = _best_paths(emissions.reshape(-1, count), np.arange(batch) * steps, lengths, transitions, *ends)
        return scores, tags.reshape(batch, steps)[:, : lengths.max(initial=0)]


@attrs.frozen(eq=False, repr=False)
class BacktrackParam(Param):
    """For parents[steps, batch, beams]: the beam that each final beam came from at every step."""

    ops = ("gather_tree",)

    def infer(self, parents: TensorType) -> TensorType:
        require(parents.rank == 3 and parents.dtype.kind == "i", "{} does not hold the parents of beams", parents)
        return parents

    def reference(self, parents: np.ndarray) -> np.ndarray:
        if ((parents[1:] < 0) | (parents[1:] >= parents.shape[2])).any():
            raise InputError(f"a parent is not one of the {parents.shape[2]} beams")
        beams = np.broadcast_to(np.arange(parents.shape[2]), parents.shape).copy()
        for t in range(len(parents) - 1, 0, -1):
            beams[t - 1] = np.take_along_axis(parents[t], beams[t], 1)
        return beams
