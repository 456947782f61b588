import numpy as np

DECLARATIONS: str

def free_workspaces() -> None: ...
def trim_heap() -> None: ...
def instruction_sets() -> list[tuple[str, int, int, int]]: ...
def replay(
    instruction_set: int,
    threads: int,
    commands: np.ndarray,
    memories: tuple[np.ndarray, ...],
    seconds: np.ndarray | None,
) -> tuple[int, int, int, int] | None: ...
