# /// script
# requires-python = ">=3.11"
# dependencies = ["uv>=0.8"]
# ///
"""Build the sdist of every package, and from it the wheel: for lite-cpu, one for each platform. It needs no compiler.

uv run tools/build_wheels.py [--out dist] [--platforms win_amd64 ...]
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).parents[1]
PLATFORMS = ["win_amd64", "manylinux_2_17_x86_64", "manylinux_2_17_aarch64", "macosx_11_0_arm64", "macosx_11_0_x86_64"]


def build(kind: str, source: Path, out: Path, platform: str = "") -> Path:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "uv", "build", "--python", sys.executable, "--no-sources", f"--{kind}"]
        command += ["--out-dir", folder, str(source)]
        environment = os.environ | {"LITE_CPU_PLATFORM": platform}
        done = subprocess.run(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        if done.returncode:
            sys.exit(done.stdout.decode(errors="replace"))
        [file] = Path(folder).glob("lite_*")
        print(f"{out / file.name}\n", end="", flush=True)
        return Path(shutil.copy(file, out))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, default=Path("dist"))
    parser.add_argument("--platforms", nargs="*", choices=PLATFORMS, default=PLATFORMS)
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    # Two at a time, and Windows first: to link it, Zig spends minutes on MinGW's C library and leaves a core idle.
    with ThreadPoolExecutor(2) as pool:
        projects = [ROOT, *(file.parent for file in sorted(ROOT.glob("plugins/*/pyproject.toml")))]
        wheels = [
            pool.submit(build, "wheel", sdist, options.out, platform)
            for sdist in pool.map(lambda project: build("sdist", project, options.out), projects)
            for platform in (options.platforms if sdist.name.startswith("lite_cpu-") else [""])
        ]
        for wheel in wheels:
            wheel.result()


if __name__ == "__main__":
    main()
