"""pluggy's options, the order of hooks, failures within them, and advice on what to install."""

import itertools
import tomllib
from importlib.metadata import EntryPoint, EntryPoints
from types import SimpleNamespace

import attrs
import numpy as np
import pytest

import lite_core as lite
from lite_core import hookimpl, ops, plugins, testing
from lite_core.cli import main
from lite_core.toolkit.converter_table import ConverterTable
from tests.graphs import DIGITS, ROOT, floats, ops_of

RELU = testing.single_op(ops.UnaryParam(op="relu"), floats(3))


class OurRelu(lite.NumpyKernel, op="relu", place=lite.Place("cpu", "float32"), priority=5):
    pass


@pytest.fixture
def install(monkeypatch):
    """Installs plugins in the order given, each a function or an object, and hides the real ones that are named."""
    suggestions = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["entry-points"]
    real = plugins.entry_points(group="lite_core")

    def install(*, without=(), **namespaces):
        def entry_points(group, **selection):
            if group != "lite_core":
                return EntryPoints(EntryPoint(*item, group) for item in suggestions[group].items()).select(**selection)
            added = [
                SimpleNamespace(name=name, value=name, dist=None, load=lambda found=found: as_plugin(found))
                for name, found in namespaces.items()
            ]
            return [*added, *(point for point in real if point.name not in without)]

        monkeypatch.setattr(plugins, "entry_points", entry_points)
        plugins.installed.cache_clear()

    yield install
    plugins.installed.cache_clear()


def as_plugin(found):
    return SimpleNamespace(implementation=found) if callable(found) else found


def problems():
    return {name: " ".join(plugin.problems) for name, plugin in plugins.installed().plugins.items() if plugin.problems}


def converting(converter, **options):
    return hookimpl(specname="lite_converters", **options)(lambda format: {"relu": converter})


@pytest.mark.parametrize("order", list(itertools.permutations(["a", "m", "z"])), ids="".join)
def test_converters_rank_by_option_and_then_by_name_however_they_were_installed(install, order):
    install(**{name: converting(name) for name in order})
    assert plugins.converters("paddle")["relu"] == "a"
    install(**{name: converting(name, tryfirst=name == "z") for name in order})
    assert plugins.converters("paddle")["relu"] == "z"


def test_a_strangers_converter_replaces_the_formats_own_unless_it_is_trylast(install):
    own = plugins.converters("paddle")["relu"]
    install(zzz=converting("theirs"))
    assert plugins.converters("paddle")["relu"] == "theirs"
    install(aaa=converting("theirs", trylast=True))
    assert plugins.converters("paddle")["relu"] is own


def test_owning_a_format_gives_anybody_the_rank_that_ours_have(install):
    owner = SimpleNamespace(
        lite_formats=hookimpl(lambda: [lite.Format("acme", lambda path: False, print)]),
        lite_converters=converting("own"),
    )
    install(aaa=owner, zzz=converting("theirs"))
    assert plugins.converters("acme")["relu"] == "theirs"


def test_passes_run_before_the_targets_own_unless_they_are_trylast(install):
    seen = []

    def noting(label):
        return [lambda graph, device: seen.append((label, any(node.op == "relu" for node in graph.nodes)))]

    class Plugin:
        @hookimpl(specname="lite_passes", trylast=True)
        def late(self, target):
            return noting("trylast")

        @hookimpl
        def lite_passes(self):
            return noting("plain")

        @hookimpl(specname="lite_passes", tryfirst=True)
        def early(self, target):
            return noting("tryfirst")

    install(zzz=Plugin())
    lite.load(DIGITS)
    assert seen == [("tryfirst", True), ("plain", True), ("trylast", False)]  # cpu's own pass fuses the relu


def test_an_optional_hook_of_a_later_release_is_ignored(install):
    install(acme=SimpleNamespace(lite_later=hookimpl(optionalhook=True)(lambda new: 1 / 0), now=converting("theirs")))
    assert (plugins.converters("paddle")["relu"], problems()) == ("theirs", {})


@hookimpl(specname="lite_kernels", wrapper=True)
def adds_by_returning(target):
    return [*(yield), [OurRelu]]


@hookimpl(specname="lite_kernels", wrapper=True)
def adds_in_place(target):
    results = yield
    results[-1].append(OurRelu)
    return results


@hookimpl(specname="lite_kernels", hookwrapper=True)
def adds_in_the_old_style(target):
    outcome = yield
    outcome.force_result([*outcome.get_result(), [OurRelu]])


@pytest.mark.parametrize("wrapper", [adds_by_returning, adds_in_place, adds_in_the_old_style])
def test_a_kernel_that_a_wrapper_adds_is_its_plugins_and_the_rest_stay_the_targets(install, wrapper):
    install(acme=wrapper)
    placement = lite.load(DIGITS).placement
    assert {(placed.op == "relu", placed.plugin) for placed in placement} == {(True, "acme"), (False, "cpu")}


def test_wrappers_nest_round_the_plain_implementations_and_see_their_results(install):
    events = []

    def wrapping(label, **options):
        @hookimpl(specname="lite_targets", wrapper=True, **options)
        def wrapper():
            events.append(label)
            results = yield
            events.append((label, results))
            return results

        return wrapper

    install(without=["cpu", "cuda", "opencl"], a=wrapping("inner"), b=wrapping("outer", tryfirst=True))
    host = plugins.installed().targets["host"]
    assert events == ["outer", "inner", ("inner", [[host]]), ("outer", [[host]])]


def test_a_wrapper_may_drop_a_target_or_change_one_without_taking_it_over(install):
    fused = ops_of(lite.load(DIGITS))

    @hookimpl(specname="lite_targets", wrapper=True)
    def prefer_cpu():
        targets = [target for result in (yield) for target in result if target.name != "cuda"]
        return [[attrs.evolve(target, priority=99) if target.name == "cpu" else target for target in targets]]

    install(acme=prefer_cpu)
    predictor = lite.load(DIGITS, target="auto")
    assert (predictor.context.target, ops_of(predictor), problems()) == ("cpu", fused, {})
    assert "cuda" not in plugins.installed().targets


def fails_before_its_yield():
    raise KeyError("before")
    yield


def never_yields():
    return []
    yield


def fails_after_emptying_the_results():
    outcome = yield
    results = outcome if isinstance(outcome, list) else outcome.get_result()
    for result in results:
        if isinstance(result, list):
            result.clear()
    results.clear()
    raise KeyError("after")


def yields_twice():
    yield
    yield


def exits():
    yield
    raise SystemExit


def returns_nothing():
    yield


def returns_a_number():
    yield
    return 3


BROKEN_WRAPPERS = [
    *itertools.product(
        [fails_before_its_yield, never_yields, fails_after_emptying_the_results, yields_twice, exits],
        ["wrapper", "hookwrapper"],
    ),
    (returns_nothing, "wrapper"),
    (returns_a_number, "wrapper"),
]


@pytest.mark.parametrize(("wrapper", "style"), BROKEN_WRAPPERS)
def test_a_broken_wrapper_of_every_hook_is_reported_and_changes_nothing(install, wrapper, style):
    def wrapping(hook):
        return hookimpl(specname=hook, **{style: True})(lambda: (yield from wrapper()))

    hooks = ["lite_targets", "lite_kernels", "lite_passes", "lite_formats", "lite_converters"]
    install(broken=SimpleNamespace(**{hook: wrapping(hook) for hook in hooks}), sound=adds_by_returning)
    assert {placed.plugin for placed in lite.load(DIGITS, strict=True).placement} == {"cpu", "sound"}
    assert list(problems()) == ["broken"]
    assert all(f"{hook} failed" in problems()["broken"] for hook in hooks)


def test_a_generator_that_fails_halfway_adds_nothing(install):
    @hookimpl(specname="lite_kernels")
    def kernels(target):
        yield OurRelu
        raise KeyError("halfway")

    install(acme=kernels)
    assert [placed.plugin for placed in lite.Predictor(RELU).placement] == ["cpu"]
    assert "halfway" in problems()["acme"]


def test_a_table_of_converters_that_fails_to_import_stops_no_model(install):
    install(acme=hookimpl(specname="lite_converters")(lambda: ConverterTable("no_such_package", ["layers"])))
    assert lite.load(DIGITS).run(np.zeros((1, 1, 8, 8), np.float32))[0].shape == (1, 10)
    assert "no_such_package" in problems()["acme"]


def test_a_format_or_a_target_with_a_bug_hides_no_other(install):
    acme = SimpleNamespace(
        lite_formats=hookimpl(lambda: [lite.Format("acme", lambda path: 1 / 0, print)]),
        lite_targets=hookimpl(lambda: [lite.Target("acme", lambda options: 1 / 0, priority=99)]),
    )
    install(without=["cuda", "opencl"], acme=acme)
    assert lite.load(DIGITS, target="auto").context.target == "cpu"
    assert "ZeroDivisionError" in problems()["acme"]


def test_the_failure_of_the_targets_own_hook_is_an_error_that_names_it(install):
    device = lite.Context("host").device
    acme = SimpleNamespace(
        lite_targets=hookimpl(lambda: [lite.Target("acme", lambda options: type(device)("acme", "a test"))]),
        lite_kernels=hookimpl(lambda target: 1 / 0),
    )
    install(acme=acme)
    with pytest.raises(lite.PluginError, match='plugin "acme": lite_kernels failed: ZeroDivisionError'):
        lite.Predictor(RELU, target="acme")
    assert lite.Predictor(RELU).context.target == "cpu"


def test_a_missing_target_or_format_comes_with_the_command_that_installs_it(install, capsys):
    install(without=["cuda", "opencl", "paddle"])
    with pytest.raises(lite.TargetError, match=r"\)\. Install lite-cuda .* \./plugins/lite_cuda`\.$"):
        lite.Context("cuda:1")
    with pytest.raises(lite.ModelError, match=r"installed \(onnx\)\. Install lite-paddle .*plugins/lite_paddle`\.$"):
        lite.load(DIGITS)
    with pytest.raises(lite.TargetError) as error:
        lite.Context("tpu")
    assert "lite-tpu" not in str(error.value)
    main(["plugins"])
    advice = capsys.readouterr().out.partition("Not installed")[2]
    assert [line.split()[3] for line in advice.splitlines()[1:]] == [
        f"./plugins/lite_{name}" for name in ("cuda", "opencl", "paddle")
    ]


def test_every_plugin_of_ours_is_suggested():
    suggested = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["entry-points"]["lite_core.suggestions"]
    assert {f"lite_{name}" for name in suggested} == {folder.name for folder in (ROOT / "plugins").glob("lite_*")}
