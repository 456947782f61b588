"""What runs a session's calls, and the one that runs them on Lite."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

import lite_core as lite
from lite_onnx.ort import arrays, errors
from lite_onnx.ort.devices import CPU, CUDA, HOST, OrtDevice
from lite_onnx.ort.metadata import Description, OrtEpAssignedNode, OrtEpAssignedSubgraph
from lite_onnx.ort.options import RunOptions
from lite_onnx.ort.profiling import Profiler
from lite_onnx.ort.providers import Choice, Providers
from lite_onnx.ort.values import OrtValue

Feed = Mapping[str, Any]
Fetches = Mapping[str, OrtValue | OrtDevice]
"""For each output that is wanted, the value to write it to, or the device for a new one."""

_GPU_ALIGNMENT = 16  # the cuda target shares no memory that is less aligned


class Engine(Protocol):
    description: Description
    providers: Providers
    device: OrtDevice
    """Where it takes values without a copy."""
    profiling_start_ns: int

    def run(self, names: Sequence[str] | None, feed: Feed, options: RunOptions | None) -> list[Any]: ...
    def run_into(self, fetches: Fetches, feed: Feed, options: RunOptions | None) -> list[OrtValue]: ...
    def assignment(self) -> Sequence[OrtEpAssignedSubgraph]: ...
    def end_profiling(self) -> str: ...


def require_inputs(description: Description, feed: Feed) -> None:
    if missing := [x.name for x in description.inputs if x.name not in feed and not x.type.startswith("optional")]:
        raise errors.misuse(f"Required inputs ({missing}) are missing from input feed ({list(feed)}).", ValueError)


class LiteEngine:
    def __init__(
        self, predictor: lite.Predictor, description: Description, choice: Choice, profiler: Profiler | None
    ) -> None:
        self.predictor = predictor
        self.description, self.providers, self.device = description, choice.in_use, choice.device
        self.profiling_start_ns = profiler.start_ns if profiler else 0
        self._profiler = profiler
        self._inputs = [(port.name, port.dtype) for port in predictor.inputs]
        self._types = {port.name: port.dtype for port in (*predictor.inputs, *predictor.overridable)}
        self._scalars = [port.name for port in (*description.inputs, *description.overridable) if not port.shape]
        self._positions = {port.name: position for position, port in enumerate(predictor.outputs)}

    def run(self, names: Sequence[str] | None, feed: Feed, options: RunOptions | None) -> list[Any]:
        positions = self._positions_of(names) if names else None
        if options is None and self._profiler is None and (plain := self._plain_arrays(feed)) is not None:
            try:
                outputs = self.predictor.run(*plain)
            except (lite.ShapeError, lite.UnsupportedError):
                if not self._with_true_scalars(feed):
                    raise
                outputs = self._call(self.predictor.run, feed, options)
        else:
            outputs = self._call(self.predictor.run, feed, options)
        return [outputs[position] for position in positions] if positions else outputs

    def run_into(self, fetches: Fetches, feed: Feed, options: RunOptions | None) -> list[OrtValue]:
        positions = self._positions_of(list(fetches))
        bound = {name: value for name, value in fetches.items() if isinstance(value, OrtValue)}
        shared = {name: buffer for name, value in bound.items() if (buffer := self._as_buffer(value)) is not None}
        results = self._call(lambda inputs: self.predictor.run_into(shared, inputs), feed, options)
        self.predictor.context.synchronize()
        values = []
        for (name, wanted), position in zip(fetches.items(), positions):
            if isinstance(wanted, OrtDevice):
                wanted = OrtValue(arrays.of_tensor(results[position], wanted))
            elif name not in shared:
                deliver(name, arrays.of_tensor(results[position], arrays.device_of(wanted._array)), wanted)
            values.append(wanted)
        return values

    def assignment(self) -> Sequence[OrtEpAssignedSubgraph]:
        nodes: dict[str, dict[OrtEpAssignedNode, None]] = {}
        for op in self.predictor.placement:
            for origin in op.origins:
                if origin.op not in ("input", "output", "weight"):
                    domain, _, operator = origin.op.rpartition(".")
                    provider = CUDA if op.target.startswith("cuda") else CPU
                    nodes.setdefault(provider, {})[OrtEpAssignedNode(origin.name, domain, operator)] = None
        return [OrtEpAssignedSubgraph(provider, list(assigned)) for provider, assigned in nodes.items()]

    def end_profiling(self) -> str:
        profiler, self._profiler = self._profiler, None
        return profiler.end() if profiler else ""

    def _plain_arrays(self, feed: Feed) -> list[np.ndarray] | None:
        """The inputs in order, if each is an array of the right type. Most calls are so, and some are tiny."""
        inputs = []
        for name, dtype in self._inputs:
            given = feed.get(name)
            if type(given) is not np.ndarray or given.dtype != dtype:
                return None
            inputs.append(given)
        return inputs if len(inputs) == len(feed) else None

    def _positions_of(self, names: Sequence[str]) -> list[int]:
        if isinstance(names, str):
            raise errors.misuse(f"output_names is a list of names, such as [{names!r}]", TypeError)
        try:
            return [self._positions[name] for name in names]
        except KeyError as unknown:
            raise lite.InputError(f"Invalid output name: {unknown}; the outputs are {list(self._positions)}") from None

    def _call(self, run: Callable[[Feed], list[Any]], feed: Feed, options: RunOptions | None) -> list[Any]:
        require_inputs(self.description, feed)
        given = {**feed, **options._adapter_inputs()} if options else feed
        inputs = {name: self._checked(name, value) for name, value in given.items()}
        if options is None:
            return self._attempt(run, inputs)
        with lite.CancelScope() as scope, options._stopped_by(scope.cancel):
            try:
                return self._attempt(run, inputs)
            except lite.CancelledError:
                if scope.cancelled:  # and not only a scope of the caller's own
                    raise lite.CancelledError("Exiting due to terminate flag being set to true.") from None
                raise

    def _attempt(self, run: Callable[[Feed], list[Any]], inputs: Feed) -> list[Any]:
        try:
            if (profiler := self._profiler) is None:
                return run(inputs)
            profiler.time_ops(self.predictor, inputs)
            with profiler.span("model_run"):
                return run(inputs)
        except (lite.ShapeError, lite.UnsupportedError):
            if not (inputs := self._with_true_scalars(inputs)):
                raise
        return self._attempt(run, inputs)

    def _checked(self, name: str, given: Any) -> object:
        """Only a list is cast to the declared type."""
        if (dtype := self._types.get(name)) is None:
            raise lite.InputError(f"Invalid input name: {name}; the inputs are {list(self._types)}")
        if type(given) is np.ndarray and given.dtype == dtype:
            return given
        if isinstance(given, list):
            try:
                return np.array(given, dtype)
            except (OverflowError, TypeError, ValueError) as error:
                raise errors.misuse(f'input "{name}" is not an array of {dtype}: {error}') from None
        if isinstance(given, OrtValue):
            if (array := given._array).dtype != dtype or given._is_foreign_to_numpy:
                raise lite.InputError(f'input "{name}": expected {dtype}, got {given.data_type()}')
            is_usable = isinstance(array, np.ndarray) or (array.size and arrays.device_of(array) == self.device)
            return array if is_usable else arrays.moved(array, HOST)
        if isinstance(given, np.ndarray) and given.dtype.newbyteorder("=") != dtype:
            raise lite.InputError(f'input "{name}": expected {dtype}, got {given.dtype}')
        return given

    def _with_true_scalars(self, inputs: Feed) -> dict[str, Any]:
        """Many of ONNX Runtime's operators take one element of any rank for a scalar. Empty if there is none such."""
        given = {name: inputs[name] for name in self._scalars if name in inputs}
        changed = {name: x.reshape(()) for name, x in given.items() if getattr(x, "size", 0) == 1 and x.ndim}
        return changed and {**inputs, **changed}

    def _as_buffer(self, value: OrtValue) -> np.ndarray | lite.Tensor | None:
        """The value's memory, if the predictor can write to it."""
        if isinstance(array := value._array, np.ndarray):
            return array
        if arrays.device_of(array) == self.device and array.size and arrays.address_of(array) % _GPU_ALIGNMENT == 0:
            return lite.Tensor.from_dlpack(array, self.predictor.context)
        return None


def deliver(name: str, result: arrays.Array, bound: OrtValue) -> None:
    """Copy an output to the value that it is bound to."""
    if (result.shape, result.dtype) != (bound._array.shape, bound._array.dtype):
        given, room = (f"{array.dtype}{list(array.shape)}" for array in (result, bound._array))
        raise lite.InputError(f'the result is {given}, so it cannot go in output "{name}", which is {room}')
    arrays.copy_into(bound._array, result)
