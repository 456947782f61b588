from array import array

import numpy as np

DECLARATIONS: str
EXTENSION_NAMES: str

def free_workspaces() -> None: ...
def trim_heap() -> None: ...
def cache_sizes() -> tuple[int, int]: ...
def instruction_sets() -> list[tuple[str, int, int, int]]: ...
def byte_gemms() -> list[tuple[str, str, int, int, int, int, int]]: ...
def pack_bytes(
    panel_columns: int, column_granule: int, interleaved: int, matrix: np.ndarray, out: np.ndarray, summary: np.ndarray
) -> None:
    """`matrix` is int8[columns, depth] with any strides, and its depth is already padded. See native/byte_gemm.h."""

def request_amx() -> bool: ...
def replay(
    instruction_set: int,
    extensions: int,
    threads: int,
    commands: np.ndarray,
    memories: tuple[np.ndarray, ...],
    seconds: np.ndarray | None,
    quick_bytes: array[int] | None,
    scopes: tuple[tuple[bytearray, ...], float] | None,
) -> tuple[int, int, int, int] | None:
    """Returns a fault, if there is one. `seconds` gets each command's time, and `scopes` are the `cancel_flags`.

    `quick_bytes` is one word that a program keeps between replays. With inputs and outputs of at most this many bytes,
    a replay is expected to be too short to be worth watching for signals.
    """
