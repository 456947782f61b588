"""The one class of ONNX Runtime's tool packages that inference needs. Optimum imports it."""

from __future__ import annotations

import importlib
from typing import Any

import numpy as np

from lite_onnx import tensors
from lite_onnx.ort import errors
from lite_onnx.ort.metadata import NodeArg
from lite_onnx.ort.session import InferenceSession


class TypeHelper:
    """Converts among the names of types, such as "tensor(float)", and NumPy's, PyTorch's and ONNX's own."""

    @staticmethod
    def get_input_type(ort_session: InferenceSession, name: str) -> str:
        return _type_of(ort_session.get_inputs(), name)

    @staticmethod
    def get_output_type(ort_session: InferenceSession, name: str) -> str:
        return _type_of(ort_session.get_outputs(), name)

    @staticmethod
    @errors.raising(ValueError)
    def ort_type_to_onnx_type(ort_type: str) -> int:
        return tensors.element_code(ort_type.removeprefix("tensor(").removesuffix(")").upper())

    @staticmethod
    @errors.raising(ValueError)
    def ort_type_to_numpy_type(ort_type: str) -> type:
        return _scalar_type(tensors.element_type(TypeHelper.ort_type_to_onnx_type(ort_type)))

    @staticmethod
    def ort_type_to_torch_type(ort_type: str) -> Any:
        if ort_type == "tensor(bfloat16)":
            return importlib.import_module("torch").bfloat16
        return TypeHelper.numpy_type_to_torch_type(TypeHelper.ort_type_to_numpy_type(ort_type))

    @staticmethod
    def numpy_type_to_torch_type(numpy_type: type) -> Any:
        return getattr(importlib.import_module("torch"), np.dtype(numpy_type).name)

    @staticmethod
    def torch_type_to_numpy_type(torch_type: object) -> type:
        return TypeHelper.ort_type_to_numpy_type(str(torch_type).removeprefix("torch."))

    @staticmethod
    def get_io_onnx_type_map(ort_session: InferenceSession) -> dict[str, int]:
        return {port.name: TypeHelper.ort_type_to_onnx_type(port.type) for port in _ports(ort_session)}

    @staticmethod
    def get_io_numpy_type_map(ort_session: InferenceSession) -> dict[str, type]:
        return {port.name: TypeHelper.ort_type_to_numpy_type(port.type) for port in _ports(ort_session)}

    @staticmethod
    def get_io_torch_type_map(ort_session: InferenceSession) -> dict[str, Any]:
        return {port.name: TypeHelper.ort_type_to_torch_type(port.type) for port in _ports(ort_session)}


def _scalar_type(dtype: np.dtype) -> type:
    return bool if dtype == np.bool_ else dtype.type


def _ports(session: InferenceSession) -> list[NodeArg]:
    return [*session.get_inputs(), *session.get_outputs()]


def _type_of(ports: list[NodeArg], name: str) -> str:
    for port in ports:
        if port.name == name:
            return port.type
    raise errors.misuse(f'the model has no "{name}"', ValueError)
