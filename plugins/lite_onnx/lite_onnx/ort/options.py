"""`SessionOptions` and `RunOptions`. They only hold settings; `loading` says what each means to Lite."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn

import attrs

import lite_core as lite
from lite_onnx.ort import errors
from lite_onnx.ort.adapters import LoraAdapter
from lite_onnx.ort.devices import OrtEpDevice
from lite_onnx.ort.enums import ExecutionMode, ExecutionOrder, GraphOptimizationLevel, OrtExecutionProviderDevicePolicy
from lite_onnx.ort.values import OrtValue

ChooseDevices = Callable[[Sequence[OrtEpDevice], Mapping[str, str], Mapping[str, str], int], Sequence[OrtEpDevice]]


def _like_default(options: object, field: attrs.Attribute[Any], value: Any) -> object:
    """A setting takes only values of its default's kind, so that a mistake shows where it is made."""
    if not field.init:
        return value
    kind = type(field.default)
    if kind is str and isinstance(value, str | bytes | os.PathLike):
        return os.fsdecode(value)
    if kind is bool and (value is None or hasattr(value, "__bool__")):
        return bool(value)
    if issubclass(kind, int) and hasattr(value, "__index__"):
        return kind(value)
    raise errors.misuse(f"{field.name} takes a value of type {kind.__name__}, not {value!r}", TypeError)


def _add_entry(entries: dict[str, str], key: str, value: str) -> None:
    if not (isinstance(key, str) and isinstance(value, str)):
        raise errors.misuse(f"a config entry's key and value are strings, unlike {key!r} and {value!r}", TypeError)
    if not key:
        raise errors.misuse("a config entry's key is empty")
    entries[key] = value


def _entry(entries: Mapping[str, str], key: str) -> str:
    if key not in entries:
        raise errors.misuse(f"the options have no config entry {key!r}")
    return entries[key]


def _add_value(values: dict[str, OrtValue], name: str, value: OrtValue) -> None:
    if not isinstance(value, OrtValue) or not value.is_tensor():
        raise errors.misuse(f'the initializer "{name}" must be an OrtValue that holds a tensor')
    if name in values:
        raise errors.misuse(f'an initializer "{name}" has been added already')
    values[name] = value


@attrs.define(kw_only=True, eq=False, on_setattr=_like_default)
class SessionOptions:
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
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    optimized_model_filepath: str = ""
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True

    _entries: dict[str, str] = attrs.field(init=False, repr=False, factory=dict)
    _sizes_by_name: dict[str, int] = attrs.field(init=False, repr=False, factory=dict)
    _sizes_by_denotation: dict[str, int] = attrs.field(init=False, repr=False, factory=dict)
    _initializers: dict[str, OrtValue] = attrs.field(init=False, repr=False, factory=dict)
    _external_initializers: dict[str, OrtValue] = attrs.field(init=False, repr=False, factory=dict)
    _files: dict[str, bytes] = attrs.field(init=False, repr=False, factory=dict)
    _libraries: list[str] = attrs.field(init=False, repr=False, factory=list)
    _disabled_optimizers: set[str] = attrs.field(init=False, repr=False, factory=set)
    _providers: dict[str, dict[str, str]] = attrs.field(init=False, repr=False, factory=dict)
    _policy: OrtExecutionProviderDevicePolicy | ChooseDevices | None = attrs.field(init=False, repr=False, default=None)
    _load_is_cancelled: bool = attrs.field(init=False, repr=False, factory=bool)

    def add_session_config_entry(self, key: str, value: str) -> None:
        _add_entry(self._entries, key, value)

    def get_session_config_entry(self, key: str, /) -> str:
        return _entry(self._entries, key)

    def add_free_dimension_override_by_name(self, name: str, size: int, /) -> None:
        self._sizes_by_name[name] = size

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int, /) -> None:
        self._sizes_by_denotation[denotation] = size

    def add_initializer(self, name: str, value: OrtValue, /) -> None:
        """Replace the weight of this name by what `value` holds when a session is made."""
        _add_value(self._initializers, name, value)

    def add_external_initializers(self, names: Sequence[str], values: Sequence[OrtValue], /) -> None:
        """Supply weights that the model keeps in other files, which are then not read."""
        if len(names) != len(values):
            raise errors.misuse(f"{len(values)} initializers are given for {len(names)} names")
        for name, value in zip(names, values):
            _add_value(self._external_initializers, name, value)

    def add_external_initializers_from_files_in_memory(
        self, names: Sequence[str], buffers: Sequence[bytes], lengths: Sequence[int], /
    ) -> None:
        if not len(names) == len(buffers) == len(lengths):
            raise errors.misuse("there must be a buffer and a length for each file's name")
        for name, buffer, length in zip(names, buffers, lengths):
            content = buffer if isinstance(buffer, bytes) else memoryview(buffer).tobytes()
            self._files[posixpath.normpath(name)] = content[:length]

    def register_custom_ops_library(self, path: str, /) -> None:
        """Lite never loads it. It goes to ONNX Runtime with a model that is handed over."""
        if os.path.dirname(path) and not os.path.isfile(path):
            raise errors.error(lite.ModelError, f"the library {path} does not exist", errors.Fail)
        self._libraries.append(path)

    def add_provider(self, name: str, options: Mapping[str, str], /) -> None:
        self._providers[name] = dict(options)

    def add_provider_for_devices(self, devices: Sequence[OrtEpDevice], options: Mapping[str, str], /) -> None:
        if not devices:
            raise errors.misuse("the list of devices is empty", errors.InvalidArgument, RuntimeError)
        self.add_provider(devices[0].ep_name, {**devices[0].ep_options, **options})

    def set_provider_selection_policy(self, policy: OrtExecutionProviderDevicePolicy, /) -> None:
        self._policy = policy

    def set_provider_selection_policy_delegate(self, choose: ChooseDevices, /) -> None:
        self._policy = choose

    def has_providers(self) -> bool:
        return bool(self._providers) or self._policy is not None

    def set_load_cancellation_flag(self, value: bool, /) -> None:
        self._load_is_cancelled = value

    def set_ep_context_data_read_func(self, read_func: object, max_data_size: int) -> NoReturn:
        raise errors.refusal("Lite reads no model that another provider has compiled")

    def clear_ep_context_data_read_func(self) -> None:
        """There is never one to clear."""


def _stop_calls(options: RunOptions, field: attrs.Attribute[bool], terminate: bool) -> bool:
    object.__setattr__(options, "terminate", terminate)  # first, so that a call which is just starting sees it
    for stop in list(options._running) if terminate else ():
        stop()
    return terminate


@attrs.define(kw_only=True, eq=False, on_setattr=_like_default)
class RunOptions:
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    only_execute_path_to_fetches: bool = False
    terminate: bool = attrs.field(default=False, on_setattr=[_like_default, _stop_calls])

    _entries: dict[str, str] = attrs.field(init=False, repr=False, factory=dict)
    _adapters: list[LoraAdapter] = attrs.field(init=False, repr=False, factory=list)
    _running: list[Callable[[], object]] = attrs.field(init=False, repr=False, factory=list)

    def add_run_config_entry(self, key: str, value: str, /) -> None:
        _add_entry(self._entries, key, value)

    def get_run_config_entry(self, key: str, /) -> str:
        return _entry(self._entries, key)

    def add_active_adapter(self, adapter: LoraAdapter, /) -> None:
        self._adapters.append(adapter)

    def _adapter_inputs(self) -> dict[str, OrtValue]:
        return {name: value for adapter in self._adapters for name, value in adapter._parameters.items()}

    @contextmanager
    def _stopped_by(self, stop: Callable[[], object]) -> Iterator[None]:
        """Within the block, `stop` is called as soon as `terminate` is set."""
        self._running.append(stop)
        try:
            if self.terminate:
                stop()
            yield
        finally:
            self._running.remove(stop)
