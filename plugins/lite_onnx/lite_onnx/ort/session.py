"""`InferenceSession`: ONNX Runtime's calls, passed on to Lite or to the engine that it hands a model to."""

from __future__ import annotations

import copy
import functools
import json
import os
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NoReturn

import lite_core as lite
from lite_onnx.ort import errors, loading, logs, original
from lite_onnx.ort.binding import IOBinding
from lite_onnx.ort.devices import CPU, HOST, OrtEpDevice, OrtMemoryInfo, ep_device_of, memory_info_of
from lite_onnx.ort.engine import Engine, Feed, Fetches, LiteEngine, require_inputs
from lite_onnx.ort.environment import settings
from lite_onnx.ort.fallback import OriginalEngine
from lite_onnx.ort.metadata import ModelMetadata, NodeArg, OrtEpAssignedSubgraph
from lite_onnx.ort.options import RunOptions, SessionOptions
from lite_onnx.ort.providers import Provider, Providers, requested
from lite_onnx.ort.values import ElementType, OrtValue

_SETTINGS_IN_MODELS = ("intra_op_num_threads", "graph_optimization_level", "enable_profiling")
_ASYNC_THREADS = 4  # each call has the device's threads too


class InferenceSession:
    """A model from a path or from bytes, on the first of `providers` that works here.

    Programs read some of the original's private attributes, so those have its names.
    """

    predictor: lite.Predictor | None
    """None for a model that was handed to ONNX Runtime."""

    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes,
        sess_options: SessionOptions | None = None,
        providers: Sequence[Provider] | None = None,
        provider_options: Sequence[Mapping[str, object]] | None = None,
        **kwargs: Any,
    ) -> None:
        if not isinstance(path_or_bytes, str | os.PathLike | bytes):
            raise errors.misuse(f"a model is a path or bytes, not {type(path_or_bytes).__name__}", TypeError)
        if not isinstance(sess_options, SessionOptions | None):
            kind = f"{type(sess_options).__module__}.{type(sess_options).__name__}"
            raise errors.misuse(f"sess_options must be this module's SessionOptions, not {kind}", TypeError)
        self._source = path_or_bytes if isinstance(path_or_bytes, bytes) else os.fsdecode(path_or_bytes)
        self._model_path = self._source if isinstance(self._source, str) else None
        self._model_bytes = self._source if isinstance(self._source, bytes) else None
        self._sess_options = sess_options or SessionOptions()
        if disabled := kwargs.get("disabled_optimizers"):
            self._sess_options = copy.copy(self._sess_options)
            self._sess_options._disabled_optimizers = set(disabled)
        self._enable_fallback = bool(int(kwargs.get("enable_fallback", 1)))
        self._create(requested(providers, provider_options, self._sess_options))
        if int(kwargs.get("read_config_from_model", os.environ.get("ORT_LOAD_CONFIG_FROM_MODEL") == "1")):
            self._follow_options_in_model()

    def run(
        self, output_names: Sequence[str] | None, input_feed: Feed, run_options: RunOptions | None = None
    ) -> list[Any]:
        """The outputs that are named, or all of them. Arrays must have exactly the types that the model declares."""
        engine = self._sess
        try:
            return engine.run(output_names, input_feed, run_options)
        except lite.LiteError as error:
            if not self._replace(engine, error):
                raise errors.translated(error) from error.__cause__
        return InferenceSession.run(self, output_names, input_feed, run_options)

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Feed,
        callback: Callable[[list[Any], Any, str], object],
        user_data: object,
        run_options: RunOptions | None = None,
    ) -> None:
        """Another thread calls `callback(outputs, user_data, error)`, where `error` is a message or empty."""
        require_inputs(self._sess.description, input_feed)

        def report(call: Future[list[Any]]) -> None:
            error = call.exception()
            callback([] if error else call.result(), user_data, str(error) if error else "")

        def work(call: Future[list[Any]], feed: Feed) -> None:
            try:
                call.set_result(InferenceSession.run(self, output_names, feed, run_options))
            except Exception as error:
                call.set_exception(error)

        call: Future[list[Any]] = Future()
        call.add_done_callback(report)  # before the work starts, or a quick call would report in this thread
        _async_threads(os.getpid()).submit(work, call, dict(input_feed))

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        """As `run`, with values in place of arrays. The outputs are on the host."""
        outputs = InferenceSession.run(self, output_names, input_dict_ort_values, run_options)
        return [OrtValue(output) for output in outputs]

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        if iobinding._session is not self:
            raise errors.misuse("an IOBinding serves only the session that made it", ValueError)
        if not iobinding._outputs:
            raise errors.misuse("no output is bound")
        values = self._run_into(iobinding._outputs, iobinding._inputs, run_options)
        iobinding._outputs.update(zip(list(iobinding._outputs), values))

    def run_with_ortvaluevector(
        self,
        run_options: object,
        feed_names: object,
        feeds: object,
        fetch_names: object,
        fetches: object,
        fetch_devices: object,
    ) -> NoReturn:
        raise errors.refusal("Lite has no OrtValueVector; run_with_iobinding keeps values on a device")

    def create_ortvalue_from_shape_and_type(
        self, shape: Sequence[int], element_type: ElementType, device_type: str, device_id: int = 0, vendor_id: int = -1
    ) -> OrtValue:
        return OrtValue.ortvalue_from_shape_and_type(shape, element_type, device_type, device_id, vendor_id)

    def get_inputs(self) -> list[NodeArg]:
        return self._inputs_meta

    def get_outputs(self) -> list[NodeArg]:
        return self._outputs_meta

    def get_overridable_initializers(self) -> list[NodeArg]:
        return self._overridable_initializers

    def get_modelmeta(self) -> ModelMetadata:
        return self._model_meta

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def get_providers(self) -> list[str]:
        return self._providers

    def get_provider_options(self) -> Providers:
        return self._provider_options

    def get_provider_graph_assignment_info(self) -> Sequence[OrtEpAssignedSubgraph]:
        """The model's nodes that remain after Lite's passes, by the provider that runs them."""
        return self._sess.assignment()

    def get_input_memory_infos(self) -> list[OrtMemoryInfo]:
        return [memory_info_of(self._sess.device) for _ in self._inputs_meta]

    def get_output_memory_infos(self) -> list[OrtMemoryInfo]:
        return [memory_info_of(self._sess.device) for _ in self._outputs_meta]

    def get_input_epdevices(self) -> list[OrtEpDevice]:
        return [ep_device_of(self._sess.device) for _ in self._inputs_meta]

    def set_providers(
        self,
        providers: Sequence[Provider] | None = None,
        provider_options: Sequence[Mapping[str, object]] | None = None,
    ) -> None:
        """Load the model again, unless the same providers are asked for."""
        if (wanted := requested(providers, provider_options, self._sess_options)) != self._requested:
            self._create(wanted)

    def enable_fallback(self) -> None:
        """If the GPU fails during a call, move to the CPU with a warning. This is the default."""
        self._enable_fallback = True

    def disable_fallback(self) -> None:
        self._enable_fallback = False

    def end_profiling(self) -> str:
        """Write the profile and return its file's name, which is empty if there is none."""
        return self._sess.end_profiling()

    def get_profiling_start_time_ns(self) -> int:
        return self._sess.profiling_start_ns

    def get_tuning_results(self) -> list[object]:
        """Only ONNX Runtime's tunable kernels have any."""
        return []

    def set_tuning_results(self, results: object, *, error_on_invalid: bool = False) -> None:
        """They choose among ONNX Runtime's kernels."""

    def set_ep_dynamic_options(self, options: Mapping[str, str]) -> None:
        """They tune providers that Lite lacks."""

    def release_captured_graph(self, graph_annotation_id: int = 0) -> None:
        """The cuda target keeps its own bounded cache of graphs."""

    def _run_into(self, fetches: Fetches, feed: Feed, options: RunOptions | None) -> list[OrtValue]:
        engine = self._sess
        try:
            return engine.run_into(fetches, feed, options)
        except lite.LiteError as error:
            if not self._replace(engine, error):
                raise errors.translated(error, RuntimeError) from error.__cause__
        return self._run_into(fetches, feed, options)

    def _create(self, providers: Providers) -> None:
        try:
            with logs.at_severity(self._sess_options.log_severity_level):
                self._use(loading.load(self._source, self._sess_options, providers))
        except (lite.ModelError, lite.ShapeError, lite.LimitError) as error:
            if isinstance(error, errors.NoSuchFile) or not self._hand_over(providers, error):
                raise
        self._requested = providers

    def _use(self, engine: Engine) -> None:
        described = engine.description
        self._sess, self.predictor = engine, engine.predictor if isinstance(engine, LiteEngine) else None
        self._inputs_meta, self._outputs_meta = described.inputs, described.outputs
        self._overridable_initializers, self._model_meta = described.overridable, described.model
        self._providers, self._provider_options = list(engine.providers), engine.providers

    def _replace(self, engine: Engine, error: lite.LiteError) -> bool:
        """After a call has failed on `engine`, whether there is another to try it on."""
        if not isinstance(engine, LiteEngine):
            return False
        if isinstance(error, lite.UnsupportedError):  # some models are translated only once a call shows their ranks
            return self._sess is not engine or self._hand_over(self._requested, error)
        if isinstance(error, lite.TargetError) and self._enable_fallback and engine.device != HOST:
            logs.warn(f"the session moves to {CPU}: {error}")
            self._create({CPU: {}})
            return True
        return False

    def _hand_over(self, providers: Providers, reason: lite.LiteError) -> bool:
        if not (settings.falls_back and original.find()):
            if settings.is_standing_in and isinstance(reason, lite.UnsupportedError):
                needs = "Install onnxruntime" if settings.falls_back else "Use stand_in(fallback=True) or --fallback"
                reason.add_note(f"{needs} to have ONNX Runtime run such models.")
            return False
        self._use(OriginalEngine(self._source, self._sess_options, providers))
        why = str(reason).split(" : ", 3)[-1]
        logs.warn(f"ONNX Runtime runs {self._model_path or 'this model'}, since Lite cannot: {why}")
        return True

    def _follow_options_in_model(self) -> None:
        """Options that are saved in the model's metadata take the place of the caller's."""
        try:
            saved = json.loads(self._model_meta.custom_metadata_map.get("ort_config", "{}")).get("session_options", {})
        except (AttributeError, ValueError) as error:
            raise errors.error(lite.ModelError, f"the model's ort_config is damaged: {error}", RuntimeError) from None
        if names := [name for name in _SETTINGS_IN_MODELS if name in saved]:
            self._sess_options = copy.copy(self._sess_options)
            for name in names:
                setattr(self._sess_options, name, saved[name])
            self._create(self._requested)


@functools.cache
def _async_threads(process: int) -> ThreadPoolExecutor:
    """A forked process inherits no threads, so each has a pool of its own."""
    return ThreadPoolExecutor(_ASYNC_THREADS, "lite-run-async")
