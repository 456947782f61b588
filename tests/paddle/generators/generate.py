"""Write the operator cases of the installed Paddle to an archive.   python generate.py OUT_FOLDER [name ...]

Run it under Paddle 3.3.1, 2.6.2 and 1.8.5 (Python 3.7, with paddlelite 2.12). Each case becomes a folder laid out as
those of the corpus are. With names, only those cases are made anew and the archive's others are kept.
"""

import importlib
import inspect
import multiprocessing
import shutil
import sys
import tarfile
import tempfile
import zlib
from pathlib import Path

import numpy as np
import paddle
from building import CASES, FORMAT
from inputs import declared_shape, draw

sys.path.append(str(Path(__file__).resolve().parents[2] / "corpus" / "generators"))

if FORMAT == "fluid":
    from paddle import fluid as static
    from paddle.fluid import LoDTensor as Tensor
    from paddle.fluid.proto import framework_pb2

    TOPICS = ["fluid_cases", "sequence_cases", "search_cases"]
else:
    from paddle import static
    from paddle.base import Tensor
    from paddle.base.proto import framework_pb2

    TOPICS = ["math_cases", "tensor_cases", "layer_cases", "detection_cases", "program_cases", "scripted_cases"]
    TOPICS += ["rank_cases"] + ["translated_cases"] * (FORMAT == "pir")
    paddle.enable_static()

PLACE = static.CPUPlace() if FORMAT == "fluid" else paddle.CPUPlace()


def flatten(outputs):
    return [leaf for item in outputs for leaf in flatten(item)] if isinstance(outputs, (list, tuple)) else [outputs]


def export(build, feed, folder):
    program, startup, executor = static.Program(), static.Program(), static.Executor(PLACE)
    with static.program_guard(program, startup):
        inputs = [static.data(name, declared_shape(name), str(x.dtype), len(lod)) for name, (x, lod) in feed.items()]
        outputs = flatten(build(*inputs))
        executor.run(startup)
        if FORMAT == "fluid":
            static.io.save_inference_model(str(folder), list(feed), outputs, executor, params_filename="__params__")
        else:
            static.save_inference_model(str(folder / "model"), inputs, outputs, executor, program=program)


def export_script(function, feed, folder):
    specs = [static.InputSpec(declared_shape(name), str(x.dtype), name) for name, (x, _) in feed.items()]
    paddle.disable_static()
    paddle.jit.save(paddle.jit.to_static(function, specs, full_graph=True), str(folder / "model"))
    paddle.enable_static()


def export_translated(build, feed, folder):
    with paddle.pir_utils.OldIrGuard():
        export(build, feed, folder)
    program = paddle.base.core.ProgramDesc((folder / "model.pdmodel").read_bytes())
    paddle.base.core.serialize_pir_program(paddle.pir.translate_to_pir(program), str(folder / "model.json"))
    (folder / "model.pdmodel").unlink()


def run_paddle(folder, feed):
    executor, tensors = static.Executor(PLACE), {}
    if FORMAT == "fluid":
        params = "__params__" if (folder / "__params__").exists() else None
        program, _, fetches = static.io.load_inference_model(str(folder), executor, params_filename=params)
    else:
        program, _, fetches = static.load_inference_model(str(folder / "model"), executor)
    for name, (value, lod) in feed.items():
        tensors[name] = Tensor()
        tensors[name].set(value, PLACE)
        tensors[name].set_lod(lod)
    results = executor.run(program, tensors, fetches, return_numpy=False)
    return [(np.array(result), [] if FORMAT == "pir" else result.lod()) for result in results]


def write_case(name, folder):
    from scrub import scrub

    build = CASES[name]
    feeds = [{key: draw(key, call) for key in inspect.signature(build).parameters} for call in (0, 1)]
    if FORMAT != "fluid":  # regions come with counts there
        feeds = [{key: (x, [] if key == "rois" else lod) for key, (x, lod) in feed.items()} for feed in feeds]
        paddle.seed(0)
    np.random.seed(zlib.crc32(name.encode()))
    exporters = {"scripted_cases": export_script, "rank_cases": export_script, "translated_cases": export_translated}
    exporters.get(build.__module__, export)(build, feeds[0], folder)
    for program in [*folder.glob("*.pdmodel"), *folder.glob("__model__")]:
        scrub(program, framework_pb2)
    run = getattr(build, "run", run_paddle)
    for file, feed in zip(("case.npz", "case2.npz"), feeds):
        arrays = {}
        for key, lod_key, items in (("in", "lod", feed.items()), ("out", "outlod", enumerate(run(folder, feed)))):
            for item, (value, lod) in items:
                arrays[f"{key}:{item}"] = value
                arrays.update({f"{lod_key}:{item}:{i}": np.array(level, "int64") for i, level in enumerate(lod)})
        np.savez(folder / file, **arrays)


def anonymous(member):
    member.mtime = member.uid = member.gid = 0
    member.uname = member.gname = ""
    return member


def main(archive, names):
    failed = []
    with tempfile.TemporaryDirectory() as scratch:
        if names:
            shutil.unpack_archive(str(archive), scratch)
        for name in names or CASES:
            folder = Path(scratch) / name
            shutil.rmtree(folder, ignore_errors=True)
            # A process each: Paddle numbers its variables globally, and aborts on some mistakes.
            child = multiprocessing.get_context("fork").Process(target=write_case, args=(name, folder), name=name)
            child.start()
            child.join()
            if child.exitcode:
                failed.append(name)
                shutil.rmtree(folder, ignore_errors=True)
        with tarfile.open(archive, "w:xz") as tar:
            for file in sorted(Path(scratch).glob("*/*"), key=lambda file: (file.name, file)):
                tar.add(file, str(file.relative_to(scratch)), filter=anonymous)
    sys.exit(f"failed: {' '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    for topic in TOPICS:
        importlib.import_module(topic)
    main(Path(sys.argv[1]) / f"{FORMAT}.tar.xz", sys.argv[2:])
