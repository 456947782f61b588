"""ONNX Runtime's Python API, for scripts that were written against it."""

from __future__ import annotations

import enum
import os
import warnings
from collections.abc import Mapping, Sequence

import attrs
import numpy as np
from numpy.typing import ArrayLike

import lite_core as lite
from lite_core.graph import Signature

API_VERSION = "1.22.0"

_CPU, _CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
_TYPE_NAMES = {"float32": "float", "float64": "double"}

_ConfiguredProvider = tuple[str, Mapping[str, object]]
Provider = str | _ConfiguredProvider


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


@attrs.define(kw_only=True)
class SessionOptions:
    """`intra_op_num_threads` is Lite's `threads`, with 0 for the default. The rest only tune ONNX Runtime."""

    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL

    def add_session_config_entry(self, key: str, value: str) -> None:
        """Accepted and ignored."""


@attrs.frozen
class NodeArg:
    """An input or output. An open axis is a string."""

    name: str
    shape: list[int | str]
    type: str


@attrs.frozen
class ModelMetadata:
    custom_metadata_map: dict[str, str]


class _MissingInputError(lite.InputError, ValueError):
    """ONNX Runtime raises a ValueError for this mistake alone."""


def get_available_providers() -> list[str]:
    return [_CUDA, _CPU] if get_device() == "GPU" else [_CPU]


def get_device() -> str:
    try:
        lite.Context("cuda")
    except lite.TargetError:
        return "CPU"
    return "GPU"


def set_default_logger_severity(level: int) -> None:
    """Accepted and ignored: Lite logs nothing."""


class InferenceSession:
    """A model from a path or from bytes, on the first of `providers` that works here."""

    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes,
        sess_options: SessionOptions | None = None,
        providers: Sequence[Provider] | None = None,
        provider_options: Sequence[Mapping[str, object]] | None = None,
    ) -> None:
        self._options = sess_options or SessionOptions()
        threads = max(self._options.intra_op_num_threads, 0) or None
        context = _open(_with_options(providers or (), provider_options), threads)
        if isinstance(path_or_bytes, bytes):
            from lite_onnx.reader import read_bytes  # as late as in the package's `__init__`

            try:
                model = read_bytes(path_or_bytes, lite.plugins.converters("onnx"))
            except MemoryError:
                raise lite.LimitError("out of memory while reading the model") from None
            self.predictor = lite.Predictor(model, target=context, threads=threads)
            model.graph.release()  # or a second copy of the weights would wait for the collector
        else:
            self.predictor = lite.load(path_or_bytes, target=context, threads=threads)
        self._input_types = {port.name: port.dtype for port in (*self.predictor.inputs, *self.predictor.overridable)}
        self._required = [port.name for port in self.predictor.inputs if not port.is_optional]
        self._positions = {port.name: position for position, port in enumerate(self.predictor.outputs)}

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, ArrayLike], run_options: None = None
    ) -> list[np.ndarray]:
        """The outputs that are named, or all of them. Arrays must have exactly the types that the model declares."""
        if missing := [name for name in self._required if name not in input_feed]:
            raise _MissingInputError(f"the inputs {missing} are missing from the feed, which has {list(input_feed)}")
        for name, given in input_feed.items():
            dtype = self._input_types.get(name)
            if dtype is not None and isinstance(given, np.ndarray) and given.dtype.name != dtype.name:
                raise lite.InputError(f'input "{name}": expected {dtype}, got {given.dtype}')
        if unknown := [name for name in output_names or () if name not in self._positions]:
            raise lite.InputError(f"{unknown} are not among the model's outputs, which are {list(self._positions)}")
        outputs = self.predictor.run(input_feed)
        return [outputs[self._positions[name]] for name in output_names] if output_names else outputs

    def get_inputs(self) -> list[NodeArg]:
        return [
            attrs.evolve(described, type=f"optional({described.type})") if port.is_optional else described
            for port, described in zip(self.predictor.inputs, _described(self.predictor.inputs))
        ]

    def get_overridable_initializers(self) -> list[NodeArg]:
        return _described(self.predictor.overridable)

    def get_outputs(self) -> list[NodeArg]:
        return _described(self.predictor.outputs)

    def get_providers(self) -> list[str]:
        return [_CUDA, _CPU] if self.predictor.context.target.startswith("cuda") else [_CPU]

    def get_modelmeta(self) -> ModelMetadata:
        return ModelMetadata(dict(self.predictor.metadata))

    def get_session_options(self) -> SessionOptions:
        return self._options


def _described(ports: Sequence[Signature]) -> list[NodeArg]:
    return [NodeArg(p.name, list(p.shape), f"tensor({_TYPE_NAMES.get(p.dtype.name, p.dtype.name)})") for p in ports]


def _with_options(
    providers: Sequence[Provider], options: Sequence[Mapping[str, object]] | None
) -> list[_ConfiguredProvider]:
    if isinstance(providers, str):
        providers = [providers]
    if options and len(options) != len(providers):
        raise lite.InputError(f"{len(options)} provider options are given for {len(providers)} providers")
    separate = options or [{}] * len(providers)
    pairs = [(entry, own) if isinstance(entry, str) else entry for entry, own in zip(providers, separate)]
    for pair in pairs:
        if not (isinstance(pair, tuple | list) and len(pair) == 2 and isinstance(pair[1], Mapping)):
            raise lite.InputError(f"a provider is a name, or a name and a dictionary of options, not {pair!r}")
    return pairs


def _open(providers: Sequence[_ConfiguredProvider], threads: int | None) -> lite.Context:
    """As ONNX Runtime does, pass over an unusable provider with a warning."""
    for name, options in providers:
        if name == _CPU:
            break
        problem = f"Lite has only {_CUDA} and {_CPU}"
        if name == _CUDA:
            try:
                return lite.Context(f"cuda:{options.get('device_id', 0)}")
            except lite.TargetError as error:
                problem = str(error)
        warnings.warn(f"{name} is not used: {problem}", stacklevel=3)
    return lite.Context("cpu", threads=threads)
