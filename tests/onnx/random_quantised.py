"""Seeded random quantised models of a few layers, in the QDQ, QOperator and dynamic forms.

Each quantiser is calibrated on the model's own inputs, with a scale that keeps every value away from a tie. So engines
that are right give the same integers in every layer, however they order their arithmetic.
"""

import random
from typing import NamedTuple

import ml_dtypes
import numpy as np
import onnx
from onnx import helper, numpy_helper

from tests.onnx.graphs import reference_session


class Activation(NamedTuple):
    name: str
    arrays: list
    """Its values for each feed."""
    operands: tuple = ()
    """The names of the integers, scale and zero point that it is dequantised from."""

    @property
    def shape(self):
        return self.arrays[0].shape


class Draft(NamedTuple):
    """A layer's float result. `operator(scale, zero_point)` adds the QOperator form of it and its quantiser."""

    name: str
    operator: object = None


class RandomModel:
    def __init__(self, seed):
        self.chance, self.rng = random.Random(seed), np.random.default_rng(seed)
        self.nodes, self.constants, self.weights = [], {}, {}
        self.form = self.pick("QDQ", "QDQ", "QDQ", "QOperator", "QOperator", "dynamic")
        self.dtype = np.dtype(self.pick(np.uint8, np.int8))
        self.tensors = [self._input()]
        for _ in range(self.pick(1, 2, 3, 4, 6)):
            self._grow()
        results = [self.tensors[-1], *(x for x in self.tensors[1:-1] if self.sometimes(0.15))]
        self.outputs = [x.operands[0] if x.operands and self.sometimes(0.5) else x.name for x in results]

    def pick(self, *options):
        return self.chance.choice(options)

    def sometimes(self, probability=0.25):
        return self.chance.random() < probability

    def constant(self, array, dtype=None):
        self.constants[name := f"c{len(self.constants)}"] = np.asarray(array, dtype)
        return name

    def add(self, op, *inputs, outputs=1, **attributes):
        names = [f"v{len(self.nodes)}_{i}" for i in range(outputs)]
        domain, _, op = op.rpartition(".")
        self.nodes.append(helper.make_node(op, inputs, names, domain=domain, **attributes))
        return names[0] if outputs == 1 else names

    def serialised(self, outputs=None):
        outputs = outputs or self.outputs
        nodes, needed = [], set(outputs)
        for node in reversed(self.nodes):
            if needed.intersection(node.output):
                nodes.insert(0, node)
                needed.update(node.input)
        constants = [numpy_helper.from_array(array, name) for name, array in self.constants.items() if name in needed]
        graph = helper.make_graph(
            nodes, "random", [self.port], [onnx.ValueInfoProto(name=y) for y in outputs], constants
        )
        imports = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, ir_version=10, opset_imports=imports).SerializeToString()

    def values(self, name):
        session = reference_session(self.serialised([name]))
        return [session.run(None, {"x": feed})[0] for feed in self.feeds]

    def _input(self):
        rank, channels, is_open = self.pick(2, 3, 3, 4, 4, 4, 4, 4, 5), self.channels(), self.sometimes(0.7)
        fixed_axis = self.pick(1, 2) if rank == 3 else 1
        shapes = [[self.pick(1, 1, 2, 3), *self.rng.integers(4, 7 if rank == 5 else 15, rank - 1)] for _ in range(2)]
        for shape in shapes:
            shape[fixed_axis] = channels
        shapes = shapes if is_open else shapes[:1]
        declared = [f"n{i}" if is_open and i != fixed_axis else int(size) for i, size in enumerate(shapes[0])]
        self.feeds = [self.rng.normal(self.pick(0, 0, 1), 1, shape).astype(np.float32) for shape in shapes]
        if is_quantised := self.form != "dynamic" and self.sometimes():
            self.feeds = [self.integers(self.dtype, shape) for shape in shapes]
        self.port = helper.make_tensor_value_info("x", helper.np_dtype_to_tensor_dtype(self.feeds[0].dtype), declared)
        if is_quantised:
            return self._dequantised("x", self.constant(0.0173, np.float32), self.constant(self.integers(self.dtype)))
        return self._quantised(Draft(self.add("Identity", "x")))

    def _grow(self):
        layers = [self.conv] * 5 + [self.product] * 3 + [self.binary] * 3 + [self.pool, self.move] * 2
        layers += [self.unary, self.concat, self.resize, self.transposed_conv, self.attention, self.gate]
        for _ in range(20):
            x = self.pick(*self.tensors) if self.sometimes(0.15) else self.tensors[-1]
            try:
                if draft := self.pick(*layers)(x):
                    self.tensors.append(self._quantised(self._activated(draft)))
                    return
            except Exception as error:  # such as a window that is larger than its image
                if "onnxruntime" not in type(error).__module__ and not isinstance(error, _UnfitError):
                    raise

    def _activated(self, draft):
        if not self.sometimes(0.3):
            return draft
        bounds = [self.constant(bound, np.float32) for bound in (self.pick(0, -0.7), self.pick(6, 1.3))]
        op = self.pick("Relu", "Relu", "Clip", "HardSwish", "LeakyRelu")
        return Draft(self.add(op, draft.name, *(bounds if op == "Clip" else ())))

    def _quantised(self, draft):
        arrays = self.values(draft.name)
        if not all(0 < array.size < 50_000 and np.isfinite(array).all() and array.any() for array in arrays):
            raise _UnfitError
        if any(array.size > 1 and array.std() < 1e-3 for array in arrays):
            raise _UnfitError
        if self.form == "dynamic" or self.sometimes(0.07):
            return Activation(draft.name, arrays)
        dtype = np.dtype(self.pick(np.uint8, np.int8)) if self.sometimes(0.1) else self.dtype
        values, limits = np.concatenate([array.ravel() for array in arrays]), np.iinfo(dtype)
        low, high = values.min(initial=0), values.max(initial=0)
        scales = ((high - low) / 255 * self.pick(1, 1, 1, 0.4) * self.rng.uniform(1, 1.2, 16)).astype(np.float32)
        scale = max(scales, key=lambda scale: np.abs(values / scale % 1 - 0.5).min())
        zero_point = np.clip(limits.min - round(low / scale), limits.min, limits.max)
        is_operator = self.form == "QOperator" and draft.operator and dtype == self.dtype
        if not is_operator and self.sometimes(0.06):
            scale, zero_point = -scale, limits.max + limits.min - zero_point
        shape = (1,) if self.sometimes(0.1) else ()
        parameters = [self.constant(np.full(shape, scale)), self.constant(np.full(shape, zero_point, dtype))]
        if is_operator:
            return self._dequantised(draft.operator(*parameters), *parameters)
        if self.form == "QDQ" and self.sometimes(0.05):
            attributes = {"output_dtype": helper.np_dtype_to_tensor_dtype(dtype)}
            return self._dequantised(self.add("QuantizeLinear", draft.name, parameters[0], **attributes), parameters[0])
        return self._dequantised(self.add("QuantizeLinear", draft.name, *parameters), *parameters)

    def _dequantised(self, *operands):
        name = self.add("DequantizeLinear", *operands)
        arrays = self.values(name)
        if not all(array.size for array in arrays):
            raise _UnfitError
        return Activation(name, arrays, operands)

    def channels(self):
        return self.pick(1, 2, 3, 4, 6, 8, 16, 17, 24, 32, 40, 70)

    def integers(self, dtype, shape=()):
        limits = ml_dtypes.iinfo(dtype)
        return self.rng.integers(limits.min, limits.max + 1, shape).astype(dtype)

    def floats(self, *shape):
        return self.constant(self.rng.normal(size=shape), np.float32)

    def weight(self, shape, axis):
        """The float weight's name, and those of its operands. `axis` is that of the layer's outputs."""
        if np.prod(shape) > 500_000:
            raise _UnfitError
        if (shape, axis) in self.weights and self.sometimes(0.5):
            return self.weights[shape, axis]
        is_free = self.form == "QDQ" and self.sometimes(0.3)
        dtype = self.pick(np.int8, np.int8, np.uint8)
        dtype = self.pick(dtype, np.int16, np.uint16, ml_dtypes.int4, ml_dtypes.uint4) if is_free else dtype
        attributes, counts = {"axis": axis}, self.pick((), (1,), (shape[axis],), (shape[axis],))
        if is_free and self.sometimes(0.6):
            along, block = self.chance.randrange(len(shape)), self.pick(0, 2, 16, 32)
            attributes = {"axis": along - self.pick(0, len(shape)), "block_size": block}
            counts = (*shape[:along], -(-shape[along] // block), *shape[along + 1 :]) if block else (shape[along],)
        limits = ml_dtypes.iinfo(dtype)
        scale = self.rng.uniform(2, 4, counts) / (limits.max - limits.min) / np.sqrt(np.prod(shape) / shape[axis])
        if self.sometimes(0.15):
            scale = scale * self.rng.choice([1, 1, 1, -1, 0, 1e-12, 1e-36], counts)
        zero_point = np.full(counts, (limits.min + limits.max + 1) // 2).astype(dtype)
        if self.sometimes():
            zero_point = self.integers(dtype, counts) if self.sometimes(0.5) else np.full(counts, self.integers(dtype))
        integers = self.integers(dtype, shape)
        if self.form != "QDQ" and dtype == np.int8:  # or ONNX Runtime's own sums saturate without VNNI
            integers //= 2
        operands = self.constant(integers), self.constant(scale, np.float32), self.constant(zero_point)
        given = operands[:2] if self.form == "QDQ" and self.sometimes(0.15) else operands
        self.weights[shape, axis] = self.add("DequantizeLinear", *given, **attributes), operands
        return self.weights[shape, axis]

    def bias(self, x, weight_scale, count):
        """The float bias's name, and that of its int32 form."""
        if self.sometimes() or not x.operands or self.constants[weight_scale].shape not in ((), (1,), (count,)):
            return self.pick("", self.floats(count)) if self.form != "QOperator" else "", ""
        integers = self.constant(self.rng.integers(-9000, 9000, count), np.int32)
        scale = self.constant(self.constants[x.operands[1]].reshape(()) * self.constants[weight_scale])
        return self.add("DequantizeLinear", integers, scale, axis=0), integers

    def operator(self, op, *tensors, before=(), after=(), **attributes):
        """For a Draft, if the tensors are quantised as the operator needs."""
        if not all(len(x.operands) == 3 and self.constants[x.operands[2]].dtype == self.dtype for x in tensors):
            return None
        inputs = [*(name for x in tensors for name in x.operands), *before]
        if op.endswith("Concat"):
            return lambda *result: self.add(op, *result, *inputs, **attributes)
        return lambda *result: self.add(op, *inputs, *result, *after, **attributes)

    def dynamic(self, op, x, weight, scale_shape, **attributes):
        q, scale, zero_point = self.add("DynamicQuantizeLinear", x.name, outputs=3)
        sums = self.add("Cast", self.add(op, q, weight[0], zero_point, weight[2], **attributes), to=1)
        return self.add(
            "Mul", sums, self.add("Mul", scale, self.constant(self.constants[weight[1]].reshape(scale_shape)))
        )

    def window(self, axes, largest_pad=2):
        def each(*options):
            return [self.pick(*options) for _ in range(axes)] if self.sometimes() else [self.pick(*options)] * axes

        window = {"kernel_shape": each(1, 1, 2, 3, 3, 3, 5), "strides": each(1, 1, 1, 2, 2, 3)}
        if self.sometimes(0.15):
            return window | {"auto_pad": self.pick("SAME_UPPER", "SAME_LOWER"), "strides": [1] * axes}
        pads = [
            self.pick(size // 2, self.chance.randint(0, largest_pad or size - 1)) for size in window["kernel_shape"] * 2
        ]
        return window | {"pads": pads}

    def is_fixed(self, x, axis):
        """Whether the axis has the same size for every feed."""
        return len({array.shape[axis] for array in x.arrays}) == 1

    def conv(self, x):
        if len(x.shape) < 3 or not self.is_fixed(x, 1):
            return None
        axes, channels = len(x.shape) - 2, x.shape[1]
        groups = self.pick(1, 1, 1, channels, channels, 2 - channels % 2)
        count = self.pick(channels, self.channels() if groups == 1 else groups * self.pick(1, 2, 5))
        window = self.window(axes) | {"group": groups}
        if "pads" in window and self.sometimes(0.2):
            window["dilations"] = [self.pick(1, 2, 3) for _ in range(axes)]
        name, weight = self.weight((count, channels // groups, *window["kernel_shape"]), 0)
        if self.form == "dynamic" and self.sometimes(0.8):
            y = self.dynamic("ConvInteger", x, weight, (-1, *[1] * axes), **window)
            return Draft(self.add("Add", y, self.floats(count, *[1] * axes)) if self.sometimes(0.6) else y)
        bias, integers = self.bias(x, weight[1], count)
        y = self.add("Conv", x.name, name, bias, **window)
        if self.sometimes(0.1):
            variance = self.constant(self.rng.uniform(0.5, 2, count), np.float32)
            return Draft(self.add("BatchNormalization", y, *(self.floats(count) for _ in range(3)), variance))
        return Draft(y, self.operator("QLinearConv", x, before=weight, after=[integers], **window))

    def transposed_conv(self, x):
        if len(x.shape) not in (3, 4) or not self.is_fixed(x, 1):
            return None
        axes, count = len(x.shape) - 2, self.pick(1, 3, 8)
        name, weight = self.weight((x.shape[1], count, *[self.pick(2, 3)] * axes), 1)
        bias, _ = self.bias(x, weight[1], count)
        return Draft(self.add("ConvTranspose", x.name, name, bias, strides=[self.pick(1, 2)] * axes))

    def product(self, x):
        if not self.is_fixed(x, -1):
            return None
        depth, count = x.shape[-1], self.pick(x.shape[-1], self.channels())
        if len(x.shape) == 2 and self.form != "dynamic" and self.sometimes(0.7):
            return self.gemm(x, depth, count)
        name, weight = self.weight((depth, count), 1)
        y = self.dynamic("MatMulInteger", x, weight, -1) if self.form == "dynamic" else self.add("MatMul", x.name, name)
        if self.sometimes(0.4):
            return Draft(self.add("Add", y, self.floats(count)))
        return Draft(y, self.operator("QLinearMatMul", x, before=weight))

    def gemm(self, x, depth, count):
        attributes = {"transB": self.pick(0, 1), "alpha": self.pick(1.0, 1.0, 0.37, -2.0)}
        name, weight = self.weight((count, depth), 0) if attributes["transB"] else self.weight((depth, count), 1)
        bias, integers = self.bias(x, weight[1], count)
        if self.form == "QOperator":
            y = self.add("Gemm", x.name, name, bias, beta=attributes["alpha"], **attributes)
            return Draft(y, self.operator("com.microsoft.QGemm", x, before=[*weight, integers], **attributes))
        rows = self.add("Transpose", x.name) if (is_transposed := self.sometimes()) else x.name
        return Draft(self.add("Gemm", rows, name, bias, beta=self.pick(1.0, 0.6), transA=is_transposed, **attributes))

    def attention(self, x):
        if len(x.shape) not in (3, 4):
            return None
        perm = [*range(len(x.shape) - 2), len(x.shape) - 1, len(x.shape) - 2]

        def product(left, right):
            if self.form != "dynamic":
                operator = self.dtype == np.uint8 and self.operator("QLinearMatMul", left, right)
                return Draft(self.add("MatMul", left.name, right.name), operator)
            (p, p_scale, p_zero), (q, q_scale, q_zero) = (
                self.add("DynamicQuantizeLinear", each.name, outputs=3) for each in (left, right)
            )
            sums = self.add("Cast", self.add("MatMulInteger", p, q, p_zero, q_zero), to=1)
            return Draft(self.add("Mul", sums, self.add("Mul", p_scale, q_scale)))

        scores = self._quantised(product(x, self._quantised(Draft(self.add("Transpose", x.name, perm=perm)))))
        scaled = self.add("Div", scores.name, self.constant(np.abs(scores.arrays[0]).max() / 3))
        return product(self._quantised(Draft(self.add("Softmax", scaled))), self.partner(x))

    def partner(self, x):
        """An earlier tensor of the same shape, or x itself."""
        return self.pick(*(y for y in (*self.tensors, x) if [a.shape for a in y.arrays] == [a.shape for a in x.arrays]))

    def binary(self, x):
        op, other = self.pick("Add", "Add", "Add", "Mul", "Sub"), self.partner(x)
        if self.sometimes(0.35):
            shape = [size if self.is_fixed(x, i) and self.sometimes(0.4) else 1 for i, size in enumerate(x.shape)]
            integers = self.constant(self.integers(self.dtype, shape[self.chance.randint(0, len(shape)) :]))
            other = self._dequantised(
                integers, self.constant(0.011, np.float32), self.constant(self.integers(self.dtype))
            )
        pair = self.pick((x, other), (other, x))
        operator = op != "Sub" and self.operator(f"com.microsoft.QLinear{op}", *pair)
        return Draft(self.add(op, *(each.name for each in pair)), operator)

    def gate(self, x):
        means = self.add("GlobalAveragePool", x.name)
        pooled = self._quantised(Draft(means, self.operator("com.microsoft.QLinearGlobalAveragePool", x)))
        gate = self._quantised(self.unary(pooled))
        return Draft(self.add("Mul", x.name, gate.name), self.operator("com.microsoft.QLinearMul", x, gate))

    def unary(self, x):
        op = self.pick("Sigmoid", "LeakyRelu", "HardSigmoid", "Tanh", "Softmax", "Gelu", "Identity")
        operator = op in ("Sigmoid", "LeakyRelu") and self.operator(f"com.microsoft.QLinear{op}", x)
        return Draft(self.add(op, x.name), operator)

    def pool(self, x):
        if len(x.shape) < 3:
            return None
        op = self.pick(
            "MaxPool", "MaxPool", "AveragePool", "AveragePool", "GlobalAveragePool", "GlobalMaxPool", "ReduceMean"
        )
        if op == "ReduceMean":
            axes = self.constant(self.pick([-1], [1], [1, 2], list(range(2, len(x.shape)))))
            return Draft(self.add(op, x.name, axes, keepdims=len(x.shape) == 3 or self.pick(0, 1)))
        if op.startswith("Global"):
            return Draft(self.add(op, x.name))
        window = self.window(len(x.shape) - 2, largest_pad=0) | {"ceil_mode": self.pick(0, 1)}
        if any(size < reach for array in x.arrays for size, reach in zip(array.shape[2:], window["kernel_shape"])):
            return None
        if op == "MaxPool":
            return self.picking(x, op, **window)
        window["count_include_pad"] = self.pick(0, 1)
        is_plain = not (window["ceil_mode"] and window["count_include_pad"])  # where the two forms differ
        operator = is_plain and self.operator("com.microsoft.QLinearAveragePool", x, **window)
        return Draft(self.add(op, x.name, **window), operator)

    def picking(self, x, op, *inputs, **attributes):
        """An op that only picks elements. Quantisers apply it to the integers, or give its result the same scale."""
        if not x.operands or self.sometimes():
            return Draft(self.add(op, x.name, *inputs, **attributes))
        integers, *parameters = x.operands
        if self.sometimes(0.5):
            y = self.add(op, integers, *inputs, **attributes)
        else:
            y = self.add("QuantizeLinear", self.add(op, x.name, *inputs, **attributes), *parameters)
        self.tensors.append(self._dequantised(y, *parameters))
        return None

    def move(self, x):
        rank, axis = len(x.shape), self.chance.randrange(len(x.shape))
        match self.pick("Transpose", "Reshape", "Flatten", "Slice", "Pad", "Split", "Gather"):
            case "Transpose":
                return self.picking(x, "Transpose", perm=self.rng.permutation(rank).tolist())
            case "Reshape":
                return self.picking(x, "Reshape", self.constant(self.pick([0, 0, -1], [0, 0, -1, 1], [0, 0, 1, -1])))
            case "Flatten":
                return self.picking(x, "Flatten")
            case "Slice":
                bounds = self.pick((1, 99, axis, 1), (0, 99, axis, 2), (-1, -99, axis, -1), (0, 2, axis, 1))
                if min(array.shape[axis] for array in x.arrays) > 1:
                    return self.picking(x, "Slice", *(self.constant([each]) for each in bounds))
            case "Gather":
                return self.picking(x, "Gather", self.constant([0, -1, 0]), axis=axis)
            case "Split":
                return Draft(self.pick(*self.add("Split", x.name, outputs=2, axis=axis, num_outputs=2)))
            case "Pad":
                pads = self.constant(self.rng.integers(0, 3, 2 * rank) * (self.rng.random(2 * rank) < 0.4))
                if self.sometimes():
                    return Draft(self.add("Pad", x.name, pads, self.constant(0.83, np.float32)))
                return self.picking(x, "Pad", pads, mode=self.pick("constant", "constant", "edge"))

    def concat(self, x):
        parts, axis = [x, *(self.partner(x) for _ in range(self.pick(1, 2)))], self.pick(1, 1, 1, -1, 0)
        y = self.add("Concat", *(part.name for part in parts), axis=axis)
        return Draft(y, self.operator("com.microsoft.QLinearConcat", *parts, axis=axis))

    def resize(self, x):
        if len(x.shape) != 4:
            return None
        scales = self.constant([1, 1, self.pick(2, 2, 3, 1), self.pick(2, 2, 0.5)], np.float32)
        if self.sometimes(0.3):
            return Draft(self.add("Resize", x.name, "", scales, mode="linear"))
        return self.picking(x, "Resize", "", scales, coordinate_transformation_mode="asymmetric", nearest_mode="floor")


class _UnfitError(Exception):
    """The layer is too large for a quick test, or its result too nearly constant to show anything."""
