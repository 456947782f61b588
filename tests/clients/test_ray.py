import json
import os
import shutil
import subprocess
import sys

import pytest

from tests import assets
from tests.graphs import ROOT
from tests.rendering import page

# Ray probes cloud metadata addresses as it starts, even with usage reports off. So the cluster gets a network
# namespace of its own, which has only the loopback interface.
ISOLATED = ["unshare", "--map-root-user", "--net"]
START_CLUSTER_AND_RUN = """
import fcntl, runpy, socket, struct, sys
SIOCSIFFLAGS, IFF_UP = 0x8914, 1
fcntl.ioctl(socket.socket(), SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
import ray
ray.init("local", num_cpus=3, include_dashboard=False, object_store_memory=2**28)
runpy.run_path(sys.argv.pop(1), run_name="__main__")
"""


@pytest.mark.slow
def test_ray_data_reads_documents_on_a_local_cluster(tmp_path):
    pytest.importorskip("ray.data")
    if not shutil.which("unshare") or subprocess.run([*ISOLATED, "true"]).returncode:
        pytest.skip("needs network namespaces")
    first, second = (page([word], (160, 64)) for word in ("Invoice", "Total"))
    first.save(tmp_path / "a.png")
    first.save(tmp_path / "b.tif", save_all=True, append_images=[second])
    (tmp_path / "c.jpg").write_text("not an image")
    models = [f"--{name}={assets.ocr_model(name, 'onnx')}" for name in ("det", "rec")]
    # Under `uv run`, Ray would otherwise build the environment again for each worker.
    settings = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0"}
    command = [sys.executable, "-c", START_CLUSTER_AND_RUN, ROOT / "examples" / "ray_batch.py", tmp_path, *models]
    output = subprocess.check_output([*ISOLATED, *command], env=os.environ | settings, text=True, timeout=600)
    records = [json.loads(line) for line in output.splitlines() if line.startswith('{"')]
    found = {(os.path.basename(x["file"]), x["page"]): x.get("error") or x["lines"][0]["text"] for x in records}
    assert "neither a PDF" in found.pop(("c.jpg", None))
    assert found == {("a.png", 1): "Invoice", ("b.tif", 1): "Invoice", ("b.tif", 2): "Total"}
