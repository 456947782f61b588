"""Convert a model with Paddle-Lite's own `Opt`.   python opt.py MODEL_FOLDER OUT_FOLDER VARIANT...

Needs Python 3.7 and paddlelite. A variant is a target and its options, as in arm+int8, and is the new file's name.
"""

import multiprocessing
import sys
from pathlib import Path

from paddlelite.lite import Opt


def convert(folder, out, variant):
    target, *options = variant.split("+")
    opt = Opt()
    for program in folder.glob("*.pdmodel"):
        opt.set_model_file(str(program))
        opt.set_param_file(str(program.with_suffix(".pdiparams")))
    if (folder / "__params__").exists():
        opt.set_model_file(str(folder / "__model__"))
        opt.set_param_file(str(folder / "__params__"))
    opt.set_model_dir(str(folder))
    if "fp16" in options:
        opt.enable_fp16()
    for kind in {"int8", "int16"}.intersection(options):
        opt.set_quant_model(True)
        opt.set_quant_type(f"QUANT_{kind.upper()}")
    if "sparse" in options:
        opt.set_sparse_model(True)
        opt.set_sparse_threshold(0.3)
    opt.set_valid_places(target)
    opt.set_model_type("naive_buffer")
    opt.set_optimize_out(str(out / variant))
    opt.run()


if __name__ == "__main__":
    for variant in sys.argv[3:]:
        # A process each: the passes keep their settings.
        child = multiprocessing.Process(target=convert, args=(Path(sys.argv[1]), Path(sys.argv[2]), variant))
        child.start()
        child.join()
        if child.exitcode:
            sys.exit(f"cannot convert {sys.argv[1]} for {variant}")
