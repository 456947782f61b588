"""Making `import onnxruntime` give Lite, for programs that cannot be edited."""

import sys
import types
from importlib.machinery import ModuleSpec

from lite_core import LiteError
from lite_onnx import session


def stand_in() -> None:
    """Make `import onnxruntime` give Lite's API in this process. Call it before anything imports the real one."""
    if (present := sys.modules.get("onnxruntime")) is None:
        module = sys.modules["onnxruntime"] = types.ModuleType("onnxruntime")
        vars(module).update(_api(), __version__=session.API_VERSION, __spec__=ModuleSpec("onnxruntime", None))
    elif getattr(present, "InferenceSession", None) is not session.InferenceSession:
        raise LiteError("the real onnxruntime is already imported; call lite_onnx.stand_in() first")


def _api() -> dict[str, object]:
    """The public classes and functions that `session` defines."""
    public = {name: member for name, member in vars(session).items() if not name.startswith("_")}
    return {name: member for name, member in public.items() if getattr(member, "__module__", "") == session.__name__}
