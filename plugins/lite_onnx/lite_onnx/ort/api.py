"""The names that `import onnxruntime` gives, and `import lite_onnx`."""

# ruff: noqa: F401

from lite_onnx.ort.adapters import LoraAdapter
from lite_onnx.ort.binding import IOBinding
from lite_onnx.ort.devices import OrtArenaCfg, OrtDevice, OrtEpDevice, OrtHardwareDevice, OrtMemoryInfo
from lite_onnx.ort.enums import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    OrtAllocatorType,
    OrtDeviceMemoryType,
    OrtDeviceVendorId,
    OrtExecutionProviderDevicePolicy,
    OrtHardwareDeviceType,
    OrtMemoryInfoDeviceType,
    OrtMemType,
)
from lite_onnx.ort.environment import (
    create_and_register_allocator,
    create_and_register_allocator_v2,
    disable_telemetry_events,
    enable_telemetry_events,
    get_build_info,
    get_version_string,
    has_collective_ops,
    preload_dlls,
    print_debug_info,
    register_execution_provider_library,
    set_global_thread_pool_sizes,
    set_seed,
    unregister_execution_provider_library,
)
from lite_onnx.ort.logs import set_default_logger_callback, set_default_logger_severity, set_default_logger_verbosity
from lite_onnx.ort.metadata import ModelMetadata, NodeArg, OrtEpAssignedNode, OrtEpAssignedSubgraph
from lite_onnx.ort.options import RunOptions, SessionOptions
from lite_onnx.ort.providers import get_all_providers, get_available_providers, get_device, get_ep_devices
from lite_onnx.ort.session import InferenceSession
from lite_onnx.ort.values import OrtValue, copy_tensors
