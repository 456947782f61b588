import os
import shutil
import subprocess
import sys

import pytest

from tests.graphs import DIGITS, ROOT, SEVEN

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
def test_ray_data_classifies_a_folder_on_a_local_cluster(tmp_path):
    pytest.importorskip("ray.data")
    if not shutil.which("unshare") or subprocess.run([*ISOLATED, "true"]).returncode:
        pytest.skip("needs network namespaces")
    images = sorted(str(shutil.copy(SEVEN, tmp_path / f"{i}.png")) for i in range(20))
    # Under `uv run`, Ray would otherwise build the environment again for each worker.
    settings = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0"}
    command = [sys.executable, "-c", START_CLUSTER_AND_RUN, ROOT / "examples" / "ray_batch.py", DIGITS, tmp_path]
    output = subprocess.check_output([*ISOLATED, *command], env=os.environ | settings, text=True, timeout=600)
    assert sorted(line for line in output.splitlines() if ".png " in line) == [f"{image} 7" for image in images]
