"""`lite check`, by mutation: a good target passes, and each fault that is put into it is found and named."""

import json
import re

import attrs
import numpy as np
import pytest

import lite_core as lite
from lite_core import ops, sizes, testing
from lite_core.backend import View
from lite_core.cli import main
from lite_core.graph import matching, rewrite
from lite_core.toolkit.fusion import operand_kind
from tests.core import little_target as little
from tests.core.little_target import Chain, Engine, Layer, LittleDevice, Pool, Silu, Softmax

_SLOW = pytest.mark.slow


def failures(reports):
    return [report for report in reports if not report.passed]


@_SLOW
def test_a_good_target_passes_with_every_kernel_reached_and_its_gaps_listed(register):
    register(**little.hooks())
    reports = testing.check("little")
    assert list(map(str, failures(reports))) == [] and reports.unreached == {}
    in_models = {report.kernel for report in reports if report.case in ("a CNN", "a transformer block")}
    assert in_models >= {"Layer", "Chain", "Softmax", "Pool", "Engine"}
    assert reports.skipped["top_k"] == "there is no kernel for the op"


class IgnoresItsEpilogue(Layer):
    def epilogue(self, y, *operands):
        return y


def ignoring_operands(kind):
    def epilogue(self, y, *operands):
        kinds = [operand_kind(x.shape, self.node.output.shape) for x in self.node.inputs[self.count :]]
        return Layer.epilogue(self, y, *(x.flat[0] if own == kind else x for x, own in zip(operands, kinds)))

    return type(f"TakesA{kind.title()}OperandForAScalar", (Layer,), {"epilogue": epilogue})


def ignoring(name, **fields):
    def product(self, *inputs):
        is_conv = isinstance(self.layer, ops.ConvParam)
        wrong = attrs.evolve(self.layer, **fields) if is_conv else self.layer
        return np.resize(wrong.reference(*inputs), self.layer.reference(*inputs).shape)

    return type(f"Ignores{name}", (Layer,), {"product": product})


class IgnoresGroups(Layer):
    def product(self, x, weight, *bias):
        groups = getattr(self.layer, "groups", 1)
        return super().product(np.tile(x[..., : x.shape[-1] // groups], groups), weight, *bias)


class IgnoresTheBias(Layer):
    def product(self, *inputs):
        return super().product(*inputs[:2])


class IgnoresChannelsLast(Layer):
    def product(self, x, *weights):
        if not getattr(self.layer, "channels_last", False):
            return super().product(x, *weights)
        planes = x.reshape(len(x), x.shape[3], *x.shape[1:3])
        y = attrs.evolve(self.layer, channels_last=False).reference(planes, *weights)
        return y.reshape(len(y), *y.shape[2:], y.shape[1])


class KeepsAStaleShape(Layer):
    rows = None

    def store(self, out, y):
        self.rows = self.rows or len(out)
        out[: self.rows] = y[: self.rows]


class CallsIntOnASize(Chain):
    def record(self, commands, *views):
        self.count = int(views[-1].size)
        super().record(commands, *views)


class WantsAFixedSizeAtLoad(Layer):
    def prepare(self):
        self.batch = sizes.static(self.node.output.shape[0])
        super().prepare()


class WritesPastItsOutput(Chain):
    def record(self, commands, *views):
        super().record(commands, *views)
        commands.calls.append((lambda beyond: beyond.fill(0), [views[-1].part([1], views[-1].size)]))


class OverrunsOnlyWhenFused(Layer):
    """By less than the arena's alignment, so no neighbour need be hit."""

    def record(self, commands, *views):
        super().record(commands, *views)
        if self.chain:
            commands.calls.append((lambda beyond: beyond.fill(0), [views[-1].part([1], views[-1].size)]))


class OverrunsItsScratch(Chain):
    def record(self, commands, *views):
        super().record(commands, *views)
        commands.calls.append((lambda scratch: scratch.fill(0), [commands.scratch([16]).part([20])]))


class IgnoresTheOffset(Layer):
    def record(self, commands, *views):
        super().record(commands, *(x if x.region is None else View(x.type, x.region) for x in views))


class WritesBeforeItsOutput(Chain):
    """As far as it can: memory of the device's own has nothing before its start."""

    def record(self, commands, *views):
        super().record(commands, *views)
        out = views[-1]
        before = View(
            lite.TensorType(np.uint8, [sizes.minimum(out.offset, 1)]), out.region, sizes.maximum(out.offset - 1, 0)
        )
        commands.calls.append((lambda byte: byte.fill(0), [before]))


class JumpsTheQueue(Layer):
    def record(self, commands, *views):
        commands.calls.insert(0, (self.execute, views))


class ChangesItsInput(Chain):
    def execute(self, *arrays):
        super().execute(*arrays)
        arrays[0][...] = 0


class ChangesItsWeights(Layer):
    def execute(self, *arrays):
        super().execute(*arrays)
        arrays[1][...] *= 1 + self.node.inputs[1].is_constant


class LeavesTheLastElement(Chain):
    def execute(self, *arrays):
        arrays[-1].flat[:-1] = self.param.reference(*arrays[:-1]).flat[:-1]


class AddsToItsOutput(Layer):
    def store(self, out, y):
        out += y


class ReadsUninitialisedScratch(Chain):
    def record(self, commands, *views):
        super().record(commands, *views)
        commands.calls.append(
            (lambda out, zero: np.add(out, zero, out), [views[-1], commands.scratch([], views[-1].dtype)])
        )


class ReusesItsResult(Softmax):
    def prepare(self):
        self.results = {}

    def output_like(self, x):
        return self.results.setdefault(x.shape, super().output_like(x))


class RemembersItsAnswer(Softmax):
    def prepare(self):
        self.inputs = {}

    def run(self, param, x):
        return super().run(param, self.inputs.setdefault(x.shape, x))


class TellsShapesByTheirSize(Softmax):
    def prepare(self):
        self.shapes = {}

    def run(self, param, x):
        y = super().run(param, attrs.evolve(x, shape=self.shapes.setdefault(x.nbytes, x.shape)))
        return attrs.evolve(y, shape=x.shape)


class ExpandsWrongly(Silu):
    @classmethod
    def expand(cls, builder, node):
        return builder.unary("sigmoid", node.inputs[0])


class MisreadsItsLayout(Pool):
    def compute(self, param, x):
        y = attrs.evolve(param, channels_last=False).reference(x.reshape(len(x), -1, *x.shape[1:3]))
        return y.reshape(len(y), *y.shape[2:], -1)


class CompilesForOneShape(Engine):
    def resolved(self, resolve, node):
        return vars(self).setdefault(f"param {id(node)}", resolve(node.param))


class Misspelt(lite.NumpyKernel, op="exp", place=little.PLACE):
    def comptue(self, param, x):
        return x


WRONG = r"it gave .*, not"
QUICK_MUTANTS = [
    (CallsIntOnASize, "record.*An open size is not an int"),
    (WritesPastItsOutput, "it wrote past a buffer"),
    (ReusesItsResult, "it wrote over the result of an earlier call"),
]
MUTANTS = [
    (IgnoresItsEpilogue, WRONG + r".*The node is fused_"),
    (KeepsAStaleShape, "unwritten.*kept between calls or shapes"),
    *((ignoring_operands(kind), WRONG) for kind in ("channel", "sample", "full")),
    (ignoring("Padding", pads_before=(0, 0), pads_after=(2, 2)), WRONG),
    (ignoring("Dilation", dilations=(1, 1)), WRONG),
    (ignoring("Strides", strides=(1, 1)), WRONG),
    (IgnoresGroups, WRONG),
    (IgnoresTheBias, WRONG),
    (IgnoresChannelsLast, WRONG + ".*channels last"),
    (WantsAFixedSizeAtLoad, "must be known when the model loads"),
    (OverrunsOnlyWhenFused, "it wrote past a buffer"),
    (OverrunsItsScratch, "it wrote past a buffer"),
    (IgnoresTheOffset, "it ignores a view's offset"),
    (WritesBeforeItsOutput, "it wrote before"),
    (JumpsTheQueue, "right by itself, but not in one program"),
    (ChangesItsInput, "it changed input 0"),
    (ChangesItsWeights, "kept between calls"),
    (LeavesTheLastElement, r"\(1 of 111 elements are wrong\). It left them unwritten"),
    (AddsToItsOutput, "uninitialised"),
    (ReadsUninitialisedScratch, "uninitialised"),
    (RemembersItsAnswer, "kept between calls"),
    (TellsShapesByTheirSize, "kept between calls or shapes"),
    (ExpandsWrongly, "its expansion changed the answer"),
    (MisreadsItsLayout, WRONG),
    (CompilesForOneShape, "kept between calls or shapes"),
    (Misspelt, 'Did you mean "compute"'),
]


@pytest.mark.parametrize(("mutant", "problem"), [*QUICK_MUTANTS, *(pytest.param(*m, marks=_SLOW) for m in MUTANTS)])
def test_a_faulty_kernel_fails_under_its_name_and_its_plugins(register, mutant, problem):
    register("acme", **little.hooks(mutant))
    failed = failures(testing.check("little", kernel=mutant.__name__))
    assert {(report.kernel, report.plugin) for report in failed} == {(mutant.__name__, "acme")}
    assert any(re.search(problem, report.problem) for report in failed), failed[0]


@_SLOW
@pytest.mark.parametrize("mutant", [IgnoresItsEpilogue, WritesPastItsOutput, ChangesItsInput, ExpandsWrongly])
def test_no_other_kernel_is_blamed(register, mutant):
    register(**little.hooks(mutant))
    assert {report.kernel for report in failures(testing.check("little"))} == {mutant.__name__}


def test_a_good_kernel_passes_beside_a_faulty_one(register):
    register(**little.hooks(IgnoresItsEpilogue))
    reports = testing.check("little", kernel="Softmax")
    assert reports and all(report.passed for report in reports)
    assert reports.skipped["a CNN"] == 'IgnoresItsEpilogue of plugin "test_plugin" failed first'


def drop_biases(graph, device):
    rule = matching.for_ops("fc")(lambda b, node: b.apply(node.param, *node.inputs[:2]))
    rewrite(graph, rule, target="little")


def crash(graph, device):
    raise KeyError("oops")


@_SLOW
@pytest.mark.parametrize(("faulty", "problem"), [(drop_biases, "it changed the answer"), (crash, "KeyError('oops')")])
def test_a_faulty_pass_fails_under_its_name_and_its_plugins(register, faulty, problem):
    register(**little.hooks())
    register("guest", lite_passes=lambda target: [faulty] * (target.name == "little"))
    failed = failures(testing.check("little"))
    assert {(report.kernel, report.plugin) for report in failed} == {(f"pass {faulty.__name__}", "guest")}
    assert problem in failed[0].problem


def test_a_device_that_reads_without_a_copy_fails_before_any_kernel_is_blamed(register):
    class Careless(LittleDevice):
        def read(self, memory, shape, dtype):
            return np.ndarray(shape, dtype, memory.content)

    register(**little.hooks(device=Careless))
    [report] = testing.check("little")
    assert report.kernel == "Careless" and "`read` gives a view" in report.problem


class TwiceParam(lite.Param):
    ops = ("twice",)

    def infer(self, x):
        return x

    def reference(self, x):
        return 2 * x


class Twice(lite.NumpyKernel, op="twice", place=little.PLACE):
    def compute(self, param, x):
        return x + x.ravel()[:6].reshape(x.shape)


class TwiceWithCases(Twice):
    @classmethod
    def check_cases(cls):
        return [testing.Case(TwiceParam(), [np.float32([[1, 2, 3], [4, 5, 6]])])]


def test_a_kernel_that_no_case_reaches_is_reported_with_the_reason(register, capsys):
    class Halves(lite.NumpyKernel, op="exp", place=lite.Place("little", "float16")): ...

    register("acme", **little.hooks(Twice, Halves))
    assert main(["check", "little", "--op=twice", "--op=exp", "--op=silu"]) == 0
    output = capsys.readouterr().out
    assert 'not reached: Twice of plugin "acme": no case has twice' in output
    assert re.search(r'not reached: Halves of plugin "acme": it refused .* takes float16, not float32', output)
    assert "skipped, as Halves refuses (takes float16, not float32): exp, exp with open axes" in output


def test_a_kernels_own_cases_run_with_open_axes_too_and_a_failure_is_the_exit_status(register, capsys):
    register(**little.hooks(TwiceWithCases))
    assert main(["check", "little", "--op=twice", "--json"]) == 1
    reports = json.loads(capsys.readouterr().out)["reports"]
    assert [(r["case"], r["problem"] is None) for r in reports] == [("twice", True), ("twice with open axes", False)]


@pytest.mark.parametrize(("option", "meant"), [("--op=softmx", "softmax"), ("--kernel=Sofmax", "Softmax")])
def test_a_misspelt_option_is_answered_with_the_nearest_name(capsys, option, meant):
    assert main(["check", "cpu", option]) != 0
    assert f'Did you mean "{meant}"?' in capsys.readouterr().err


@_SLOW
def test_our_targets_pass_with_every_kernel_reached(target):
    reports = testing.check(target)
    assert list(map(str, failures(reports))) == [] and reports.unreached == {}
