"""Read a folder of scans and PDFs on every core, or every GPU, of a Ray cluster. It prints a JSON line for each page.

    python examples/ray_batch.py scans/ [--det MODEL --rec MODEL --gpus]

Each worker must be able to read the models, so give hub ids or a shared folder. Needs `ray[data]` and lite-ocr.
"""

import argparse
import json
from collections.abc import Iterator

import numpy as np
import ray

import lite_core as lite
import lite_ocr


class Read:
    """Ray makes one of these in each worker, so the models load once there."""

    def __init__(self, **options: object) -> None:
        self.ocr = lite_ocr.Ocr(**options)

    def __call__(self, row: dict[str, np.ndarray]) -> Iterator[dict[str, str]]:
        errors: list[lite.LiteError] = []
        records = [page.to_dict() for page in self.ocr.stream(row["bytes"], on_error=errors.append)]
        for record in records + [{"page": error.page, "error": str(error)} for error in errors]:
            yield {"json": json.dumps(record | {"file": row["path"]})}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", help="or any address that Ray Data reads, such as s3://bucket/scans")
    parser.add_argument("--det", default=argparse.SUPPRESS)
    parser.add_argument("--rec", default=argparse.SUPPRESS)
    parser.add_argument("--gpus", action="store_true")
    options = vars(parser.parse_args())
    files = ray.data.read_binary_files(options.pop("folder"), include_paths=True)
    if options.pop("gpus"):
        options |= {"target": "cuda", "precision": "float16"}
        workers, resources = 4 * ray.cluster_resources()["GPU"], {"num_gpus": 0.25}  # one decodes while another runs
    else:
        options |= {"threads": 1}
        workers, resources = ray.cluster_resources()["CPU"] - 1, {"num_cpus": 1}  # one core stays free for reading
    pool = ray.data.ActorPoolStrategy(size=max(1, int(workers)))
    for row in files.flat_map(Read, fn_constructor_kwargs=options, compute=pool, **resources).iter_rows():
        print(row["json"])


if __name__ == "__main__":
    main()
