"""What the manual shows keeps its signature. `signatures.txt` lists it, under the module or record that holds it."""

import dis
import enum
import functools
import importlib
import inspect
import re

import attrs
import pytest

import lite_core as lite
from lite_core import diagnostics
from tests.conftest import usable
from tests.graphs import DIGITS, ROOT

_, *_PARTS = re.split(r"^\[(.+)\]$", (ROOT / "tests" / "signatures.txt").read_text(), flags=re.MULTILINE)
PINNED = {section: lines.strip().splitlines() for section, lines in zip(_PARTS[::2], _PARTS[1::2])}


@functools.cache
def digits():
    predictor = lite.load(DIGITS, target="host")
    return predictor, diagnostics.random_inputs(predictor.inputs)


# The manual shows these through the call that gives them. Their classes are private, and may move.
RECORDS = {
    "lite.limits": lambda: lite.limits,
    "predictor.memory": lambda: digits()[0].memory,
    "predictor.placement": lambda: digits()[0].placement[0],
    "KernelRegistry.create": lambda: lite.KernelRegistry.default().create("relu", "host")[0],
    "cpu's device": lambda: lite.Context("cpu").device,
    "cpu's commands": lambda: lite.Context("cpu").device.commands(),
    "opencl's commands": lambda: lite.Context("opencl").device.commands(),
    "cuda's commands": lambda: lite.Context(usable("cuda")).device.commands(),
    "opencl's device": lambda: lite.Context("opencl").device,
    "cuda's device": lambda: lite.Context(usable("cuda")).device,
    "diagnostics.bench": lambda: diagnostics.bench(digits()[0], [digits()[1]] * 2),
    "diagnostics.diff": lambda: diagnostics.diff(lite.read_model(DIGITS), digits()[1], {"target": "host"}),
    "diagnostics.inspect": lambda: diagnostics.inspect(digits()[0]),
    "diagnostics.profile": lambda: diagnostics.profile(*digits(), 1),
    "diagnostics.profile.ops": lambda: diagnostics.profile(*digits(), 1).ops[0],
}
# Users are given instances of these and never call the class, so only the members are promised.
MADE_BY_LITE = {"DeviceTensor", "Fork", "Graph", "Memory", "Node", "Operation", "Size", "Value", "View"}
MADE_BY_LITE |= {"CxxPredictor", "LightPredictor", "Line", "Page", "Session"}


def instance_attributes(kind):
    methods = [method for base in kind.__mro__ for method in vars(base).values() if inspect.isfunction(method)]
    assigned = {op.argval for method in methods for op in dis.get_instructions(method) if op.opname == "STORE_ATTR"}
    return assigned.union(*map(inspect.get_annotations, kind.__mro__))


def plain(parameter):
    """Without its annotation, and with ... for a default that has no stable spelling."""
    default = parameter.default
    if isinstance(default, enum.Enum) and default is not attrs.NOTHING:
        default = f"{type(default).__name__}.{default.name}"
    elif default is not parameter.empty and re.search("<|NOTHING", repr(default)):
        default = ...
    return parameter.replace(annotation=parameter.empty, default=default)


def spelling(holder, path):
    """A line of `signatures.txt`, as the code has it today."""
    *parents, name = path.split(".")
    parent = functools.reduce(getattr, parents, holder)
    if not hasattr(parent, name):
        return path if inspect.isclass(parent) and name in instance_attributes(parent) else f"{path} is gone"
    found = getattr(parent, name)
    if isinstance(found, enum.Enum):
        return f"{path} = {found.value}" if isinstance(found.value, int) else path
    if inspect.isclass(found) and issubclass(found, Exception):
        return f"{path}: {found.__base__.__name__}"
    has_signature = inspect.isclass(found) or hasattr(inspect.unwrap(found), "__code__")
    if not has_signature or isinstance(found, enum.EnumType) or path in MADE_BY_LITE:
        return path
    parameters = [plain(p) for p in inspect.signature(found).parameters.values() if p.name != "self"]
    return path + re.sub(r"'(\w+\.\w+)'", r"\1", str(inspect.Signature(parameters))).replace("Ellipsis", "...")


def holder_of(section):
    return RECORDS[section]() if section in RECORDS else importlib.import_module(section)


@pytest.mark.parametrize("section", [pytest.param(s, marks=[pytest.mark.gpu] * ("cuda" in s)) for s in PINNED])
def test_signatures_are_the_promised_ones(section):
    """Edit a line only to add an optional parameter, after the positional ones. Never take one away."""
    holder = holder_of(section)
    assert [spelling(holder, re.match(r"[\w.]+", line)[0]) for line in PINNED[section]] == PINNED[section]


def test_every_name_that_the_manual_takes_from_a_module_is_pinned():
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("examples/**/*.py")]
    text = "\n".join(page.read_text() for page in pages if "build" not in page.relative_to(ROOT).parts)
    for module in PINNED.keys() - RECORDS.keys():
        prefix = "lite" if module == "lite_core" else module.rpartition(".")[2]
        shown = set(re.findall(rf"\b{prefix}\.(\w+)", text)).intersection(getattr(holder_of(module), "__all__", ()))
        assert shown <= {re.match(r"\w+", line)[0] for line in PINNED[module]}, module
