"""Running a model on the real Paddle Inference, behind the stand-in's own handles."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from lite_core.graph import Signature
from lite_paddle.clients import errors
from lite_paddle.clients.engine import Content
from lite_paddle.inference import original
from lite_paddle.inference.config import Config


class OriginalEngine:
    def __init__(self, predictor: Any) -> None:
        self.predictor = predictor
        inputs, outputs = predictor.get_input_names(), predictor.get_output_names()
        self._input_handles = [predictor.get_input_handle(name) for name in inputs]
        # Paddle too says float32 until a handle holds data.
        self.inputs: Sequence[Signature] = [Signature(name, np.dtype(np.float32), ()) for name in inputs]
        self.outputs: Sequence[Signature] = [Signature(name, np.dtype(np.float32), ()) for name in outputs]

    @classmethod
    def for_config(cls, config: Config) -> OriginalEngine:
        with errors.from_paddle():
            return cls(original.api().create_predictor(_replayed(config)))

    def run(self, feeds: Sequence[Content]) -> list[Content]:
        with errors.from_paddle():
            for handle, feed in zip(self._input_handles, feeds):
                if feed.array.dtype == object:
                    handle.copy_from_cpu(feed.array.tolist())
                else:
                    handle.copy_from_cpu(feed.array)
                    handle.set_lod(feed.lod)
            self.predictor.run()
            handles = [self.predictor.get_output_handle(port.name) for port in self.outputs]
            return [Content(handle.copy_to_cpu(), handle.lod()) for handle in handles]

    def clone(self) -> OriginalEngine:
        with errors.from_paddle():
            return OriginalEngine(self.predictor.clone())


def _replayed(config: Config) -> object:
    """A real config for the same model, on which the same calls have been made."""
    api, model = original.api(), config._options.model
    if isinstance(model.program, bytes):
        theirs = api.Config()
        theirs.set_model_buffer(model.program, len(model.program), model.weights, len(model.weights))
    else:
        theirs = api.Config(model.program, model.weights) if model.program else api.Config(model.folder)
    for path, arguments, options in config._calls:
        owner, _, name = path.rpartition(".")
        if owner == "InternalUtils":
            holder, arguments = api.InternalUtils, (theirs, *arguments)
        else:
            holder = theirs.pass_builder() if owner else theirs
        if hasattr(holder, name):  # an older Paddle lacks some, and scripts test for them on the stand-in
            original.call(getattr(holder, name), arguments, options)
    return theirs
