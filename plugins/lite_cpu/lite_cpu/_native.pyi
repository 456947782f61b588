import numpy as np

DECLARATIONS: str

def instruction_sets() -> list[tuple[str, int, int, int]]: ...
def replay(
    instruction_set: int, threads: int, table: np.ndarray, memories: tuple[np.ndarray, ...], seconds: np.ndarray | None
) -> tuple[int, int, int, int] | None: ...
