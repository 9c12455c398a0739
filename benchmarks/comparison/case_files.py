"""A case is an `.npz` file beside its model, with the inputs by name and Paddle's answers."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

_UNNAMED = "arr_"
"""`np.savez` gives the answers this prefix and their positions."""


def case_name(sizes: Iterable[int]) -> str:
    return "x".join(map(str, sizes))


def save_case(
    folder: Path, sizes: Iterable[int], feed: dict[str, np.ndarray], answers: list[np.ndarray]
) -> None:
    np.savez(folder / f"{case_name(sizes)}.npz", *answers, **feed)


def cases_in(folder: Path) -> list[Path]:
    return sorted(folder.glob("*.npz"))


def load_feed(case: Path) -> dict[str, np.ndarray]:
    with np.load(case) as arrays:
        return {name: arrays[name] for name in arrays if not name.startswith(_UNNAMED)}


def load_answers(case: Path) -> list[np.ndarray]:
    with np.load(case) as arrays:
        return [arrays[name] for name in arrays if name.startswith(_UNNAMED)]
