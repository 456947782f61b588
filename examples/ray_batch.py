"""Batch inference with Ray Data: classify a folder of images on every core of a cluster.

    python examples/ray_batch.py examples/digits/model folder_of_digit_images/

A predictor pickles as its path and options, so each worker must be able to read the model: use a shared
folder or an hf:// address. Needs `ray[data]` and Pillow.
"""

import sys

import numpy as np
import ray

import lite_core as lite


class Classify:
    """Ray makes one of these in each worker, where unpickling the predictor loads the model once."""

    def __init__(self, predictor: lite.Predictor) -> None:
        self.predictor = predictor

    def __call__(self, batch: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        [scores] = self.predictor.run(batch["image"].astype(np.float32)[:, None] / 255)
        return {"path": batch["path"], "label": scores.argmax(1)}


def main(model: str, images: str) -> None:
    predictor = lite.load(model, threads=1)  # Ray gives each worker one core
    height, width = predictor.inputs[0].shape[2:]
    dataset = ray.data.read_images(images, size=(height, width), mode="L", include_paths=True)
    # One core stays free for reading.
    workers = ray.data.ActorPoolStrategy(size=max(1, int(ray.cluster_resources()["CPU"]) - 1))
    for row in dataset.map_batches(
        Classify, fn_constructor_args=[predictor], batch_size=64, compute=workers
    ).iter_rows():
        print(row["path"], row["label"])


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
