"""Running a model on the real ONNX Runtime, behind the stand-in's own options and values."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import attrs

import lite_core as lite
from lite_onnx.ort import arrays, errors, logs, original
from lite_onnx.ort.devices import CPU, HOST, OrtDevice
from lite_onnx.ort.engine import Feed, Fetches, deliver
from lite_onnx.ort.environment import settings
from lite_onnx.ort.metadata import Description, ModelMetadata, NodeArg, OrtEpAssignedSubgraph
from lite_onnx.ort.options import RunOptions, SessionOptions
from lite_onnx.ort.providers import Providers
from lite_onnx.ort.values import OrtValue

_CLASSES = {kind.__name__: kind for kind in (*errors.BY_NAME.values(), RuntimeError, TypeError, ValueError)}


class OriginalEngine:
    """Values that are on a GPU reach it through the host."""

    device = HOST

    def __init__(self, source: str | bytes, options: SessionOptions, requested: Providers) -> None:
        self._api = api = original.api()
        self._borrowed: list[object] = []
        """What the real options point at, and do not keep alive."""
        api.C.set_default_logger_severity(logs.default_severity())
        if not settings.telemetry:
            api.C.disable_telemetry_events()
        if settings.seed is not None:
            api.C.set_seed(settings.seed)
        available = api.C.get_available_providers()
        providers = [(name, own) for name, own in requested.items() if name in available] or [(CPU, {})]
        with _as_our_errors():
            theirs, disabled = self._session_options(options), options._disabled_optimizers
            self._session = session = api.InferenceSession(source, theirs, providers, disabled_optimizers=disabled)
        self.providers = {name: session.get_provider_options().get(name, {}) for name in session.get_providers()}
        self.profiling_start_ns = session.get_profiling_start_time_ns()
        ports = session.get_inputs(), session.get_overridable_initializers(), session.get_outputs()
        inputs, overridable, outputs = ([NodeArg(x.name, x.shape, x.type) for x in each] for each in ports)
        metadata = {name: getattr(session.get_modelmeta(), name) for name in attrs.fields_dict(ModelMetadata)}
        self.description = Description(inputs, overridable, outputs, ModelMetadata(**metadata))

    def run(self, names: Sequence[str] | None, feed: Feed, options: RunOptions | None) -> list[Any]:
        given = {**feed, **options._adapter_inputs()} if options else feed
        inputs = {name: self._value(x) if isinstance(x, OrtValue) else x for name, x in given.items()}
        with _as_our_errors():
            if options is None:
                return self._session.run(names, inputs)
            theirs = self._api.C.RunOptions()
            _copy_settings(options, theirs)
            for key, value in options._entries.items():
                theirs.add_run_config_entry(key, value)
            with options._stopped_by(lambda: setattr(theirs, "terminate", True)):
                return self._session.run(names, inputs, theirs)

    def run_into(self, fetches: Fetches, feed: Feed, options: RunOptions | None) -> list[OrtValue]:
        values = []
        for (name, wanted), result in zip(fetches.items(), self.run(list(fetches), feed, options)):
            if isinstance(result, list) or result is None or result.dtype == object:
                wanted = OrtValue(result)
            elif isinstance(wanted, OrtDevice):
                wanted = OrtValue(arrays.moved(result, wanted))
            else:
                deliver(name, result, wanted)
            values.append(wanted)
        return values

    def assignment(self) -> Sequence[OrtEpAssignedSubgraph]:
        with _as_our_errors():
            return self._session.get_provider_graph_assignment_info()

    def end_profiling(self) -> str:
        return self._session.end_profiling()

    def _value(self, value: OrtValue) -> object:
        if not value.is_tensor() or value._array.dtype == object:
            return value._content
        array = arrays.moved(value._array, HOST)
        if value._is_foreign_to_numpy:
            return self._api.OrtValue.ortvalue_from_numpy_with_onnx_type(array, value.element_type())
        return self._api.OrtValue.ortvalue_from_numpy(array)

    def _session_options(self, ours: SessionOptions) -> object:
        theirs = self._api.C.SessionOptions()
        _copy_settings(ours, theirs)
        if not ours.use_per_session_threads:  # the real one's global pool was never made
            theirs.use_per_session_threads, theirs.intra_op_num_threads = True, settings.threads
        for key, value in ours._entries.items():
            theirs.add_session_config_entry(key, value)
        for name, size in ours._sizes_by_name.items():
            theirs.add_free_dimension_override_by_name(name, size)
        for denotation, size in ours._sizes_by_denotation.items():
            theirs.add_free_dimension_override_by_denotation(denotation, size)
        for name, weight in self._borrow(ours._initializers).items():
            theirs.add_initializer(name, weight)
        if external := self._borrow(ours._external_initializers):
            theirs.add_external_initializers(list(external), list(external.values()))
        if contents := list(ours._files.values()):
            self._borrowed += contents
            theirs.add_external_initializers_from_files_in_memory(list(ours._files), contents, list(map(len, contents)))
        for library in ours._libraries:
            theirs.register_custom_ops_library(library)
        return theirs

    def _borrow(self, values: Mapping[str, OrtValue]) -> dict[str, object]:
        theirs = {name: self._value(value) for name, value in values.items()}
        self._borrowed += theirs.values()
        return theirs


def _copy_settings(ours: SessionOptions | RunOptions, theirs: object) -> None:
    """Only those that were changed, since an older release lacks some."""
    for field in attrs.fields(type(ours)):
        if field.init and (value := getattr(ours, field.name)) != field.default:
            setattr(theirs, field.name, type(getattr(theirs, field.name))(value))


@contextlib.contextmanager
def _as_our_errors() -> Iterator[None]:
    """The program's `except` clauses name the stand-in's classes."""
    try:
        yield
    except Exception as error:
        lite.raise_if_from_signal(error)
        if (kind := _CLASSES.get(type(error).__name__)) is None or isinstance(error, lite.LiteError):
            raise
        is_mistake = kind in (errors.InvalidArgument, ValueError, TypeError)
        raise errors.error(lite.InputError if is_mistake else lite.LiteError, str(error), kind) from error
