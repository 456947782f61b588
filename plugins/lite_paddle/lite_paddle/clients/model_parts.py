"""A model that a config names piece by piece."""

import logging
import os
import time
from collections.abc import Sequence
from pathlib import Path

import attrs

import lite_core as lite
from lite_core.graph import Model
from lite_paddle.clients import errors
from lite_paddle.clients.engine import LiteEngine
from lite_paddle.formats.files import Source, read_files
from lite_paddle.formats.finding import find_program
from lite_paddle.formats.program import Program, Weights
from lite_paddle.reader import model_of

_log = logging.getLogger("lite_core.paddle")


@attrs.define
class ModelParts:
    """Where a config says that the model is. Named files or buffers win over a folder."""

    folder: str = ""
    program: str | bytes = ""
    weights: str | bytes = ""

    def __str__(self) -> str:
        return "a model in memory" if isinstance(self.program, bytes) else self.program or self.folder

    def set_buffers(self, program: bytes, program_size: int, weights: bytes, weights_size: int) -> None:
        self.program, self.weights = _buffer(program, program_size), _buffer(weights, weights_size)

    def read(self) -> Model:
        return self._read()[0]

    def _read(self) -> tuple[Model, Program]:
        with errors.as_both():
            try:
                program, weights = self._read_files()
                return model_of(program, weights, lite.plugins.converters("paddle"), shapes_are_hints=True), program
            except MemoryError:
                raise lite.LimitError("out of memory while reading the model") from None

    def load(self, targets: Sequence[str | lite.Context], *, threads: int | None, optimize: bool = True) -> LiteEngine:
        """Without targets, the model runs on the device that its file was made for."""
        started = time.perf_counter()
        model, program = self._read()
        targets = targets or [*(_opencl_if_usable() if program.made_for_opencl else ()), "cpu"]
        model.graph.is_disposable = True  # so that each weight is freed once it is packed
        with errors.as_both():
            predictor = lite.Predictor(model, target=targets, threads=threads, optimize=optimize)
            predictor.warm_up()
        _log.info("loaded %s on %s in %.3f s", self, predictor.context.target, time.perf_counter() - started)
        return LiteEngine(predictor)

    def _read_files(self) -> tuple[Program, Weights]:
        if not (self.program or self.folder):
            raise errors.NoModelError("the config names no model")
        try:
            if self.program:
                return read_files(_source(self.program), _source(self.weights) if self.weights else None)
            return read_files(find_program(Path(self.folder)))
        except lite.UnsupportedError:
            raise
        except lite.ModelError as error:
            raise errors.FileError(*error.args) from None


def _opencl_if_usable() -> list[lite.Context]:
    try:
        return [lite.Context("opencl")]
    except lite.TargetError as error:
        _log.warning("the model was made for OpenCL, and runs on the CPU: %s", error)
        return []


def _source(part: str | bytes) -> Source:
    return part if isinstance(part, bytes) else Path(part)


def _buffer(data: bytes | str, size: int) -> bytes:
    """Paddle takes text too, as a JSON program may be."""
    errors.require_type(data, (bytes, bytearray, memoryview, str), "the bytes of a file")
    errors.require_type(size, int, "a number of bytes")
    return bytes(data.encode() if isinstance(data, str) else data)[:size]


def path_text(path: str | bytes | os.PathLike[str]) -> str:
    errors.require_type(path, (str, bytes, os.PathLike), "a path")
    return os.fsdecode(path)
