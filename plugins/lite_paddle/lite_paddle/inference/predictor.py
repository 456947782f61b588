"""`paddle.inference`'s predictors."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import lite_core as lite
from lite_paddle.clients import errors
from lite_paddle.clients.engine import Content
from lite_paddle.clients.handles import HandlePredictor
from lite_paddle.inference import loading, original
from lite_paddle.inference.config import Config
from lite_paddle.inference.fallback import OriginalEngine
from lite_paddle.inference.tensor import Tensor, content_of, is_paddle_tensor, paddle_tensor


class Predictor(HandlePredictor[Tensor]):
    def __init__(self, config: Config) -> None:
        if type(config).__name__ == "AnalysisConfig":
            raise errors.ArgumentTypeError("this is the real Paddle's Config; call stand_in() before it is imported")
        errors.require_type(config, Config, "a Config")
        super().__init__(loading.load(config), Tensor)
        self._fallback_config = Config(config) if original.may_take_over() else None
        """For a call that turns out to need the real Paddle."""

    def get_input_handle(self, name: str) -> Tensor:
        errors.require_type(name, str, "the name of an input")
        return self._find(self._inputs, name, "input")

    def get_output_handle(self, name: str) -> Tensor:
        errors.require_type(name, str, "the name of an output")
        return self._find(self._outputs, name, "output")

    def run(self, inputs: Sequence[Any] | None = None) -> list[Any] | None:
        """Run on what the handles hold. Given `paddle.Tensor`s or arrays, fill the handles and return the same kind."""
        if inputs is None:
            self._run_or_hand_over()
            return None
        errors.require_type(inputs, (list, tuple), "a list of tensors")
        if len(inputs) != len(self._inputs):
            raise errors.ClientError(f"{len(inputs)} inputs were given, but the model's are {self.get_input_names()}")
        by_name = {x.name: x for x in inputs if is_paddle_tensor(x)}
        if by_name.keys() == set(self.get_input_names()):
            inputs = [by_name[name] for name in self.get_input_names()]
        for handle, given in zip(self._inputs, inputs):
            array, handle._lod = _content(given, handle)
            handle._fill(array)
        self._run_or_hand_over()
        if like := list(by_name.values()):
            return [paddle_tensor(h.name(), Content(h._content(), h._lod), like[0]) for h in self._outputs]
        return [handle.copy_to_cpu() for handle in self._outputs]

    def _run_or_hand_over(self) -> None:
        try:
            self._run()
        except lite.UnsupportedError as error:  # Lite translates the model again for some shapes
            if isinstance(self._engine, OriginalEngine):
                raise
            self._engine = loading.hand_over(self._fallback_config, error)
            self._run()

    def clone(self) -> Predictor:
        """The same weights behind handles of their own, for another thread."""
        twin = copy.copy(self)
        HandlePredictor.__init__(twin, self._engine.clone(), Tensor)
        return twin

    def try_shrink_memory(self, *arguments: object, **options: object) -> int:
        """Clients call this after every run. Lite frees memory by itself once calls need far less."""
        return self._engine.predictor.try_shrink_memory() if isinstance(self._engine, OriginalEngine) else 0

    def clear_intermediate_tensor(self, *arguments: object, **options: object) -> None:
        if isinstance(self._engine, OriginalEngine):
            self._engine.predictor.clear_intermediate_tensor()

    def register_input_hook(self, hook: Callable[..., None]) -> None:
        self._for_hooks().predictor.register_input_hook(hook)

    def register_output_hook(self, hook: Callable[..., None]) -> None:
        self._for_hooks().predictor.register_output_hook(hook)

    def _for_hooks(self) -> OriginalEngine:
        if not isinstance(self._engine, OriginalEngine):
            reason = errors.UnsupportedError("a hook needs each operator's tensors, and Lite fuses operators")
            self._engine = loading.hand_over(self._fallback_config, reason)
        return self._engine


def _content(given: Any, handle: Tensor) -> Content:
    if is_paddle_tensor(given):
        return content_of(given)
    if isinstance(given, lite.Tensor):
        return Content(given.numpy(), given.lod)
    try:
        array = np.asarray(given)
    except (RuntimeError, TypeError, ValueError) as error:
        raise errors.ArgumentTypeError(f'input "{handle.name()}" is not a tensor on the host: {error}') from None
    declared = handle._signature.dtype
    is_list_for_floats = not hasattr(given, "dtype") and array.dtype.kind in "iu" and declared.kind == "f"
    return Content(array.astype(declared) if is_list_for_floats else array, [])


def create_predictor(config: Config) -> Predictor:
    return Predictor(config)


class PredictorPool:
    """Predictors that share their weights, one for each thread."""

    def __init__(self, config: Config, size: int) -> None:
        errors.require_type(size, int, "a number of predictors")
        if size < 1:
            raise errors.ClientError(f"a pool needs at least one predictor, not {size}")
        first = Predictor(config)
        self._predictors = [first, *(first.clone() for _ in range(size - 1))]

    def retrieve(self, index: int) -> Predictor:
        errors.require_type(index, int, "the number of a predictor")
        if not 0 <= index < len(self._predictors):
            raise errors.ClientError(f"the pool has {len(self._predictors)} predictors, so none has number {index}")
        return self._predictors[index]
