"""Runs a model on Paddle-Lite 2.12, in a process of its own: it cannot share one with Paddle, and it may abort."""

import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np


def run_paddle_lite(folder, feed):
    """`feed` maps names to (array, LoD). Gives the outputs as such pairs. `folder` may be a .nb file."""
    with tempfile.TemporaryDirectory() as scratch:
        exchange = Path(scratch) / "tensors"
        exchange.write_bytes(pickle.dumps(feed))
        subprocess.run([sys.executable, __file__, str(folder), str(exchange)], check=True, timeout=60)
        return pickle.loads(exchange.read_bytes())


def create_predictor(folder):
    from paddlelite import lite

    if folder.suffix == ".nb":
        config = lite.MobileConfig()
        config.set_model_from_file(str(folder))
        return lite.create_paddle_predictor(config)
    config = lite.CxxConfig()
    if (folder / "__params__").exists():
        config.set_model_file(str(folder / "__model__"))
        config.set_param_file(str(folder / "__params__"))
    else:
        config.set_model_dir(str(folder))
    targets = (lite.TargetType.X86, lite.TargetType.Host)
    precisions = (lite.PrecisionType.FP32, lite.PrecisionType.INT64)
    config.set_valid_places([lite.Place(target, precision) for target in targets for precision in precisions])
    return lite.create_paddle_predictor(config)


def main(folder, exchange):
    predictor = create_predictor(folder)
    feed = pickle.loads(exchange.read_bytes())
    for i, (value, lod) in enumerate(map(feed.get, predictor.get_input_names())):
        predictor.get_input(i).from_numpy(value)
        predictor.get_input(i).set_lod(lod)
    predictor.run()
    outputs = [predictor.get_output(i) for i in range(len(predictor.get_output_names()))]
    exchange.write_bytes(pickle.dumps([(np.array(output.numpy()), output.lod()) for output in outputs]))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
