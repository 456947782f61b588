"""A plugin's exceptions and misspellings are reported under its name."""

import logging
import signal

import numpy as np
import onnx.parser
import pytest

import lite_core as lite
from lite_core import diagnostics, ops, testing
from lite_core.backend import Commands, CompositeKernel, Device, EagerKernel, Program
from tests.graphs import floats, model_of

ACME = lite.Place("acme", "float32")
X = np.float32([-1, 2, 3])


def acme_with(register, visit, *, in_host_memory=False):
    """A target that calls `visit` with the name of each of its methods as that starts."""

    class AcmeProgram(Program):
        def bind(self, values):
            visit("bind")

        def replay(self, bound, memories):
            visit("replay")

    class AcmeCommands(Commands):
        def finish(self):
            visit("finish")
            return AcmeProgram()

    def visiting(name):
        return lambda self, *arguments: visit(name) or getattr(Device, name)(self, *arguments)

    class AcmeDevice(Device):
        allocate, write, read = map(visiting, ("allocate", "write", "read"))

        def commands(self):
            visit("commands")
            return AcmeCommands()

    class Recorded(lite.Kernel, op="relu", place=ACME):
        refuses = classmethod(lambda cls, node: visit("refuses"))
        is_view = classmethod(lambda cls, node: visit("is_view"))

        def prepare(self):
            visit("prepare")

        def record(self, commands, x, out):
            visit("record")

    class Computed(lite.NumpyKernel, op="exp", place=ACME):
        def compute(self, param, x):
            visit("compute")
            return x

    class Composite(CompositeKernel, op="tanh", place=ACME):
        @classmethod
        def expand(cls, builder, node):
            visit("expand")
            return builder.unary("relu", builder.unary("exp", node.inputs[0]))

    def tidy(graph, device):
        visit("pass")

    AcmeDevice.in_host_memory = in_host_memory
    register(
        "acme_plugin",
        lite_targets=lambda: [lite.Target("acme", lambda options: visit("open") or AcmeDevice("acme"), priority=-999)],
        lite_kernels=lambda target: [Recorded, Computed, Composite],
        lite_passes=lambda target: [tidy] * (target.name == "acme"),
    )


def failing_in(method, error):
    def visit(name):
        if name == method:
            raise error

    return visit


def run_tanh():
    return lite.Predictor(testing.single_op(ops.UnaryParam(op="tanh"), floats("n")), target="acme").run(X)


AT_LOAD = ["open", "refuses", "expand", "pass", "prepare", "is_view"]
METHODS = [*AT_LOAD, "compute", "commands", "record", "finish", "bind", "replay", "allocate", "write", "read"]


@pytest.mark.parametrize("method", METHODS)
def test_an_exception_names_the_plugin_and_keeps_its_cause(register, method):
    acme_with(register, failing_in(method, cause := KeyError("oops")))
    action = "copying to the device" if method in ("allocate", "write") else method
    with pytest.raises(lite.PluginError, match=rf"plugin \"acme_plugin\": .*{action}.* KeyError\('oops'\)") as caught:
        run_tanh()
    assert caught.value.__cause__ is cause


@pytest.mark.parametrize("kind", [lite.InputError, lite.LimitError, lite.CancelledError, lite.TargetError])
@pytest.mark.parametrize("method", METHODS)
def test_an_error_that_is_meant_for_the_user_keeps_its_type(register, method, kind):
    acme_with(register, failing_in(method, kind("too much")))
    with pytest.raises(kind, match=r"^(tanh: )?too much$"):
        run_tanh()


@pytest.mark.parametrize("method", METHODS)
def test_an_exception_from_a_signal_handler_passes_unchanged(register, method):
    def time_out(number, frame):
        raise TimeoutError

    acme_with(register, lambda name: signal.raise_signal(signal.SIGUSR1) if name == method else None)
    before = signal.signal(signal.SIGUSR1, time_out)
    try:
        with pytest.raises(TimeoutError):
            run_tanh()
    finally:
        signal.signal(signal.SIGUSR1, before)


def test_a_replay_that_fails_late_in_a_loop_names_the_plugin(register):
    replays = iter(range(7))
    acme_with(register, lambda name: next(replays) * 0 or None if name == "replay" else None, in_host_memory=True)

    def loop(b, x):
        return b.counted_loop(b.constant(50), [x], lambda i, y: (b.constant(True), b.unary("relu", y)))

    with pytest.raises(lite.PluginError, match='plugin "acme_plugin": replay failed: StopIteration'):
        lite.Predictor(model_of(loop, x=floats(3)), target="acme").run(X)


@pytest.mark.parametrize(
    ("method", "use"),
    [
        ("allocate", lambda x, context: lite.Tensor.empty((2,), context=context)),
        ("allocate", lambda x, context: x.resize((9,))),
        ("write", lambda x, context: lite.Tensor.from_numpy(X).to(context)),
        ("read", lambda x, context: x.numpy()),
        ("read", lambda x, context: x.map().__enter__()),
    ],
)
def test_a_tensors_methods_name_the_plugin(register, method, use):
    failing = set()
    acme_with(register, lambda name: 1 / 0 if name in failing else None)
    x = lite.Tensor.from_numpy(X).to(context := lite.Context("acme"))
    failing.add(method)
    with pytest.raises(lite.PluginError, match=r'plugin "acme_plugin".*ZeroDivisionError'):
        use(x, context)


@pytest.mark.parametrize("method", ["reference", "expand"])
def test_an_ops_own_methods_name_the_plugin_that_defines_it(register, method):
    members = {
        "ops": ("ours",),
        "infer": lambda self, x: x,
        method: lambda self, *inputs: 1 / 0,
        "__module__": __name__,
    }
    register("acme", lite_passes=lambda target: [])
    with pytest.raises(lite.PluginError, match=rf'plugin "acme": OurParam\.{method} for ours failed: ZeroDivision'):
        lite.Predictor(testing.single_op(type("OurParam", (lite.Param,), members)(), floats(3))).run(X)


def kernel(base=lite.NumpyKernel, op="relu", place=("cpu", "float32"), **methods):
    return type("Ours", (base,), methods, op=op, place=lite.Place(*place), priority=5)


def problems_with(register, ours):
    register("acme", lite_kernels=lambda target: [ours] if target.name == "cpu" else [])
    [placed] = lite.Predictor(testing.single_op(ops.UnaryParam(op="relu"), floats("n"))).placement
    return lite.plugins.installed().plugins["acme"].problems, placed.plugin


def method(self, *arguments):
    return None


MISSPELT = [
    (kernel(op="softmx"), '"softmx", which is not an op. Did you mean "softmax"?'),
    (kernel(op="Relu"), 'Did you mean "relu"?'),
    (kernel(op="fused_conv2"), 'Did you mean "fused_conv2d"?'),
    (kernel(comptue=method), '"comptue" that nothing calls. Did you mean "compute"?'),
    (kernel(kernel(compute=method), Compute=method), 'Did you mean "compute"?'),
    (kernel(EagerKernel, rnu=method), 'Did you mean "run"?'),
    (kernel(lite.Kernel, recrod=method), 'Did you mean "record"?'),
    (kernel(compute=method, prepair=method), 'Did you mean "prepare"?'),
    (kernel(compute=method, refuse=classmethod(method)), 'Did you mean "refuses"?'),
    (kernel(CompositeKernel, expands=classmethod(method)), 'Did you mean "expand"?'),
    (kernel(lite.Kernel, compute=method), 'its base Kernel calls "record". Did you mean NumpyKernel?'),
    (kernel(place=("cup",)), '"cup", which is not installed. Did you mean "cpu"?'),
    (kernel(place=("processor",)), 'is not given for it. Did you mean "cpu"?'),
    (kernel(place=("cpu", "flaot32")), 'no element type. Did you mean "float32"?'),
]


@pytest.mark.parametrize(("ours", "problem"), MISSPELT, ids=[problem for _, problem in MISSPELT])
def test_a_misspelling_is_logged_with_the_nearest_name_and_the_kernel_is_not_used(register, caplog, ours, problem):
    [reported], plugin = problems_with(register, ours)
    assert reported.startswith("kernel Ours ") and problem in reported and plugin == "cpu"
    assert caplog.record_tuples == [("lite_core", logging.WARNING, f'plugin "acme": {reported}')]


def test_lite_plugins_shows_a_misspelling(register):
    register("acme", lite_kernels=lambda target: [kernel(op="softmx")])
    [status] = [status for status in diagnostics.list_plugins() if status.name == "acme"]
    assert status.problems == ('kernel Ours is for "softmx", which is not an op. Did you mean "softmax"?',)


class Relu7Param(lite.Param):
    ops = ("relu7",)


@pytest.mark.parametrize(
    "ours",
    [
        kernel(op=("relu", "relu7", "channel_gate", "blend", "layer_series")),
        kernel(compute=lambda self, param, x: [self.prepared(row) for row in x], prepared=method),
        kernel(compare=method, describe=method, records=[]),
    ],
    ids=["other ops", "a helper", "other members"],
)
def test_what_only_resembles_a_misspelling_is_none(register, ours):
    assert problems_with(register, ours) == ([], "acme")


def test_an_op_that_a_hook_defines_late_is_no_misspelling(register):
    defined = []
    late = lambda: defined.append(type("LateParam", (lite.Param,), {"ops": ("relu8",)}))  # noqa: E731
    register("other", lite_converters=lambda format: late())
    assert problems_with(register, kernel(op=("relu", "relu8"))) == ([], "acme")


def test_a_kernel_for_a_target_that_is_not_installed_is_no_misspelling(register):
    register("acme", lite_kernels=lambda target: [kernel(place=("npu",))])
    assert [status.problems for status in diagnostics.list_plugins() if status.name == "acme"] == [()]


def test_a_misspelt_target_is_answered_with_the_nearest():
    with pytest.raises(lite.TargetError, match='Did you mean "opencl"'):
        lite.Context("opnecl")


@pytest.mark.parametrize(
    ("members", "problem"), [({"constants": 1}, "constants = 1"), ({"place": "cpu"}, "not a Kernel with an op and")]
)
def test_a_kernel_with_a_wrong_declaration_is_left_out(register, members, problem):
    problems, plugin = problems_with(register, type("Ours", (kernel(),), members))
    assert plugin == "cpu" and problem in problems[0]


@pytest.mark.parametrize(("answer", "plugin"), [(False, "acme"), (True, "cpu")])
def test_refuses_may_answer_yes_or_no(register, answer, plugin):
    assert problems_with(register, kernel(refuses=classmethod(lambda cls, node: answer))) == ([], plugin)


def expanding(function):
    return kernel(CompositeKernel, expand=classmethod(lambda cls, b, node: function(b, *node.inputs)))


@pytest.mark.parametrize(
    ("ours", "problem"),
    [
        (kernel(compute=lambda self, param, x: None), "returned None"),
        (kernel(compute=lambda self, param, x: (x, x)), "gave 2 results, not 1"),
        (expanding(lambda b, x: None), "returned None"),
        (expanding(lambda b, x: b.cast(x, "int32")), "gave int32"),
        (expanding(lambda b, x: b.unary("relu", b.unary("relu", x))), "expands relu without end"),
    ],
)
def test_a_wrong_result_names_the_plugin(register, ours, problem):
    register("acme", lite_kernels=lambda target: [ours] if target.name == "cpu" else [])
    with pytest.raises(lite.PluginError, match=f'plugin "acme": kernel Ours.*{problem}'):
        lite.Predictor(testing.single_op(ops.UnaryParam(op="relu"), floats("n"))).run(X)


def test_a_device_must_be_for_its_target(register):
    register("acme", lite_targets=lambda: [lite.Target("acme", lambda options: Device("amce"), priority=-999)])
    with pytest.raises(lite.PluginError, match=r'plugin "acme".*whose target is "amce"'):
        lite.Context("acme")


def test_a_devices_own_map_names_the_plugin_but_the_callers_block_does_not(register):
    register("acme", lite_targets=lambda: [lite.Target("acme", lambda options: Device("acme"), priority=-999)])
    x = lite.Tensor.empty((2,), context=lite.Context("acme"))
    with pytest.raises(IndexError), x.map() as array:
        array[2] = 0
    x.device.map = lambda *arguments: 1 / 0
    with pytest.raises(lite.PluginError, match='plugin "acme": map failed: ZeroDivisionError'), x.map():
        pass


@pytest.mark.parametrize(
    ("convert", "problem"),
    [
        (lambda b, x: 1 / 0, 'ZeroDivisionError.*plugin "acme"'),
        (lambda b, x: "x", "converter of Relu gave str"),
        ("relu", "gave 'relu' in place of a function"),
    ],
)
def test_a_faulty_converter_is_named(register, tmp_path, convert, problem):
    source = '<ir_version: 10, opset_import: ["" : 21]> g (float[n] x) => (float[n] y) { y = Relu(x) }'
    onnx.save(onnx.parser.parse_model(source), tmp_path / "relu.onnx")
    register("acme", lite_converters=lambda format: {"Relu": convert})
    with pytest.raises(lite.LiteError, match=problem):
        lite.load(tmp_path / "relu.onnx")


@pytest.mark.parametrize("edit", [list.pop, list.reverse])
def test_a_pass_that_breaks_the_order_of_nodes_names_its_plugin(register, edit):
    register("acme", lite_passes=lambda target: [lambda graph, device: edit(graph.nodes)])
    model = model_of(lambda b, x: b.unary("exp", b.unary("relu", x)), x=floats("n"))
    with pytest.raises(lite.PluginError, match=r'plugin "acme".* is used before it has run'):
        lite.Predictor(model, target="cpu")
