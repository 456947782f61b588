"""Loading a session's model on Lite, as its options ask."""

from __future__ import annotations

import os
import time
from pathlib import Path

import lite_core as lite
from lite_core.graph import Model
from lite_onnx.ort import arrays, errors, logs, providers
from lite_onnx.ort.devices import HOST
from lite_onnx.ort.engine import LiteEngine
from lite_onnx.ort.enums import GraphOptimizationLevel
from lite_onnx.ort.environment import settings
from lite_onnx.ort.metadata import describe
from lite_onnx.ort.options import SessionOptions
from lite_onnx.ort.profiling import Profiler
from lite_onnx.ort.saving import save_optimized
from lite_onnx.ort.values import OrtValue
from lite_onnx.overrides import Initializer, Overrides
from lite_onnx.reader import read_bytes

Source = str | bytes
"""A model's path, or its file's content."""

_WEIGHTS_FOLDER = "session.model_external_initializers_file_folder_path"
_APPROXIMATIONS = (
    "optimization.enable_gelu_approximation",
    "optimization.enable_cast_chain_elimination",
    "session.enable_quant_qdq_cleanup",
    "mlas.enable_gemm_fastmath_arm64_bfloat16",
)


def load(source: Source, options: SessionOptions, requested: providers.Providers) -> LiteEngine:
    overrides = _overrides(options)
    try:
        return _load(source, options, requested, overrides)
    except lite.LiteError as error:
        raise errors.translated(error, *_classes_for(error, source, overrides)) from error.__cause__


def _load(source: Source, options: SessionOptions, requested: providers.Providers, overrides: Overrides) -> LiteEngine:
    started = time.perf_counter()
    _refuse_what_cannot_be_honoured(source, options)
    _raise_if_cancelled(options)
    threads = max(options.intra_op_num_threads if options.use_per_session_threads else settings.threads, 0) or None
    choice = providers.choose(requested, threads)
    strict = options._entries.get("session.disable_cpu_ep_fallback") == "1"
    if strict and choice.device == HOST:
        raise lite.PlacementError("session.disable_cpu_ep_fallback is set, and no other provider is in use")
    optimize = options.graph_optimization_level != GraphOptimizationLevel.ORT_DISABLE_ALL
    with overrides.in_effect():
        if isinstance(source, str) and optimize and not overrides.changes_the_model:  # only this one can be pickled
            predictor = lite.load(source, target=choice.context, threads=threads, strict=strict)
        else:
            model = _read(source)
            predictor = lite.Predictor(model, target=choice.context, threads=threads, strict=strict, optimize=optimize)
    description = describe(predictor, overrides)
    if isinstance(source, bytes):
        name, target = description.model.graph_name, choice.context.target
        logs.logger.info('loaded the graph "%s" from %d bytes on %s', name, len(source), target)
    _raise_if_cancelled(options)
    predictor.warm_up()
    if options.optimized_model_filepath:
        save_optimized(source, options, overrides)
    for message in choice.passed_over:
        logs.warn(message)
    for key in _APPROXIMATIONS:
        if options._entries.get(key) == "1":
            logs.warn(f"{key} lets ONNX Runtime depart from the model; Lite computes it as written")
    profiler = Profiler(options.profile_file_prefix, started) if options.enable_profiling else None
    return LiteEngine(predictor, description, choice, profiler)


def _raise_if_cancelled(options: SessionOptions) -> None:
    if options._load_is_cancelled:
        raise errors.error(lite.LiteError, "the load was cancelled", errors.ModelLoadCanceled)


def _read(source: Source) -> Model:
    try:
        model = (
            lite.read_model(source) if isinstance(source, str) else read_bytes(source, lite.plugins.converters("onnx"))
        )
    except MemoryError:
        raise lite.LimitError("out of memory while reading the model") from None
    model.graph.is_disposable = True  # the predictor may then work on it, and free each weight once it is packed
    return model


def _overrides(options: SessionOptions) -> Overrides:
    def initializers(values: dict[str, OrtValue]) -> dict[str, Initializer]:
        return {name: Initializer(arrays.moved(x._array, HOST), x.element_type()) for name, x in values.items()}

    folder = options._entries.get(_WEIGHTS_FOLDER)
    return Overrides(
        sizes_by_name=options._sizes_by_name,
        sizes_by_denotation=options._sizes_by_denotation,
        initializers=initializers(options._initializers),
        external_initializers=initializers(options._external_initializers),
        files=options._files,
        weights_folder=Path(folder) if folder else None,
        seed=settings.seed,
        scalars_take_any_rank=True,
    )


def _refuse_what_cannot_be_honoured(source: Source, options: SessionOptions) -> None:
    if _head(source)[4:] == b"ORTM" or options._entries.get("session.load_model_format") == "ORT":
        raise lite.UnsupportedError("the model is in ONNX Runtime's own .ort format; load the .onnx file it came from")
    if options._entries.get("session.gqa_value_layout", "BNSH") != "BNSH":
        raise lite.UnsupportedError("session.gqa_value_layout is set, and Lite keeps caches in the model's own layout")


def _head(source: Source) -> bytes:
    if isinstance(source, bytes):
        return source[:8]
    if os.path.isfile(source) and os.access(source, os.R_OK):
        with open(source, "rb") as stream:
            return stream.read(8)
    return b""


def _classes_for(error: lite.LiteError, source: Source, overrides: Overrides) -> tuple[type[Exception], ...]:
    """The classes that ONNX Runtime raises for such a model, or none where they are those of a call."""
    if isinstance(error, lite.UnsupportedError) or not isinstance(error, lite.ModelError | lite.ShapeError):
        return ()
    if overrides.model is not None:
        return errors.InvalidGraph, errors.InvalidArgument, errors.Fail, errors.RuntimeException
    if isinstance(source, str) and not os.path.exists(source):
        return (errors.NoSuchFile,)
    return (errors.InvalidProtobuf,) if _head(source) else (errors.InvalidProtobuf, errors.InvalidArgument, errors.Fail)
