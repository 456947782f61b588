"""The classes that Lite does not offer. They can be imported and named, and say why when they are used."""

from __future__ import annotations

from typing import NoReturn

from lite_core import UnsupportedError
from lite_onnx.ort import errors

_NAMES_BY_REASON = {
    "Lite has no sparse inputs or outputs": "SparseTensor OrtSparseFormat",
    "Lite compiles no model for another provider": "ModelCompiler OrtCompileApiFlags OrtEpContextData "
    "OrtEpContextDataBuffer OrtExternalInitializerInfo",
    "Lite reads no model packages; load the .onnx file inside": "ModelPackage ModelPackageComponentContext "
    "ModelPackageContext ModelPackageOptions ModelPackageWriteMode",
    "Lite reads adapters through LoraAdapter, and writes none": "AdapterFormat",
    "Lite's copies are done when they return": "OrtSyncStream",
}


class _Refused(type):
    reason: str

    def __call__(cls, *arguments: object, **keywords: object) -> NoReturn:
        raise errors.refusal(f"{cls.__name__} is not offered: {cls.reason}")

    def __getattr__(cls, name: str) -> NoReturn:
        raise errors.error(UnsupportedError, f"{cls.__name__}.{name} is not offered: {cls.reason}", AttributeError)


CLASSES = {
    name: _Refused(name, (), {"reason": reason}) for reason, names in _NAMES_BY_REASON.items() for name in names.split()
}
