"""Replays the calls that remote.py sends, as remote.c does, but on the extension of the Python that runs this file."""

import json
import struct
import sys
from array import array
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec

# By itself, since importing the package and NumPy takes an emulator many seconds.
native = module_from_spec(PathFinder.find_spec("_native", find_spec("lite_cpu").submodule_search_locations))
receive, answers = sys.stdin.buffer.read, sys.stdout.buffer
print(json.dumps(native.instruction_sets()), json.dumps(native.byte_gemms()), sep="\n", flush=True)
while request := receive(32):
    instruction_set, extensions, threads, count = array("q", request)
    commands, *memories = [bytearray(receive(size)) for size in array("q", receive(8 * count))]
    fault = native.replay(instruction_set, extensions, threads, commands, tuple(memories), None, None, None)
    answers.writelines([struct.pack("4q", *(fault or [0] * 4)), commands, *memories])
    answers.flush()
