"""`paddle.inference.Config`"""

from __future__ import annotations

import copy
import operator
import os
from collections.abc import Collection, Sequence

from lite_paddle.clients import errors
from lite_paddle.clients.model_parts import ModelParts, path_text
from lite_paddle.inference import original
from lite_paddle.inference.enums import PrecisionType
from lite_paddle.inference.hints import ConfigHints
from lite_paddle.inference.history import Hint, Recorded, recorded
from lite_paddle.inference.options import FIRST_LEVEL_THAT_FUSES, Options


class Config(ConfigHints):
    """Made from a program file and its weights, a folder and its files' stem, a folder, or another config."""

    Precision = PrecisionType
    Float32, Int8, Half, Bfloat16 = PrecisionType

    def __init__(self, *model: str | Config) -> None:
        super().__init__([])
        self._options = Options()
        match model:
            case []:
                pass
            case [Config() as other]:
                self._calls, self._options = list(other._calls), copy.deepcopy(other._options)
            case [str() | bytes() | os.PathLike(), *rest] if len(rest) < 2:
                self.set_model(*model)  # type: ignore[arg-type]
                if not os.path.exists(path := str(self._options.model)) and rest:
                    raise errors.ClientError(f"{path}: no such file or folder")
            case _:
                raise errors.ArgumentTypeError(f"a Config is made from one or two paths, or a Config, not {model!r}")

    def set_model(self, program_or_folder: str, weights: str | None = None) -> None:
        path = path_text(program_or_folder)
        if weights is None:
            self._options.model = ModelParts(folder=path)
        elif os.path.isdir(path):
            stem = os.path.join(path, path_text(weights))
            is_protobuf = os.path.exists(f"{stem}.pdmodel") and not os.path.exists(f"{stem}.json")
            self._options.model = ModelParts("", stem + (".pdmodel" if is_protobuf else ".json"), f"{stem}.pdiparams")
        else:
            self._options.model = ModelParts("", path, path_text(weights))

    def set_prog_file(self, path: str) -> None:
        self._options.model.program = path_text(path)

    def set_params_file(self, path: str) -> None:
        self._options.model.weights = path_text(path)

    def set_model_buffer(self, program: bytes, program_size: int, weights: bytes, weights_size: int) -> None:
        self._options.model.set_buffers(program, program_size, weights, weights_size)

    def model_dir(self) -> str:
        return self._options.model.folder

    def prog_file(self) -> str | bytes:
        return self._options.model.program

    def params_file(self) -> str | bytes:
        return self._options.model.weights

    def model_from_memory(self) -> bool:
        return isinstance(self._options.model.program, bytes)

    @recorded
    def set_cpu_math_library_num_threads(self, threads: int) -> None:
        self._options.threads = max(_integer(threads), 0) or None

    def cpu_math_library_num_threads(self) -> int:
        return self._options.threads or os.cpu_count() or 1

    @recorded
    def disable_gpu(self) -> None:
        self._options.gpu = None

    def enable_use_gpu(
        self,
        memory_pool_init_size_mb: int = 0,
        device_id: int = 0,
        precision_mode: PrecisionType = PrecisionType.Float32,
    ) -> None:
        """`Half` means float16. `Int8` and `Bfloat16` only permit a lower precision, so they run in float32."""
        options = self._options
        given = _integer(memory_pool_init_size_mb), _integer(device_id), _precision(precision_mode)
        options.pool_megabytes, options.gpu, options.precision = given
        self._record("enable_use_gpu", *given)

    def use_gpu(self) -> bool:
        return self._options.gpu is not None

    def gpu_device_id(self) -> int:
        return self._options.gpu or 0

    def memory_pool_init_size_mb(self) -> int:
        return self._options.pool_megabytes

    def fraction_of_gpu_memory_for_pool(self) -> float:
        return 0.0  # Lite reserves no pool

    @recorded
    def exp_disable_mixed_precision_ops(self, operators: Collection[str]) -> None:
        self._options.kept_in_float32 = _without_dialect(operators)

    @recorded
    def enable_low_precision_io(self, x: bool = True) -> None:
        self._options.has_low_precision_io = bool(x)

    @recorded
    def enable_tensorrt_engine(
        self,
        workspace_size: int = 1 << 30,
        max_batch_size: int = 1,
        min_subgraph_size: int = 3,
        precision_mode: PrecisionType = PrecisionType.Float32,
        use_static: bool = False,
        use_calib_mode: bool = True,
        use_cuda_graph: bool = False,
    ) -> None:
        """Only the precision has an effect, as in `enable_use_gpu`."""
        self._options.tensorrt_precision = _precision(precision_mode)

    def tensorrt_engine_enabled(self) -> bool:
        return self._options.tensorrt_precision is not None

    def tensorrt_precision_mode(self) -> PrecisionType:
        return self._options.tensorrt_precision or PrecisionType.Float32

    @recorded
    def exp_disable_tensorrt_ops(self, operators: Sequence[str]) -> None:
        self._options.kept_from_tensorrt |= _without_dialect(operators)

    @recorded
    def exp_disable_tensorrt_subgraph(self, variables: Sequence[str]) -> None:
        self._options.kept_from_tensorrt.update(_names(variables))

    @recorded
    def switch_ir_optim(self, x: bool = True) -> None:
        self._options.ir_optim = bool(x)

    def ir_optim(self) -> bool:
        return self._options.ir_optim

    @recorded
    def set_optimization_level(self, opt_level: int = FIRST_LEVEL_THAT_FUSES) -> None:
        self._options.optimization_level = _integer(opt_level)

    @recorded
    def enable_custom_passes(self, passes: Sequence[str] = (), custom_pass_only: bool = False) -> None:
        self._options.has_only_custom_passes = bool(custom_pass_only)

    @recorded
    def delete_pass(self, name: str) -> None:
        self._options.deleted_passes.update(_names([name]))

    def pass_builder(self) -> PassBuilder:
        return PassBuilder(self)

    @recorded
    def enable_custom_device(self, *arguments: object, **options: object) -> None:
        self._use_foreign_device("a custom device")

    @recorded
    def enable_xpu(self, *arguments: object, **options: object) -> None:
        self._use_foreign_device("XPU")

    @recorded
    def set_xpu_device_id(self, *arguments: object, **options: object) -> None:
        self._use_foreign_device("XPU")

    @recorded
    def enable_ipu(self, *arguments: object, **options: object) -> None:
        self._use_foreign_device("IPU")

    def _use_foreign_device(self, name: str) -> None:
        if not original.may_take_over():
            raise no_target_for(name)
        self._options.foreign_device = name

    def summary(self) -> str:
        rows = {
            "engine": "Lite",
            "model": self._options.model,
            "cpu_math_thread": self.cpu_math_library_num_threads(),
            "use_gpu": self.use_gpu(),
            "gpu_device_id": self.gpu_device_id(),
            "float16": self.use_gpu() and self._options.uses_float16,
            "ir_optim": self._options.optimize,
        }
        return "".join(f"{name:16}{value}\n" for name, value in rows.items())


class PassBuilder(Recorded):
    """Lite has none of Paddle's passes, so the list starts empty."""

    _prefix = "pass_builder."

    def __init__(self, config: Config) -> None:
        super().__init__(config._calls)
        self._options = config._options

    @recorded
    def set_passes(self, passes: Sequence[str]) -> None:
        self._options.listed_passes, self._options.replaces_passes = _names(passes), True

    @recorded
    def append_pass(self, name: str) -> None:
        self._options.listed_passes += _names([name])

    @recorded
    def insert_pass(self, position: int, name: str) -> None:
        self._options.listed_passes.insert(_integer(position), *_names([name]))

    @recorded
    def delete_pass(self, name: str) -> None:
        self._options.deleted_passes.update(_names([name]))

    def all_passes(self) -> list[str]:
        return [name for name in self._options.listed_passes if name not in self._options.deleted_passes]

    def analysis_passes(self) -> list[str]:
        return [call.arguments[0] for call in self._calls if call.path == "pass_builder.append_analysis_pass"]

    def debug_string(self) -> str:
        return "\n".join(self.all_passes())

    append_analysis_pass = Hint()
    turn_on_debug = Hint()


class InternalUtils:
    """More settings for TensorRT."""

    @staticmethod
    def disable_tensorrt_half_ops(config: Config, operators: Collection[str]) -> None:
        config._options.kept_from_tensorrt |= _without_dialect(operators)
        config._record("InternalUtils.disable_tensorrt_half_ops", operators)

    @staticmethod
    def set_transformer_posid(config: Config, name: str) -> None:
        config._record("InternalUtils.set_transformer_posid", name)

    @staticmethod
    def set_transformer_maskid(config: Config, name: str) -> None:
        config._record("InternalUtils.set_transformer_maskid", name)


def no_target_for(device: str) -> errors.TargetError:
    return errors.TargetError(f"Lite has no target for {device}; use enable_use_gpu or disable_gpu")


def _integer(value: int) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise errors.ArgumentTypeError(f"expected an integer, not {value!r}") from None


def _precision(value: PrecisionType) -> PrecisionType:
    try:
        return PrecisionType(operator.index(value))
    except (TypeError, ValueError):
        raise errors.ArgumentTypeError(f"expected a PrecisionType, not {value!r}") from None


def _names(names: Collection[str]) -> list[str]:
    if isinstance(names, str) or not isinstance(names, Collection) or not all(isinstance(x, str) for x in names):
        raise errors.ArgumentTypeError(f"expected a collection of names, not {names!r}")
    return list(names)


def _without_dialect(operators: Collection[str]) -> set[str]:
    return {name.removeprefix("pd_op.") for name in _names(operators)}
