"""Writing a graph node by node. Each node runs at once, so the generator sees real shapes and magnitudes."""

import random
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper

from tests.fuzzer import balls, reference


class Case(NamedTuple):
    model: onnx.ModelProto
    feeds: list
    """The inputs of each call, by name."""
    runs: list
    """The float64 run of each call."""


def port(name, dtype, shape=None):
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)


def dims_of(shapes):
    """An open axis is named after its sizes."""
    return [sizes[0] if len(set(sizes)) == 1 else "_".join(map(str, ("n", *sizes))) for sizes in zip(*shapes)]


def assembled(nodes, inputs, outputs, constants, opset):
    """A model of only what the outputs need."""
    needed, kept = {output.name for output in outputs}, []
    for node in reversed(nodes):
        if needed.intersection(node.output):
            needed.update(node.input)
            kept.insert(0, node)
    inputs, constants = ([part for part in parts if part.name in needed] for parts in (inputs, constants))
    graph = helper.make_graph(kept, "fuzzed", inputs, outputs, constants)
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", opset)])


def feeds_for(model, feeds):
    return [{value.name: feed[value.name] for value in model.graph.input} for feed in feeds]


class Writer:
    """Values are their names."""

    def __init__(self, seed):
        self.random, self.rng = random.Random(seed), np.random.default_rng(seed)
        self.opset = self.pick(13, 17, 18, 21)
        self.nodes, self.inputs, self.constants = [], [], []
        calls = range(self.pick(2, 2, 2, 3))
        self.feeds, self.runs, self.sizes = ([{} for _ in calls] for _ in range(3))
        self.results = []
        """The blocks' results so far, which later blocks may read again."""

    def pick(self, *options):
        return self.random.choice(options)

    def chance(self, probability):
        return self.random.random() < probability

    def axis(self, name, *sizes):
        """A fixed size or an open axis. A third call has the sizes of the first."""
        if self.chance(0.4):
            return self.pick(*sizes)
        for call, size in zip(self.sizes, [self.pick(*sizes), self.pick(*sizes)]):
            call[name] = size
        self.sizes[-1].setdefault(name, self.sizes[0][name])
        return name

    def input(self, dims, dtype, draw):
        """`draw(shape, call)` gives the data of each call."""
        name = f"x{len(self.inputs)}"
        self.inputs.append(port(name, dtype, dims))
        for call, (feed, values, sizes) in enumerate(zip(self.feeds, self.runs, self.sizes)):
            with np.errstate(over="ignore"):
                feed[name] = np.asarray(draw([sizes.get(dim, dim) for dim in dims], call)).astype(dtype)
            values[name] = balls.given(feed[name])
        return name

    def input_like(self, shapes, dtype, draw):
        """An input with these shapes in turn."""
        dims = dims_of(shapes)
        for sizes, shape in zip(self.sizes, shapes):
            sizes.update((dim, size) for dim, size in zip(dims, shape) if isinstance(dim, str))
        return self.input(dims, dtype, draw)

    def constant(self, array, dtype):
        if np.dtype(dtype).kind == "f":  # converters to float16 clamp what does not fit
            limits = np.finfo(dtype)
            size = np.clip(np.abs(array), float(limits.smallest_subnormal), float(limits.max))
            array = np.where(np.isfinite(array), np.sign(array) * size, array)
        array, name = np.asarray(array, dtype), f"c{len(self.constants)}"
        self.constants.append(onnx.numpy_helper.from_array(array, name))
        ball = balls.given(array)
        for values in self.runs:
            values[name] = ball
        return name

    def op(self, op_type, *operands, outputs=1, **attributes):
        """A list becomes an int64 constant. A number or an array takes the type of the last named operand."""
        dtype = next((self.dtype(x) for x in reversed(operands) if isinstance(x, str) and x), None)
        names = [
            x if isinstance(x, str) else self.constant(x, np.int64 if isinstance(x, list) else dtype) for x in operands
        ]
        results = [f"v{len(self.nodes)}" + (f"_{i}" if i else "") for i in range(outputs)]
        self.nodes.append(helper.make_node(op_type, names, results, **attributes))
        reference.run_node(self.nodes[-1], *self.runs)
        return results if outputs > 1 else results[0]

    def commuted(self, op_type, a, b):
        return self.op(op_type, *self.pick((a, b), (b, a)))

    def cast(self, x, dtype):
        return self.op("Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def reduce(self, op_type, x, axes, keepdims=1):
        if self.opset >= 18 or op_type == "ReduceSum":
            return self.op(op_type, x, list(axes), keepdims=keepdims)
        return self.op(op_type, x, axes=list(axes), keepdims=keepdims)

    def size_of(self, x, axis):
        """An axis's size as a tensor of one element."""
        shape = self.op("Shape", x)
        if self.chance(0.5):
            return self.op("Slice", shape, [axis], [axis + 1], [0])
        return self.op("Unsqueeze", self.op("Gather", shape, self.constant(axis, np.int64)), [0])

    def shape_from(self, *sizes):
        return self.op("Concat", *(size if isinstance(size, str) else [size] for size in sizes), axis=0)

    def dtype(self, x):
        return self.runs[0][x].dtype

    def shapes(self, x):
        return [values[x].shape for values in self.runs]

    def shape(self, x):
        """With None for a size that differs between calls."""
        return tuple(sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*self.shapes(x)))

    def rank(self, x):
        return len(self.runs[0][x].shape)

    def sample(self, x):
        """The finite values of the first call, with zeros for the rest."""
        centre = self.runs[0][x].centre
        return np.where(np.isfinite(centre), centre, 0)

    def twin(self, x):
        """An earlier result of the same shape and type, or x itself."""
        twins = [
            y for y in self.results if y != x and (self.shapes(y), self.dtype(y)) == (self.shapes(x), self.dtype(x))
        ]
        return self.pick(*twins or [x])

    def usually(self, x):
        """x, or now and then a near miss: another value, or a number that is a little off."""
        if not self.chance(0.06):
            return x
        return self.twin(x) if isinstance(x, str) else x * self.pick(1.004, 0.99, 1.1, 2, -1)

    def case(self, outputs):
        ports = [port(name, self.dtype(name)) for name in dict.fromkeys(outputs)]
        model = assembled(self.nodes, self.inputs, ports, self.constants, self.opset)
        return Case(model, feeds_for(model, self.feeds), self.runs)
