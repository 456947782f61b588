"""A small, correct target to try `lite check` on: memory of its own, recorded kernels, and the usual passes."""

import numpy as np

import lite_core as lite
from lite_core import ops
from lite_core.backend import Commands, CompositeKernel, Device, EagerKernel, Program, RegionKernel
from lite_core.toolkit import pipeline
from lite_core.toolkit.fusion import layer_of

PLACE = lite.Place("little", "float32")


class Buffer:
    def __init__(self, nbytes):
        self.nbytes, self.content = nbytes, np.zeros(nbytes, np.uint8)


class LittleDevice(Device):
    in_host_memory = False

    def allocate(self, nbytes):
        return Buffer(nbytes)

    def write(self, memory, array):
        memory.content[: array.nbytes] = np.frombuffer(array.tobytes(), np.uint8)

    def read(self, memory, shape, dtype):
        return np.ndarray(shape, dtype, memory.content).copy()

    def commands(self):
        return LittleCommands()


class LittleCommands(Commands):
    def __init__(self):
        super().__init__()
        self.calls = []

    def finish(self):
        return LittleProgram(self.calls)


class LittleProgram(Program):
    """Calls each function with an array for each of its views."""

    def __init__(self, calls):
        self.calls = calls
        self.sizes = [size for _, views in calls for view in views for size in (view.offset, *view.shape)]

    def replay(self, bound, memories):
        numbers = iter(bound)
        for function, views in self.calls:
            arrays = []
            for view in views:
                memory = view.memory if view.region is None else memories[view.region]
                offset, *shape = (next(numbers) for _ in range(1 + len(view.shape)))
                arrays.append(np.ndarray(shape, view.dtype, memory.content, offset))
            with np.errstate(all="ignore"):
                function(*arrays)


class Layer(lite.Kernel, op=("conv2d", "fused_conv2d", "fc", "fused_fc"), place=PLACE):
    def prepare(self):
        self.layer, inputs, self.chain = layer_of(self.node)
        self.count = len(inputs)

    def record(self, commands, *views):
        commands.calls.append((self.execute, views))

    def execute(self, *arrays):
        *inputs, out = arrays
        self.store(out, self.epilogue(self.product(*inputs[: self.count]), *inputs[self.count :]))

    def product(self, *inputs):
        return self.layer.reference(*inputs)

    def epilogue(self, y, *operands):
        return self.chain.reference(y, *operands) if self.chain else y

    def store(self, out, y):
        out[...] = y


class Chain(lite.Kernel, op=("elementwise_chain", "tanh", "relu"), place=PLACE):
    def record(self, commands, *views):
        commands.calls.append((self.execute, views))

    def execute(self, *arrays):
        arrays[-1][...] = self.param.reference(*arrays[:-1])


class Softmax(EagerKernel, op="softmax", place=PLACE):
    def run(self, param, x):
        y = self.output_like(x)
        with np.errstate(all="ignore"):
            self.device.write(y.memory, param.reference(x.numpy()))
        return y

    def output_like(self, x):
        return lite.Tensor(x.shape, x.dtype, self.device, self.device.allocate(x.nbytes))


class Silu(CompositeKernel, op="silu", place=PLACE):
    @classmethod
    def expand(cls, builder, node):
        return builder.mul(node.inputs[0], builder.unary("sigmoid", node.inputs[0]))


class Pool(lite.NumpyKernel, op="pool2d", place=lite.Place("little", "float32", "NHWC")):
    def compute(self, param, x):
        assert param.channels_last
        return param.reference(x)


class Engine(RegionKernel, op=("attention", "layer_norm", "gelu", "resize"), place=PLACE):
    def compile(self, graph):
        @np.errstate(all="ignore")
        def run(resolve, *inputs):
            arrays = dict(zip(graph.inputs, inputs))
            for node in graph.nodes:
                operands = [x.constant if x.is_constant else arrays[x] for x in node.inputs]
                arrays[node.output] = np.float32(self.resolved(resolve, node).reference(*operands))
            return [arrays[y] for y in graph.outputs]

        return run

    def resolved(self, resolve, node):
        return resolve(node.param)


PLAIN_OPS = ("clip", "concat", "reduce_mean", "reshape", "sigmoid", "slice", "transpose")
ARITHMETIC = [op for op in ops.ElementwiseParam.ops if op.endswith(("_add", "_sub", "_mul"))]


class Plain(lite.NumpyKernel, op=(*PLAIN_OPS, *ARITHMETIC), place=lite.Place("little")):
    pass


KERNELS = (Layer, Chain, Softmax, Silu, Pool, Engine, Plain)


def optimise(graph, device):
    pipeline.lay_out(graph, "little")
    pipeline.fuse(graph, "little", lambda layer, chain, kinds: layer.op in ("conv2d", "fc"))


def hooks(*others, passes=(), device=LittleDevice):
    """For the `register` fixture. Each of the other kernels replaces the one that it derives from, if any."""
    kernels = [kernel for kernel in KERNELS if not any(issubclass(other, kernel) for other in others)]
    return {
        "lite_targets": lambda: [lite.Target("little", lambda options: device("little"), priority=-999)],
        "lite_kernels": lambda target: [*kernels, *others],
        "lite_passes": lambda target: [optimise, *passes] if target.name == "little" else [],
    }
