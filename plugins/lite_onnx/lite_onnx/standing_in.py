"""Answering to ONNX Runtime's name, for programs that cannot be edited."""

import sys
import types
from importlib.machinery import ModuleSpec

import lite_onnx
from lite_core import LiteError
from lite_onnx import session


def stand_in() -> None:
    """Make `import onnxruntime` give Lite's API in this process. Call it before anything imports the real one."""
    if (present := sys.modules.get("onnxruntime")) is None:
        api = {name: getattr(session, name) for name in lite_onnx.__all__ if hasattr(session, name)}
        module = sys.modules["onnxruntime"] = types.ModuleType("onnxruntime")
        vars(module).update(api, __version__=lite_onnx.__version__, __spec__=ModuleSpec("onnxruntime", None))
    elif getattr(present, "InferenceSession", None) is not session.InferenceSession:
        raise LiteError("the real onnxruntime is already imported; call lite_onnx.stand_in() first")
