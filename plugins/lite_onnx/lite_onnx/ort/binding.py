"""`IOBinding`: inputs and outputs that stay where the caller keeps them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from lite_onnx.ort import arrays, errors
from lite_onnx.ort.devices import HOST, OrtDevice
from lite_onnx.ort.engine import Engine
from lite_onnx.ort.values import ElementType, OrtValue, element_type_of


class _Session(Protocol):
    _sess: Engine


class IOBinding:
    """A bound value is read or written at each `run_with_iobinding`, which is done when it returns."""

    def __init__(self, session: _Session) -> None:
        self._session = session
        described = session._sess.description
        self._input_names = {port.name for port in (*described.inputs, *described.overridable)}
        self._inputs: dict[str, OrtValue] = {}
        self._outputs: dict[str, OrtValue | OrtDevice] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: np.ndarray) -> None:
        self.bind_ortvalue_input(name, OrtValue.ortvalue_from_numpy(arr_on_cpu))

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: ElementType,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        self.bind_ortvalue_input(name, _at(buffer_ptr, shape, element_type, OrtDevice.make(device_type, device_id)))

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        if name not in self._input_names:
            raise errors.misuse(f'"{name}" is not one of the model\'s inputs, which are {sorted(self._input_names)}')
        device = self._session._sess.device
        if _checked(name, ortvalue).is_tensor() and device != HOST and ortvalue.device_name() == "cpu":
            with errors.raising(RuntimeError):  # at once, as in ONNX Runtime: the caller may then free the original
                ortvalue = OrtValue(arrays.moved(ortvalue._array, device), ortvalue.element_type())
        self._inputs[name] = ortvalue

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: ElementType | None = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Without a buffer, the next call makes a value on that device, and later calls write to it."""
        device = OrtDevice.make(device_type, device_id)
        if buffer_ptr is None:
            self._outputs[name] = device
        elif element_type is None or shape is None:
            raise errors.misuse(f'output "{name}" has a buffer, so it needs an element_type and a shape', ValueError)
        else:
            self._outputs[name] = _at(buffer_ptr, shape, element_type, device)

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._outputs[name] = _checked(name, ortvalue)

    def get_outputs(self) -> list[OrtValue]:
        """In the order in which they were first bound."""
        return [value if isinstance(value, OrtValue) else OrtValue(None) for value in self._outputs.values()]

    def get_outputs_as_ortvaluevector(self) -> list[OrtValue]:
        return self.get_outputs()

    def copy_outputs_to_cpu(self) -> list[object]:
        return [_copied(value) for value in self.get_outputs()]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs.clear()

    def synchronize_inputs(self) -> None:
        """Wait for whatever is still writing to them, on any stream."""
        for device in {arrays.device_of(value._array) for value in self._inputs.values() if value.is_tensor()}:
            arrays.synchronize(device)

    def synchronize_outputs(self) -> None:
        """They are complete once the call has returned."""


@errors.raising(RuntimeError)
def _at(address: int, shape: Sequence[int], element_type: ElementType, device: OrtDevice) -> OrtValue:
    dtype, element = element_type_of(element_type)
    return OrtValue(arrays.at_address(address, shape, dtype, device), element)


def _checked(name: str, value: OrtValue) -> OrtValue:
    if not isinstance(value, OrtValue):
        raise errors.misuse(f'"{name}" must be bound to an OrtValue, not {type(value).__name__}', TypeError)
    return value


def _copied(value: OrtValue) -> object:
    if value.is_tensor_sequence():
        return value._content
    return value.numpy().copy() if arrays.device_of(value._array) == HOST else value.numpy()
