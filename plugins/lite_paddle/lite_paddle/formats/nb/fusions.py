"""Taking Paddle-Lite's fused operators apart into Paddle's own."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import NoReturn

from lite_core import UnsupportedError
from lite_paddle.formats.nb.attention import unfused_attention
from lite_paddle.formats.nb.quantisation import CONVOLUTIONS
from lite_paddle.formats.nb.writing import Writer, only, operator, rewritten
from lite_paddle.formats.program import Block, Operator, Setting

# For each activation that an operator may have: the activation's attributes, with their names in that operator.
_Activations = Mapping[str, Mapping[str, str]]
_PLAIN: _Activations = {name: {} for name in ("relu", "sigmoid", "tanh", "abs")}
_AFTER_CONVOLUTION: _Activations = {
    **_PLAIN,
    "relu6": {"threshold": "fuse_brelu_threshold"},
    "leaky_relu": {"alpha": "leaky_relu_alpha"},
    "hard_swish": {"threshold": "hard_swish_threshold", "scale": "hard_swish_scale", "offset": "hard_swish_offset"},
    "hard_sigmoid": {"slope": "slope", "offset": "offset"},
    "swish": {"beta": "swish_scale"},
    "prelu": {"mode": "prelu_mode"},
}
_AFTER_SCALE: _Activations = {"relu": {}, "relu6": {"threshold": "alpha"}, "leaky_relu": {"alpha": "alpha"}}
_AFTER_FC: _Activations = {"relu": {}, "relu6": {"threshold": "alpha"}, "prelu": {"mode": "prelu_mode"}}
_WITHOUT_ATTRIBUTES: _Activations = {**_PLAIN, "relu6": {}, "gelu": {}}

_WITH_ACTIVATION = re.compile(r"fusion_(elementwise_[a-z]+)_activation")
_FUSION = re.compile(r"fuse_.*|with_act|(scale_)?act(ivation)?_type")


class _Chain:
    """A fused operator, and the operators that are to follow it. What has been dealt with is taken out of it."""

    def __init__(self, writer: Writer, op: Operator) -> None:
        self.writer, self.op, self.type = writer, op, op.type
        self.attributes, self.inputs = dict(op.attributes), dict(op.inputs)
        self._steps: list[Operator] = []

    def take_input(self, slot: str) -> str:
        name = only(self.op, slot)
        del self.inputs[slot]
        return name

    def then(self, kind: str, attributes: Mapping[str, Setting] | None = None, **inputs: str) -> None:
        self._steps.append(operator(kind, "", attributes, **inputs))

    def activate(self, key: str, known: _Activations, slope_slot: str = "") -> None:
        """Add the activation that an attribute names, if any."""
        if not (kind := self.attributes.pop(key, "")):
            return
        if kind not in known:
            self.refuse(key, kind)
        self.attributes.pop(f"fuse_{kind}", None)
        inputs = {"Alpha": self.take_input(slope_slot)} if kind == "prelu" else {}
        self.then(kind, {name: self.attributes.pop(stored) for name, stored in known[kind].items()}, **inputs)

    def refuse(self, key: str, value: Setting) -> NoReturn:
        raise UnsupportedError(f'{self.op.type} "{"".join(self.op.written[:1])}": {key}={value!r} is not supported')

    def operators(self) -> Iterator[Operator]:
        for key, value in self.attributes.items():
            if (value is True or (isinstance(value, str) and value)) and _FUSION.fullmatch(key):
                self.refuse(key, value)
        first = self.op._replace(type=self.type, inputs=self.inputs, attributes=self.attributes)
        if not self._steps:
            yield first
            return
        slot = next((slot for slot in ("Output", "Y") if slot in self.op.outputs), "Out")
        out = only(self.op._replace(inputs={}), slot)
        names = [*(self.writer.name(out) for _ in self._steps), out]
        yield first._replace(outputs={**first.outputs, slot: (names[0],)})
        for step, x, y in zip(self._steps, names, names[1:]):
            yield step._replace(inputs={"X": (x,), **step.inputs}, outputs={"Out": (y,)})


def unfused(writer: Writer, block: Block) -> Block:
    def rewrite(op: Operator) -> Iterator[Operator]:
        if op.type == "fused_attention":
            return unfused_attention(writer, op)
        chain = _Chain(writer, op)
        if take_apart := _elementwise if "elementwise_" in op.type else _FUSED.get(op.type):
            take_apart(chain)
        return chain.operators()

    return rewritten(block, rewrite)


def _convolution(chain: _Chain) -> None:
    chain.attributes.pop("with_act", None)
    if chain.attributes.get("act_type") != "relu" and chain.attributes.pop("fuse_relu", False):
        chain.then("relu")  # a second activation took its place in `act_type`
    chain.activate("act_type", _AFTER_CONVOLUTION, "Prelu_alpha")
    chain.activate("scale_activation_type", {"relu": {}, "relu6": {}})  # the scale itself is in the weights
    if kind := chain.attributes.pop("fuse_elementwise_op_type", ""):
        if kind not in ("elementwise_add", "fusion_elementwise_add_activation"):
            chain.refuse("fuse_elementwise_op_type", kind)
        chain.then("elementwise_add", Y=chain.take_input("SecondInput"))
        if kind != "elementwise_add":
            chain.then("relu")


def _fully_connected(chain: _Chain) -> None:
    if chain.attributes.get("op_type") in ("matmul", "matmul_v2"):  # these take the last axis, whatever the rank
        chain.type = "matmul"
        chain.inputs |= {"X": (chain.take_input("Input"),), "Y": (chain.take_input("W"),)}
        if chain.inputs.get("Bias"):
            chain.then("elementwise_add", Y=chain.take_input("Bias"))
    chain.activate("activation_type", _AFTER_FC, "Alpha")


def _scale(chain: _Chain) -> None:
    chain.activate("activation_type", _AFTER_SCALE)
    if chain.attributes.pop("fuse_scaleact", False):
        chain.then("scale", {"scale": chain.attributes["scale1"], "bias": chain.attributes["bias1"]})


def _elementwise(chain: _Chain) -> None:
    if chain.attributes.pop("fuse_scale", False):
        chain.then("scale", {"scale": chain.attributes["scale"], "bias": chain.attributes["bias"]})
        chain.activate("activation_type", _AFTER_SCALE)
    if found := _WITH_ACTIVATION.fullmatch(chain.type):
        chain.type = found[1]
        chain.activate("act_type", _WITHOUT_ATTRIBUTES)


def _instance_norm(chain: _Chain) -> None:
    chain.activate("activation_type", _AFTER_SCALE)


def _greater_than(chain: _Chain) -> None:
    if chain.attributes.pop("fuse_greater_than", False):
        chain.then("cast", {"out_dtype": "float32"})


_FUSED: dict[str, Callable[[_Chain], None]] = {
    **dict.fromkeys(CONVOLUTIONS, _convolution),
    "fc": _fully_connected,
    "scale": _scale,
    "instance_norm": _instance_norm,
    "greater_than": _greater_than,
}
