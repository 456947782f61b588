# /// script
# requires-python = ">=3.11"
# dependencies = ["abi3audit", "auditwheel>=6.1", "macholib", "pefile"]
# ///
"""Check that each lite-cpu wheel in a folder needs no more of its system and of Python than its tags say.

uv run tools/check_wheels.py dist
"""

import re
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import pefile
from macholib import mach_o
from macholib.MachO import MachO
from macholib.SymbolTable import SymbolTable


def output_of(module: str, *arguments: str | Path) -> str:
    return subprocess.check_output([sys.executable, "-m", module, *arguments], text=True)


def check_linux(wheel: Path, platform: str) -> None:
    report = " ".join(output_of("auditwheel", "show", wheel).split())
    assert f'is consistent with the following platform tag: "{platform}"' in report, report


def check_windows(library: Path) -> None:
    """The C library must be Python's own, since descriptors pass between them."""
    binary = pefile.PE(data=library.read_bytes())
    needed = [entry.dll.decode().lower() for entry in binary.DIRECTORY_ENTRY_IMPORT]
    assert all(re.fullmatch(r"(python3|kernel32|ws2_32|api-ms-win-crt-.*)\.dll", name) for name in needed), needed
    assert [symbol.name for symbol in binary.DIRECTORY_ENTRY_EXPORT.symbols] == [b"PyInit__native"]


def check_macos(library: Path, platform: str) -> None:
    _, major, minor, processor = platform.split("_", 3)
    binary = MachO(str(library))
    [header] = binary.headers
    commands = {load.cmd: command for load, command, _ in header.commands}
    assert mach_o.CPU_TYPE_NAMES[header.header.cputype].lower() == processor
    assert commands[mach_o.LC_BUILD_VERSION].minos == int(major) << 16 | int(minor) << 8
    assert [name for *_, name in header.walkRelocatables()] == ["/usr/lib/libSystem.B.dylib"]
    assert processor != "arm64" or mach_o.LC_CODE_SIGNATURE in commands, "macOS on Arm loads only signed code"
    # What libSystem lacks is looked up as the library loads, so a missing function would not have failed the link.
    symbols, in_libsystem = SymbolTable(binary), 1
    looked_up = [name for entry, name in symbols.undefsyms if entry.n_desc >> 8 & 0xFF != in_libsystem]
    assert looked_up and all(name.lstrip(b"_").startswith(b"Py") for name in looked_up), looked_up
    assert b"_PyInit__native" in [name for _, name in symbols.extdefsyms]


def main(folder: str) -> None:
    wheels = sorted(Path(folder).glob("lite_cpu-*.whl"))
    assert wheels, f"{folder} has no wheel of lite-cpu"
    for wheel in wheels:
        *_, python, abi, platform = wheel.stem.split("-")
        assert (python, abi) == ("cp311", "abi3"), wheel.name
        output_of("abi3audit", "--strict", wheel)
        with tempfile.TemporaryDirectory() as unpacked, zipfile.ZipFile(wheel) as archive:
            [name] = [name for name in archive.namelist() if name.endswith((".so", ".pyd"))]
            library = Path(archive.extract(name, unpacked))
            if platform.startswith("manylinux"):
                check_linux(wheel, platform)
            elif platform.startswith("win"):
                check_windows(library)
            else:
                check_macos(library, platform)
        print(f"{wheel.name}: as tagged")


if __name__ == "__main__":
    main(*sys.argv[1:])
