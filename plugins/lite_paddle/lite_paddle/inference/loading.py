"""From a config to the engine that runs its model: Lite's, or with a fallback the real Paddle's."""

from __future__ import annotations

import importlib
import sys
import warnings

import lite_core as lite
from lite_paddle.clients import errors
from lite_paddle.clients.engine import Engine, LiteEngine
from lite_paddle.inference import original
from lite_paddle.inference.config import Config, no_target_for
from lite_paddle.inference.fallback import OriginalEngine
from lite_paddle.inference.options import Options


def load(config: Config) -> Engine:
    try:
        return _load_on_lite(config._options)
    except (errors.FileError, lite.CancelledError):
        raise  # Paddle crashes on some damaged files, and takes missing weights for empty ones
    except lite.LiteError as error:
        return hand_over(config if original.may_take_over() else None, error)


def hand_over(config: Config | None, reason: lite.LiteError) -> OriginalEngine:
    """The real Paddle on the config's model. Without a config, `reason` is raised."""
    if config is None:
        if isinstance(reason, lite.UnsupportedError):
            needs = (
                "Install paddlepaddle" if original.settings.falls_back else "Use stand_in(fallback=True) or --fallback"
            )
            reason.args = (f"{reason}. {needs} to run this model on Paddle",)
        raise reason
    _warn(f"Lite cannot run {config._options.model}, so Paddle runs it: {reason}")
    return OriginalEngine.for_config(config)


def _load_on_lite(options: Options) -> LiteEngine:
    if options.foreign_device:
        raise no_target_for(options.foreign_device)
    with errors.as_both():
        context = _context(options)
    engine = options.model.load([context], threads=options.threads, optimize=options.optimize)
    if context.target == "cuda" and options.mixes_precisions and options.has_low_precision_io:
        kept = options.kept_in_float32
        engine.use_float16_at(inputs="feed" not in kept, outputs="fetch" not in kept)
    return engine


def _context(options: Options) -> lite.Context:
    if options.gpu is not None:
        precision = "float16" if options.uses_float16 else "float32"
        try:
            return lite.Context(
                f"cuda:{options.gpu}", precision=precision, threads=options.threads, keep_float32=options.keep_float32
            )
        except lite.TargetError as error:
            if has_cuda() or (original.may_take_over() and importlib.import_module("paddle").is_compiled_with_cuda()):
                raise
            # A Paddle without CUDA does the same, so scripts ask for a GPU that they may not have.
            _warn(f"enable_use_gpu was called, but the model runs on the CPU: {error}")
    return lite.Context("cpu", threads=options.threads)


def has_cuda(device: int = 0) -> bool:
    try:
        lite.Context(f"cuda:{device}")
    except lite.TargetError:
        return False
    return True


def _warn(message: str) -> None:
    """The warning points at the program's own line."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__package__") == __package__:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)
