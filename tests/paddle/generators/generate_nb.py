"""Write the archive of .nb files.   python generate_nb.py ../data/nb/files.tar.xz

Run it under Python 3.7, with paddlepaddle 1.8.5, protobuf<3.21 and paddlelite 2.12. It installs the other releases of
Paddle-Lite into a temporary folder. Each model becomes a folder with a file for each variant, named as in opt.py.
The models of nb_cases.py have their cases there. `int8.npz` is the first case as Paddle-Lite ran x86+int8.nb.
"""

import multiprocessing
import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import generate
import nb_cases  # noqa: F401 (it registers its cases)
import numpy as np
from paddle_lite import run_paddle_lite

CORPUS = Path(__file__).resolve().parents[2] / "corpus" / "models"
RELEASES = ("2.6.3", "2.7.1", "2.10", "2.11", "2.13rc0")
VARIANTS = {
    "activated_convolutions": "arm x86 opencl opencl+int16",
    "after_convolutions": "arm opencl opencl+2.13rc0",
    "scales_and_arithmetic": "arm x86 opencl",
    "linear_layers": "arm x86 opencl arm+fp16 arm+2.7.1 arm+2.13rc0 x86+int16 opencl+int16",
    "rearranged": "arm arm+2.6.3",
    "last_operators_have_several_outputs": "arm opencl opencl+2.13rc0",
    "ends_in_a_split": "arm opencl huawei_kirin_npu",
    "sparse_convolutions": "arm+sparse arm+sparse+2.10",
    "int8_layers": "arm x86 opencl arm+sparse arm+2.7.1",
    "int8_transposed_convolutions": "arm",
    "int8_attention": "arm arm+2.13rc0",
    "branch_legacy": "arm+fp16 opencl",
    "decoder_legacy": "arm arm+fp16",
    "ernie_fluid": "opencl x86+int8 arm+int8",
    "int8fake_legacy": "arm",
    "int8qdq_legacy": "arm x86 opencl",
    "lac_fluid": "arm",
    "loop_fluid": "x86 arm+2.11",
    "mobilenetv1_fluid": "arm+2.7.1 opencl x86+int8 opencl+int8 arm+int16",
    "ssd_fluid": "opencl",
    "yolo_legacy": "opencl",
}


def record_int8(source, folder):
    arrays = {key: value for key, value in np.load(source / "case.npz").items() if key.startswith("in:")}
    results = run_paddle_lite(folder / "x86+int8.nb", {key[3:]: (value, []) for key, value in arrays.items()})
    np.savez(folder / "int8.npz", **arrays, **{f"out:{i}": value for i, (value, _) in enumerate(results)})


def write_model(name, scratch):
    source, folder = CORPUS / name, scratch / "files" / name
    folder.mkdir(parents=True)
    if name in generate.CASES:
        source = scratch / name
        child = multiprocessing.Process(target=generate.write_case, args=(name, source))
        child.start()
        child.join()
        for case in source.glob("*.npz"):
            os.link(case, folder / case.name)
    for variant in VARIANTS[name].split():
        release = variant.rpartition("+")[2]
        environment = {**os.environ, "PYTHONPATH": str(scratch / release) if release in RELEASES else ""}
        command = [sys.executable, Path(__file__).with_name("opt.py"), source, folder, variant]
        subprocess.run(command, check=True, env=environment, stdout=subprocess.DEVNULL)
    if (folder / "x86+int8.nb").exists():
        record_int8(source, folder)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for release in RELEASES:
            install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", f"paddlelite=={release}"]
            subprocess.run([*install, "--target", Path(scratch) / release], check=True)
        for name in VARIANTS:
            write_model(name, Path(scratch))
        with tarfile.open(sys.argv[1], "w:xz") as tar:
            for file in sorted(Path(scratch).glob("files/*/*")):
                tar.add(file, f"{file.parent.name}/{file.name}", filter=generate.anonymous)
