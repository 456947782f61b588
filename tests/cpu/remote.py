"""A pytest plugin that runs the kernels in another process: remote.c with a sanitizer, or remote_wheel.py on Arm.

pytest -p tests.cpu.remote --kernels "qemu-aarch64 arm/bin/python tests/cpu/remote_wheel.py" tests/cpu
"""

import itertools
import json
import shlex
import subprocess

import numpy as np
import pytest

from lite_cpu import commands, processor
from lite_cpu.command_buffer import CommandBuffer
from lite_cpu.program import CpuProgram, _explain


def pytest_addoption(parser):
    parser.addoption("--kernels", required=True, help="the command that replays the calls")


def pytest_collection_modifyitems(items):
    items[:] = [item for item in items if not item.get_closest_marker("in_process")]


def _address(buffer, view):
    """Constants travel with each call too, as the even regions between the call's memories."""
    if view.region is not None:
        return 2 * view.region + 1, view.offset
    buffer.kept.append(view.memory)
    return 2 * len(buffer.kept), view.offset


def pytest_configure(config):
    process = subprocess.Popen(shlex.split(config.getoption("kernels")), stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    sets, byte_gemms = (json.loads(process.stdout.readline()) for _ in range(2))

    def receive(nbytes):
        if len(data := process.stdout.read(nbytes)) < nbytes:
            pytest.exit(f"the kernels' process ended with status {process.wait()}", 1)
        return data

    def replay(program, bound, memories, seconds=None):
        buffer = program._buffer_for(bound)
        pairs = itertools.zip_longest(memories, program._kept, fillvalue=np.empty(0))
        blocks = [array.reshape(-1).view(np.uint8) for array in itertools.chain([buffer], *pairs)]
        chosen = program._processor
        header = [chosen.instruction_set, chosen.extensions, chosen.threads, len(blocks)]
        process.stdin.writelines([np.array(header + [block.size for block in blocks]), *blocks])
        process.stdin.flush()
        fault = np.frombuffer(receive(32), np.int64).tolist()
        for block in blocks:
            data = np.frombuffer(receive(block.size), np.uint8)
            if not np.array_equal(block, data):
                block[:] = data
        if fault[0]:
            raise _explain(program._nodes, program._faults, *fault)

    commands.run_once = lambda processor, buffer, node: replay(CpuProgram(processor, buffer, [node], ()), b"", [])
    processor.instruction_sets, CommandBuffer._address, CpuProgram.replay = lambda: sets, _address, replay
    processor.byte_gemms, processor.request_amx = lambda: byte_gemms, lambda: True
    config.add_cleanup(process.communicate)
