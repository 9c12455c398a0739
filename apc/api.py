"""`apc.compile`."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TypeAlias

from apc import cache
from apc.model_files import find_graph
from apc.runtime.errors import ModelError, UnsupportedError
from apc.runtime.model import Model
from apc.runtime.pool_layout import MAX_THREADS
from apc.runtime.processor import resolve, usable_cores

Progress: TypeAlias = Callable[[str, int, int], None]
"""Told the step that is starting, how many are done, and how many there are."""


def compile(
    model: str | os.PathLike[str],
    target: str = "cpu",
    threads: int | None = None,
    *,
    progress: Progress | None = None,
) -> Model:
    """Compile a Paddle inference model, given as its folder, its prefix or its graph file.

    `threads` defaults to the number of cores that this process may use. The result is cached on
    disk, so only the first call for a model takes long.
    """
    processor = resolve(target)
    if not processor.runs_here():
        raise UnsupportedError(f"this machine cannot run code for {processor.name}")
    threads = usable_cores() if threads is None else threads
    if not 1 <= threads <= MAX_THREADS:
        raise UnsupportedError(f"threads is {threads}, but must be from 1 to {MAX_THREADS}")
    try:
        graph = find_graph(Path(model))
        key = cache.key(graph, processor)
        if (artifact := cache.load(key)) is None:
            from apc.compiler import (
                build,
            )  # xDSL takes longer to import than a cached model to load

            artifact = build(graph, processor, progress)
            cache.store(key, artifact)
    except OSError as error:
        raise ModelError(f"cannot read {error.filename or model}: {error.strerror}") from error
    return Model(artifact, threads)
