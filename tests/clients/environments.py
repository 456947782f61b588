"""Cached environments of pinned packages, one for each file in requirements/.

Each NAME.txt is compiled from its NAME.in by the command in its first lines. A pin keeps no local version,
such as "+cpu", which only some indexes have.
"""

import fcntl
import hashlib
import importlib.metadata
import importlib.util
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import uv

from tests import assets

REQUIREMENTS = Path(__file__).parent / "requirements"
_LITE = ("lite_core", "lite_cpu", "lite_onnx", "lite_paddle")


@contextmanager
def locked(path):
    """A parallel test may want to make the same thing."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(f"{path}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def python(name, without=()):
    """The interpreter of an environment, less the packages in `without`."""
    pins = REQUIREMENTS / f"{name}.txt"
    # opencv-python needs libGL, and opencv-python-headless is the same module without it.
    excluded = "\n".join(["opencv-python", *without])
    digest = hashlib.sha256(f"{sys.version}{pins.read_text()}{excluded}".encode()).hexdigest()[:10]
    folder = assets.CACHE / "environments" / f"{name}-{digest}"
    with locked(folder):
        if not (folder / "finished").exists():
            _uv("venv", "--clear", "--python", sys.executable, folder)
            (folder / "excluded.txt").write_text(excluded)
            _uv("pip", "install", "--python", folder, "--requirements", pins, "--excludes", folder / "excluded.txt")
            (folder / "finished").touch()
    return folder / "bin" / "python"


def _uv(*arguments):
    # A folder of wheels that pip is told of may hold PyTorch's CPU build, which saves gigabytes of CUDA libraries.
    links = {"UV_FIND_LINKS": ",".join(folders.split())} if (folders := os.environ.get("PIP_FIND_LINKS")) else {}
    command = [uv.find_uv_bin(), "--quiet", "--no-config", *arguments]
    if (done := subprocess.run(command, env=links | os.environ, capture_output=True, text=True)).returncode:
        assets.unavailable(done.stderr.strip()[-500:])


def version(name, package):
    """The version that an environment pins."""
    lines = (REQUIREMENTS / f"{name}.txt").read_text().splitlines()
    return dict(line.split("==") for line in lines if "==" in line and not line.startswith("#"))[package]


def link_lite(folder):
    """With `folder` on its path, another interpreter has this checkout of Lite, and none of our other packages."""
    for package in _LITE:
        (folder / package).symlink_to(Path(importlib.util.find_spec(package).origin).parent)
        # The first distribution of a name may be the egg-info that a build leaves in the checkout.
        files = (file for found in importlib.metadata.distributions(name=package) for file in found.files or ())
        metadata = next(file.locate().parent for file in files if file.name == "METADATA")
        (folder / metadata.name).symlink_to(metadata)
