"""What the operator cases are written with. Works on Paddle 1.8, 2.6 and 3.3."""

import numpy as np
import paddle

FORMAT = {"1": "fluid", "2": "legacy", "3": "pir"}[paddle.__version__[0]]
CASES = {}

if FORMAT == "fluid":
    from paddle.fluid.initializer import NumpyArrayInitializer as Assign
    from paddle.fluid.layer_helper import LayerHelper
    from paddle.fluid.layers import create_parameter
else:
    from paddle.base.layer_helper import LayerHelper
    from paddle.nn.initializer import Assign

    def create_parameter(*arguments, **options):
        return paddle.static.create_parameter(*arguments, **options)  # which changes with the form of the program


def case(*formats):
    """Register a function from inputs to outputs as a case, for some formats or for all that its file serves."""

    def register(build):
        if FORMAT in formats or not formats:
            CASES[build.__name__.rstrip("_")] = build
        return build

    return register


def weight(*shape, low=-0.7, high=0.7):
    """A parameter with seeded values."""
    return parameter(np.round(np.random.uniform(low, high, shape) * 64) / 64)


def parameter(values):
    values = np.array(values, "float32")
    return create_parameter(list(values.shape), "float32", default_initializer=Assign(values))


def raw(kind, inputs, outputs="Out", overwritten=(), **attributes):
    """Append a protobuf operator that has no Python function. Gives its outputs, which are slots as "Name[:dtype]"."""
    helper = LayerHelper(kind)
    slots = {}
    for slot in outputs.split():
        name, _, dtype = slot.partition(":")
        slots[name] = helper.create_variable_for_type_inference(dtype or "float32")
    helper.append_op(type=kind, inputs=inputs, outputs={**slots, **dict(overwritten)}, attrs=attributes)
    return list(slots.values()) if len(slots) > 1 else slots[name]
