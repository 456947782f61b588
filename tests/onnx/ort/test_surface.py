"""Every public name, member and parameter of the real package is offered, or listed here with a reason."""

import enum
import importlib
import inspect
import re

import onnx
import onnxruntime
import pytest

import lite_core as lite
import lite_onnx
from lite_onnx.ort import package, refused
from lite_onnx.ort.type_helper import TypeHelper

NOT_OFFERED = {
    "an accident of the original's imports": "contextlib import_capi_exception onnxruntime_validation "
    "os platform warnings annotations collections typing weakref Callable Sequence IntEnum Any np C",
    "one of its tool packages, which come from its own folder": "backend datasets quantization tools transformers",
    "a helper that only the original's own classes call": "check_and_normalize_provider_args "
    "get_vendor_id_for_device_type make_get_initializer_location_func_wrapper GetInitializerLocationFunc "
    "GetInitializerLocationWrapperFunc SessionObjectInitializer get_session_initializer",
    "the stand-in takes it from the real extension, for the tools that need it": "get_all_operator_schema "
    "get_all_opkernel_def get_registered_ep_kernel_defs opkernel schemadef pack_fp4_weights_for_cuda_moe_gemm "
    "quantize_matmul_2bits quantize_matmul_4bits quantize_matmul_8bits quantize_matmul_bnb4 "
    "quantize_qdq_matmul_2bits quantize_qdq_matmul_4bits",
    "it describes models that a provider has compiled": "OrtCompiledModelCompatibility get_hardware_devices "
    "OrtDeviceEpIncompatibilityReason get_compatibility_info_from_model get_compatibility_info_from_model_bytes "
    "get_hardware_device_ep_incompatibility_details get_model_compatibility_for_ep_devices",
    "Lite has no sparse inputs or outputs": "SparseBlockSparseView SparseCooView SparseCsrView",
    "it serves ONNX Runtime's bridge to PyTorch's training": "OrtValueVector",
}
LISTED = {name for names in NOT_OFFERED.values() for name in names.split()}
OFFERED = [name for name in lite_onnx.__all__ if name not in ("Operation", "stand_in")]
SUBMODULES = ["_pybind_state", "onnxruntime_pybind11_state", "onnxruntime_inference_collection"]


def public(holder):
    return {name for name in dir(holder) if not name.startswith("_")}


def parameters(function):
    """None for a native function, whose signature Python cannot read."""
    if not inspect.isfunction(inspect.unwrap(getattr(function, "__func__", function))):
        return None
    return [(p.name, p.kind, p.default) for p in inspect.signature(function).parameters.values()]


def test_every_name_is_offered_or_listed():
    assert public(onnxruntime) - public(package.onnxruntime) - LISTED == set()
    for name in SUBMODULES:
        real = importlib.import_module(f"onnxruntime.capi.{name}")
        assert public(real) - public(getattr(lite_onnx.capi, name)) - LISTED == set(), name
    assert set(OFFERED) <= public(onnxruntime)


@pytest.mark.parametrize("name", OFFERED)
def test_members_and_parameters_are_the_originals(name):
    theirs, ours = getattr(onnxruntime, name), getattr(lite_onnx, name)
    if isinstance(ours, enum.EnumType):
        assert {k: int(v) for k, v in ours.__members__.items()} == {k: int(v) for k, v in theirs.__members__.items()}
        return
    pairs = [(name, theirs, ours)]
    if inspect.isclass(theirs):
        assert public(theirs) - public(ours) - set(inspect.get_annotations(ours)) == set()
        pairs = [(member, getattr(theirs, member), getattr(ours, member, None)) for member in public(theirs)]
        if name in ("InferenceSession", "IOBinding"):  # the others wrap a native object, and programs do not call them
            pairs.append(("__init__", theirs.__init__, ours.__init__))
    for member, their_member, our_member in pairs:
        if (expected := parameters(their_member)) is not None:
            assert parameters(our_member) == expected, member
        elif callable(their_member) and "(" in (line := (their_member.__doc__ or "").partition("\n")[0]):
            # pybind11 writes the signature as the first line, and calls a parameter that has no name argN.
            names = re.findall(r"[(,] ?(\w+): ", line)
            ours_named = list(inspect.signature(our_member).parameters)
            assert len(names) == len(ours_named), member
            assert all(theirs == mine or theirs.startswith("arg") for theirs, mine in zip(names, ours_named)), member


@pytest.mark.parametrize("name", ["SessionOptions", "RunOptions"])
def test_options_have_the_originals_defaults(name):
    theirs, ours = getattr(onnxruntime, name)(), getattr(lite_onnx, name)()
    fields = [field for field in public(theirs) if not callable(getattr(theirs, field))]
    assert {field: str(getattr(ours, field)) for field in fields} == {f: str(getattr(theirs, f)) for f in fields}


def test_the_list_of_all_providers_is_the_originals():
    assert lite_onnx.get_all_providers() == onnxruntime.get_all_providers()


@pytest.mark.parametrize("name", refused.CLASSES)
def test_a_class_that_is_not_offered_can_be_named_and_says_why(name):
    kind = getattr(lite_onnx, name)
    assert not isinstance(1, kind)
    for use in (kind, lambda: kind.member):
        with pytest.raises(lite.UnsupportedError, match="is not offered: Lite"):
            use()


def test_the_type_helper_agrees_with_onnx():
    for element in (*range(1, 8), *range(9, 14)):
        name, dtype = onnx.TensorProto.DataType.Name(element).lower(), onnx.helper.tensor_dtype_to_np_dtype(element)
        assert TypeHelper.ort_type_to_onnx_type(f"tensor({name})") == element
        assert TypeHelper.ort_type_to_numpy_type(f"tensor({name})") == dtype
        assert TypeHelper.torch_type_to_numpy_type(f"torch.{dtype}") == dtype
    with pytest.raises(ValueError, match="not supported"):
        TypeHelper.ort_type_to_numpy_type("seq(tensor(float))")
