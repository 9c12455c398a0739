"""`apc.compile`."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from ap_passes.extensions import has_user_entries
from apc import cache
from apc.model_files import find_graph
from apc.runtime.artifact import Artifact
from apc.runtime.errors import ModelError, UnsupportedError
from apc.runtime.model import Model
from apc.runtime.pool_layout import MAX_THREADS
from apc.runtime.processor import resolve, usable_cores

if TYPE_CHECKING:
    from xdsl.dialects.builtin import ModuleOp

Progress: TypeAlias = Callable[[str, int, int], None]
"""Told the step that is starting, how many are done, and how many there are."""


def compile(
    model: "str | os.PathLike[str] | ModuleOp",
    target: str = "cpu",
    threads: int | None = None,
    *,
    dims: Mapping[str, Sequence[str | int | None]] | None = None,
    keep: Sequence[str] = (),
    rules: Sequence[str | os.PathLike[str]] = (),
    disable: Sequence[str] = (),
    progress: Progress | None = None,
) -> Model:
    """Compile a Paddle inference model, given as its folder, its prefix or its graph file; or IR,
    given as an `.mlir` file or a `ModuleOp`.

    `threads` defaults to the number of cores that this process may use. In `dims`, such as
    `{"x": ["batch", 3, 48, None]}`, a word names a size and ties it to all others of that name, and
    a number fixes it. `keep` lists ops to leave whole for a kernel of your own, `rules` Python
    files with DRR rules, and `disable` rules to switch off.

    A Paddle model is cached on disk, so only the first call takes long, unless code that is not
    installed takes part in compiling it.
    """
    processor = resolve(target)
    if not processor.runs_here():
        raise UnsupportedError(f"this machine cannot run code for {processor.name}")
    threads = usable_cores() if threads is None else threads
    if not 1 <= threads <= MAX_THREADS:
        raise UnsupportedError(f"threads is {threads}, but must be from 1 to {MAX_THREADS}")
    options = {
        "dims": tuple(
            f"{name}={','.join('?' if size is None else str(size) for size in sizes)}"
            for name, sizes in (dims or {}).items()
        ),
        "keep": tuple(keep),
        "rules": tuple(os.fspath(file) for file in rules),
        "disable": tuple(disable),
    }

    def build(source: "Path | ModuleOp") -> Artifact:
        from apc import compiler  # xDSL takes longer to import than a cached model to load

        return compiler.build(source, processor, progress, **options)

    try:
        source = find_graph(Path(model)) if isinstance(model, str | os.PathLike) else model
        if not isinstance(source, Path) or source.suffix == ".mlir" or rules or has_user_entries():
            return Model(build(source), threads)
        key = cache.key(source, processor, options)
        if (artifact := cache.load(key)) is None:
            cache.store(key, artifact := build(source))
    except OSError as error:
        raise ModelError(f"cannot read {error.filename or model}: {error.strerror}") from error
    return Model(artifact, threads)
