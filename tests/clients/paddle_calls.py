"""Makes the same calls of `paddle.inference` on Lite or on Paddle, and pickles what came of each.

Usage: python paddle_calls.py lite|paddle RESULTS RECOGNISER. The real Paddle is importable either way.
"""

import inspect
import pickle
import re
import sys
from pathlib import Path

import numpy as np

engine, results_file, recogniser = sys.argv[1:]
if engine == "lite":
    import lite_paddle

    lite_paddle.stand_in()

import paddle  # noqa: E402
from paddle import inference  # noqa: E402
from paddle.inference.contrib.utils import copy_tensor  # noqa: E402

ROOT = Path(__file__).parents[2]
DIGITS = ROOT / "examples" / "digits" / "model"
FILES = str(DIGITS / "inference.json"), str(DIGITS / "inference.pdiparams")
SCRATCH = Path(results_file).parent


class Shapes(paddle.nn.Layer):
    def forward(self, x):
        return x * 2, x.reshape([x.shape[0], -1]), paddle.shape(x), x.mean(-1)


class Difference(paddle.nn.Layer):
    def forward(self, a, b):
        return a - b


def export(layer, names, shape):
    stem = str(SCRATCH / type(layer).__name__)
    paddle.jit.save(layer, stem, input_spec=[paddle.static.InputSpec(shape, "float32", name) for name in names])
    return f"{stem}.json", f"{stem}.pdiparams"


SHAPES, DIFFERENCE = export(Shapes(), ["x"], [2, 3]), export(Difference(), ["a", "b"], [1])
RECOGNISER = f"{recogniser}/inference.pdmodel", f"{recogniser}/inference.pdiparams"
_alive = []  # Paddle's handles and pass builders do not keep their owners alive


def config(*model):
    made = inference.Config(*model or FILES)
    made.disable_onednn()
    made.disable_glog_info()
    _alive.append(made)
    return made


def predictor(*model):
    _alive.append(inference.create_predictor(config(*model)))
    return _alive[-1]


def noise(*shape):
    return np.random.default_rng(0).uniform(-1, 1, shape).astype(np.float32)


def run(model, **inputs):
    for name, x in inputs.items():
        model.get_input_handle(name).copy_from_cpu(x)
    return model.run(), [model.get_output_handle(name).copy_to_cpu() for name in model.get_output_names()]


def named(value, name):
    tensor = paddle.to_tensor([value])
    tensor.name = name
    return tensor


def run_tensors(model, *tensors):
    outputs = model.run(list(tensors))
    handle = model.get_output_handle(model.get_output_names()[0])
    return [(type(y) is paddle.Tensor, y.name, y.stop_gradient, y.numpy()) for y in outputs], handle.copy_to_cpu()


def shared_and_then_changed():
    model, tensor = predictor(), paddle.to_tensor(noise(1, 1, 8, 8))
    model.get_input_handle("image").share_external_data(tensor)
    tensor.scale_(3.0)
    return run(model)


def reshaped_with_an_open_axis():
    model = predictor()
    model.get_input_handle("image").reshape([-1, 1, 8, 8])
    return run(model, image=noise(3, 1, 8, 8))


def copied_between_handles():
    first, second = predictor(), predictor()
    first.get_input_handle("image").copy_from_cpu(noise(2, 1, 8, 8))
    copy_tensor(second.get_input_handle("image"), first.get_input_handle("image"))
    return run(second)


def pooled(size, index):
    _alive.append(inference.PredictorPool(config(), size))
    return run(_alive[-1].retrieve(index), image=noise(1, 1, 8, 8))


# Lite's default is every core, and Paddle's is one.
GETTERS = """fraction_of_gpu_memory_for_pool glog_info_disabled gpu_device_id ir_optim memory_pool_init_size_mb
mkldnn_enabled mkldnn_int8_enabled model_dir model_from_memory new_ir_enabled onednn_enabled onednn_int8_enabled
onnxruntime_enabled openvino_engine_enabled params_file prog_file shape_range_info_collected shape_range_info_path
specify_input_name tensorrt_dla_enabled tensorrt_dynamic_shape_enabled tensorrt_engine_enabled
tensorrt_explicit_quantization_enabled tensorrt_inspector_enabled tensorrt_optimization_level tensorrt_precision_mode
tensorrt_varseqlen_enabled trt_allow_build_at_runtime tuned_tensorrt_dynamic_shape use_feed_fetch_ops_enabled use_gpu
use_xpu xpu_device_id""".split()  # noqa: SIM905


def settings(*calls, model=FILES):
    made = inference.Config(*model)
    for name, *arguments in calls:
        getattr(made, name)(*arguments)
    copied = inference.Config(made)
    values = {name: getattr(copied, name)() for name in GETTERS}
    return {name: getattr(value, "name", value) for name, value in values.items()}


def public(holder):
    return [name for name in dir(holder) if not name.startswith("_")]


def members(holder):
    """The names of each member's parameters that may be given by keyword, or None if it takes any."""

    def keywords(member):
        if inspect.isfunction(getattr(member, "__func__", member)):
            parameters = inspect.signature(member).parameters.values()
            return None if any(p.kind is p.VAR_KEYWORD for p in parameters) else [p.name for p in parameters]
        listed = (member.__doc__ or "").partition("\n")[0].partition("(")[2] if callable(member) else ""
        return re.findall(r", (?!arg\d)(\w+): ", listed)

    return {name: keywords(getattr(holder, name)) for name in public(holder)}


def surface():
    classes = {name: kind for name in public(inference) if isinstance(kind := getattr(inference, name), type)}
    enums = {name: kind for name, kind in classes.items() if hasattr(kind, "__members__")}
    holders = {name: kind for name, kind in classes.items() if name not in enums}
    holders |= {"PassBuilder": config().pass_builder(), "utils": inference.contrib.utils}
    return {
        "public": {*public(inference), *inference.__all__},
        "names": set(dir(inference)),
        "enums": {name: {key: int(value) for key, value in kind.__members__.items()} for name, kind in enums.items()},
        "members": {name: members(holder) for name, holder in holders.items()},
    }


SIZES = {"x": [1]}
CALLS = {
    "handles": lambda: run(predictor(), image=noise(2, 1, 8, 8)),
    "strided input": lambda: run(predictor(), image=noise(2, 1, 8, 8).swapaxes(2, 3)),
    "folder and stem": lambda: run(predictor(str(DIGITS), "inference"), image=noise(1, 1, 8, 8)),
    "tensors": lambda: run_tensors(predictor(), paddle.to_tensor(noise(2, 1, 8, 8))),
    "tensors by name": lambda: run_tensors(predictor(*DIFFERENCE), named(1.0, "b"), named(5.0, "a")),
    "tensors by position": lambda: run_tensors(predictor(*DIFFERENCE), named(1.0, "b"), named(5.0, "c")),
    "shared": shared_and_then_changed,
    "open axis": reshaped_with_an_open_axis,
    "copy_tensor": copied_between_handles,
    "pool": lambda: pooled(3, 2),
    "shrink": lambda: (predictor().try_shrink_memory(), predictor().clear_intermediate_tensor()),
    **{
        f"undeclared shape {shape}": lambda shape=shape: run(predictor(*SHAPES), x=noise(*shape))
        for shape in [(2, 3), (4, 5), (2, 1), (2, 3, 4), (6,)]
    },
    **{
        f"recogniser at height {height}": lambda height=height: run(predictor(*RECOGNISER), x=noise(2, 3, height, 100))
        for height in (16, 32, 48, 64, 96)
    },
    "defaults": lambda: settings(model=()),
    "switches": lambda: settings(
        ["switch_ir_optim", False], ["enable_new_ir"], ["switch_use_feed_fetch_ops"], ["switch_specify_input_names"]
    ),
    "other engines": lambda: settings(
        ["enable_onednn_int8"], ["disable_mkldnn"], ["enable_onnxruntime"], ["enable_openvino_engine"]
    ),
    "tensorrt": lambda: settings(
        ["enable_tuned_tensorrt_dynamic_shape", "ranges.txt", False],
        ["set_trt_dynamic_shape_info", SIZES, SIZES, SIZES],
        ["enable_tensorrt_dla"],
        ["enable_tensorrt_inspector"],
        ["enable_tensorrt_varseqlen"],
        ["enable_tensorrt_explicit_quantization"],
        ["set_tensorrt_optimization_level", 4],
    ),
    "shape ranges": lambda: settings(["collect_shape_range_info", "ranges.txt"], ["disable_glog_info"]),
    "later model": lambda: settings(["set_model", "later.json", "later.pdiparams"]),
    "xpu settings": lambda: {name: getattr(config().xpu_config(), name) for name in public(inference.XpuConfig)},
    "versions": lambda: (inference.get_version().splitlines()[0], inference.get_trt_runtime_version()),
    "element size": lambda: inference.get_num_bytes_of_data_type(inference.DataType.INT64),
    "kernel name": lambda: inference._get_phi_kernel_name("matmul_v2"),
    "no program": lambda: config("missing.json", "missing.pdiparams"),
    "no weights": lambda: predictor(RECOGNISER[0], "missing.pdiparams"),
    "wrong weights": lambda: predictor(FILES[0], RECOGNISER[1]),
    "no folder": lambda: predictor("missing"),
    "no path": lambda: config(3),
    "no config": lambda: inference.create_predictor(3),
    "no number": lambda: config().set_cpu_math_library_num_threads("many"),
    "no such keyword": lambda: config().switch_ir_optim(flag=False),
    "no such device": lambda: config().enable_xpu(),
    "no such input": lambda: predictor().get_input_handle("nothing"),
    "no such output": lambda: predictor().get_output_handle("nothing"),
    "no name": lambda: predictor().get_input_handle(0),
    "no data": lambda: predictor().run(),
    "no run": lambda: predictor().get_output_handle("fetch_name_0").copy_to_cpu(),
    "no array": lambda: run(predictor(), image=[1.0]),
    "no shape": lambda: predictor().get_input_handle("image").reshape("big"),
    "no lod": lambda: predictor().get_input_handle("image").set_lod(3),
    "complex input": lambda: run(predictor(), image=noise(1, 1, 8, 8).astype(np.complex64)),
    "integer input": lambda: run(predictor(), image=np.ones((1, 1, 8, 8), np.uint8)),
    "wrong channels": lambda: run(predictor(), image=noise(1, 2, 8, 8)),
    "wrong size": lambda: run(predictor(), image=noise(1, 1, 16, 16)),
    "wrong rank": lambda: run(predictor(), image=noise(1, 8, 8)),
    "too few tensors": lambda: predictor().run([]),
    "empty pool": lambda: pooled(0, 0),
    "beyond the pool": lambda: pooled(2, 2),
}

outcomes = {}
for title, call in CALLS.items():
    try:
        outcomes[title] = "value", call()
    except Exception as error:
        outcomes[title] = "error", [kind.__name__ for kind in type(error).__mro__], str(error)
Path(results_file).write_bytes(pickle.dumps({"surface": surface(), "outcomes": outcomes}))
