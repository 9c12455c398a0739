"""The command line's `.npy` inputs, and the files that it writes."""

import os
import zipfile
from collections.abc import Generator, Mapping, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import BinaryIO
from urllib.parse import quote

import numpy as np

from ap_dialects.support.files import atomic_write
from apc.runtime.errors import Error, InputError
from apc.runtime.memory import Array


def read_array(name: str, path: Path) -> Array:
    try:
        with path.expanduser().open("rb") as file:  # a shell leaves the ~ in x=~/x.npy
            return np.lib.format.read_array(file, allow_pickle=False)
    except OSError as error:
        raise InputError(f"input '{name}': cannot read {path}: {error.strerror or error}") from None
    except Exception as error:  # NumPy's parser raises many kinds
        raise InputError(
            f"input '{name}': {path} is not a whole .npy file of numbers ({error})"
        ) from None


@contextmanager
def output_file(path: str | os.PathLike[str]) -> Generator[BinaryIO]:
    """Written whole or not at all."""
    try:
        with atomic_write(Path(path)) as file:
            yield file
    except OSError as error:
        raise Error(f"cannot write {path}: {error.strerror or error}") from None


def write_arrays(path: Path, arrays: Mapping[str, Array]) -> None:
    """As `numpy.savez` does, which takes the names as keywords and so cannot take them all.
    The names are those that `archive_keys` gives."""
    with output_file(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            if array.dtype.name == "bfloat16":  # .npy has no such type, and float32 is exact
                array = array.astype(np.float32)
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def archive_keys(names: Sequence[str]) -> list[str]:
    """A key in an `.npz` file for each name: the name itself where it can be, and else with the
    first of `_1`, `_2`, ... that is free."""
    taken: set[str] = set()

    def claim(key: str) -> bool:
        spellings = {key, f"{key}.npy"}  # NumPy finds an array under either
        is_free = taken.isdisjoint(spellings)
        if is_free:
            taken.update(spellings)
        return is_free

    def substitute(name: str) -> str:
        keys = (f"{name}_{number}" if number else name for number in count())
        return next(filter(claim, keys))

    # No substitute may take a later output's own name.
    kept = [_escaped(name) == name and claim(name) for name in names]
    return [
        name if is_kept else substitute(_escaped(name))
        for name, is_kept in zip(names, kept, strict=True)
    ]


def _escaped(name: str) -> str:
    """A name that would lead out of a folder when unzipped is percent-encoded."""
    leaves = name.startswith("/") or ".." in name.split("/") or "\\" in name or "\0" in name
    return quote(name, safe="") if leaves else name
