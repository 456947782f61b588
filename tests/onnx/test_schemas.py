"""Every converter takes what the schemas of `onnx` and `onnxruntime` define, at every opset, with their defaults."""

import inspect

import numpy as np
import onnx
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema

import lite_core as lite
from lite_onnx import versions
from lite_onnx.converters import CONVERTERS
from lite_onnx.signatures import signature_of
from tests.onnx.graphs import check, parsed, saved

# The operator that a converter passes its other attributes to, where that is not the newest form of its own.
PASSES_TO = {
    "ConvInteger": "Conv",
    "QLinearConv": "Conv",
    "com.microsoft.ConvTransposeWithDynamicPads": "ConvTranspose",
    "com.microsoft.FusedConv": "Conv",
    "com.microsoft.FusedGemm": "Gemm",
    "com.microsoft.GatherND": "GatherND",
    "com.microsoft.GridSample": "GridSample",
    "com.microsoft.NhwcMaxPool": "MaxPool",
    "com.microsoft.QLinearAveragePool": "AveragePool",
    "com.microsoft.QLinearConv": "Conv",
    "com.microsoft.QLinearLeakyRelu": "LeakyRelu",
    "com.microsoft.Trilu": "Trilu",
}
# Defaults that a converter spells in another way. Other tests compare what these operators give without them.
SPELT_OTHERWISE = {("RNN", "activations"), ("Clip", "min"), ("Clip", "max")}


def key(schema):
    return f"{schema.domain}.{schema.name}" if schema.domain else schema.name


def default_of(attribute):
    stored = attribute.default_value if hasattr(attribute, "default_value") else attribute._default_value
    stored = onnx.AttributeProto.FromString(stored) if isinstance(stored, bytes) else stored
    value = onnx.helper.get_attribute_value(stored) if stored.type else None
    if isinstance(value, list):
        return [item.decode() if isinstance(item, bytes) else item for item in value]
    return value.decode() if isinstance(value, bytes) else value


def forms():
    """Each schema, with each converter that reads it and an opset in which it does."""
    for schemas in (onnx.defs.get_all_schemas_with_history(), get_all_operator_schema()):
        history = {}
        for schema in schemas:
            history.setdefault(key(schema), {})[schema.since_version] = schema
        for name, by_version in history.items():
            seen = set()
            for opset in range(min(by_version), versions.NEWEST + 1):
                schema, newest = by_version[max(v for v in by_version if v <= opset)], CONVERTERS.get(name)
                converter = newest if schema.domain else versions.converter_at(name, opset, newest)
                if converter and (schema.since_version, converter) not in seen:
                    seen.add((schema.since_version, converter))
                    yield schema, converter, opset


def is_about_strings(schema, name):
    return name.endswith("strings") or (schema.name, name) == ("Constant", "value_string")


def problems(schema, converter, opset):
    own = signature_of(converter)
    if len(schema.inputs) > len(own.inputs) and not own._variadic:
        yield f"takes no input {schema.inputs[len(own.inputs)].name}"
    kept = [name for name in schema.attributes if versions.is_meaningful(name.encode(), opset)]
    for name in (name for name in kept if not is_about_strings(schema, name)):
        reader = converter
        if name not in own.attributes and own._takes_other_attributes:
            reader = CONVERTERS[PASSES_TO.get(key(schema), key(schema))]
        signature, default = signature_of(reader), default_of(schema.attributes[name])
        if name not in signature.attributes:
            yield f"takes no attribute {name}"
        elif default is not None:
            ours = inspect.signature(reader).parameters[name].default
            try:
                theirs = signature.checked_attribute(name, default)
            except lite.LiteError as error:
                yield f"refuses its default: {error}"
                continue
            if isinstance(default, float):
                is_same = isinstance(ours, int | float) and np.float32(ours) == np.float32(default)
            else:
                is_same = theirs is None or (list(ours) if isinstance(ours, tuple) else ours) == theirs
            if not is_same and (schema.name, name) not in SPELT_OTHERWISE:
                yield f"{name} is {ours!r} by default, not {default!r}"


def test_converters_take_every_input_and_attribute_and_share_the_schemas_defaults():
    everything = list(forms())
    assert len({key(schema) for schema, *_ in everything}) >= len(CONVERTERS)
    assert (
        sorted({f"{key(form[0])} at opset {form[2]}: {each}" for form in everything for each in problems(*form)}) == []
    )


@pytest.mark.parametrize("opsets", [[("", 11), ("", 13)], [("", 13), ("ai.onnx", 11)], [("ai.onnx", 11), ("", 13)]])
def test_the_last_of_two_default_opsets_counts(tmp_path, rng, opsets):
    model = parsed("(float[2,3,4] x) => (float y) { y = Softmax(x) }")
    del model.opset_import[:]
    model.opset_import.extend(onnx.helper.make_opsetid(*each) for each in opsets)
    check(saved(model, tmp_path), [rng.normal(size=(2, 3, 4)).astype(np.float32)])


def test_attributes_that_begin_with_two_underscores_are_ignored(tmp_path):
    model = parsed("(float[2] x) => (float y) { y = Relu(x) }")
    notes = {"__layer": "stem", "__words": onnx.helper.make_tensor("t", onnx.TensorProto.STRING, [1], [b"a"])}
    model.graph.node[0].attribute.extend(onnx.helper.make_attribute(*note) for note in notes.items())
    check(saved(model, tmp_path), [np.float32([-1, 2])])
    model.graph.node.add(op_type="Frobnicate", input=["x"], output=["z"])
    with pytest.raises(lite.UnsupportedError, match="Frobnicate") as caught:
        lite.load(saved(model, tmp_path))
    assert "Relu" not in str(caught.value)
