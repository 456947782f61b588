"""A model that a config names piece by piece."""

import os
from pathlib import Path
from typing import Any

import lite_core as lite
from lite_core.graph import Model
from lite_paddle.clients import ClientError
from lite_paddle.formats.files import Source
from lite_paddle.formats.finding import find_program
from lite_paddle.reader import read_model


class ModelParts:
    """Where a config says that the model is. Named files or buffers win over a folder."""

    def __init__(self, folder: str = "", program: str | bytes = "", weights: str | bytes = "") -> None:
        self.folder = folder
        self.program = program
        self.weights = weights

    def set_buffers(self, program: bytes, program_size: int, weights: bytes, weights_size: int) -> None:
        self.program, self.weights = bytes(program[:program_size]), bytes(weights[:weights_size])

    def read(self) -> Model:
        try:
            return read_model(*self._sources(), converters=lite.plugins.converters("paddle"))
        except MemoryError:
            raise lite.LimitError("out of memory while reading the model") from None

    def load(self, **options: Any) -> lite.Predictor:
        model = self.read()
        predictor = lite.Predictor(model, **options)
        model.graph.release()  # or a second copy of the weights would wait for the collector
        return predictor

    def _sources(self) -> tuple[Source, Source | None]:
        if self.program:
            return _source(self.program), _source(self.weights) if self.weights else None
        if not self.folder:
            raise ClientError("the config names no model")
        return find_program(Path(self.folder)), None


def _source(part: str | bytes) -> Source:
    return part if isinstance(part, bytes) else Path(part)


def path_text(path: str | os.PathLike[str]) -> str:
    if not isinstance(path, str | os.PathLike):
        raise ClientError(f"expected a path, not {type(path).__name__}")
    return os.fspath(path)
