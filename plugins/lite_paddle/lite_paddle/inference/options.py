"""What the calls on a `Config` mean to Lite."""

import attrs

from lite_paddle.clients.model_parts import ModelParts
from lite_paddle.inference.enums import PrecisionType

FIRST_LEVEL_THAT_FUSES = 2


@attrs.define
class Options:
    model: ModelParts = attrs.Factory(ModelParts)
    threads: int | None = None
    gpu: int | None = None
    pool_megabytes: int = 100
    precision: PrecisionType = PrecisionType.Float32
    tensorrt_precision: PrecisionType | None = None
    kept_in_float32: set[str] = attrs.Factory(set)
    kept_from_tensorrt: set[str] = attrs.Factory(set)
    has_low_precision_io: bool = False
    foreign_device: str | None = None
    ir_optim: bool = True
    optimization_level: int = FIRST_LEVEL_THAT_FUSES
    has_only_custom_passes: bool = False
    deleted_passes: set[str] = attrs.Factory(set)
    listed_passes: list[str] = attrs.Factory(list)
    replaces_passes: bool = False

    @property
    def optimize(self) -> bool:
        """False if Paddle would leave out the passes that fuse operators, which change the rounding."""
        has_usual_passes = not (self.has_only_custom_passes or self.replaces_passes)
        return self.ir_optim and has_usual_passes and self.optimization_level >= FIRST_LEVEL_THAT_FUSES

    @property
    def mixes_precisions(self) -> bool:
        """Whether Paddle's own operators would run in float16."""
        return self.precision == PrecisionType.Half and "auto_mixed_precision_pass" not in self.deleted_passes

    @property
    def uses_float16(self) -> bool:
        return self.mixes_precisions or self.tensorrt_precision == PrecisionType.Half

    @property
    def keep_float32(self) -> set[str]:
        """Each operator under its name in both file formats. One that is kept from TensorRT runs on Paddle's own."""
        names = self.kept_in_float32 | (set() if self.mixes_precisions else self.kept_from_tensorrt)
        # Naming anything costs a fusion on `cuda`, and PaddleX always names these two, which compute nothing.
        named = names - {"feed", "fetch"} if self.uses_float16 else set()
        return {spelling for name in named for spelling in (name, f"pd_op.{name}", f"pd_op.{name}_")}
