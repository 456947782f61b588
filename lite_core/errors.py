"""The errors that Lite raises. Each names the file, input or op in the model's own words."""


class LiteError(Exception):
    """Base of every error that Lite raises."""


class ModelError(LiteError):
    """A model file is missing, damaged or inconsistent."""


class UnsupportedError(ModelError):
    """A sound model uses an operator, type or attribute that Lite does not implement."""


class InputError(LiteError):
    """An argument or input tensor is not one that the model or op can take."""


class ShapeError(InputError):
    """An op cannot take operands of these shapes or types."""


class TargetError(LiteError):
    """A target is missing or unusable, or its device failed."""


class PlacementError(LiteError):
    """No permitted target has a kernel for an op."""


class PluginError(LiteError):
    """A plugin broke its contract with the core."""


class LimitError(LiteError):
    """A model or a call goes beyond `lite_core.limits`, or beyond the memory at hand."""


class CancelledError(LiteError):
    """A call was stopped by a `CancelScope`."""
