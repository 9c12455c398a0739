"""`apc.compile` and `apc.build`."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, TypedDict, Unpack

from ap_dialects.target import CUDA, TARGETS
from ap_passes.extensions import has_user_entries
from apc.artifact import SUFFIX, Artifact
from apc.backend.targets import processor_of, resolve
from apc.driver import cache
from apc.driver.garbage import rare_collections
from apc.frontend.files.model_files import find_graph
from apc.model import Model, check_runnable
from apc.runtime.errors import ModelError, UnsupportedError

if TYPE_CHECKING:
    from xdsl.dialects.builtin import ModuleOp

Source: TypeAlias = "str | os.PathLike[str] | ModuleOp"
Dims: TypeAlias = Mapping[str, Sequence[str | int | None]]
Progress: TypeAlias = Callable[[str, int, int], None]
"""Told the step that is starting, how many are done, and how many there are."""
Observer: TypeAlias = Callable[[str, "ModuleOp"], None]
"""Shown the IR after the import and after each pass, with that step's name."""


class Options(TypedDict, total=False):
    """The keyword arguments of `build`."""

    precision: str
    dims: Dims | None
    keep: Sequence[str]
    rules: Sequence[str | os.PathLike[str]]
    disable: Sequence[str]
    progress: Progress | None
    observe: Observer | None


def compile(
    model: Source,
    target: str = "cpu",
    threads: int | None = None,
    *,
    device: int = 0,
    **options: Unpack[Options],
) -> Model:
    """Compile a model as `apc.build` does, with the same options, and load it.

    `threads` defaults to the physical cores that this process may use, and `device` is the number
    of a GPU.
    """
    check_runnable(processor_of(resolve(target, TARGETS)), threads, device)  # before the long part
    return Model(build(model, target, **options), threads, device)


def build(
    model: Source,
    target: str | Sequence[str] = "cpu",
    *,
    precision: str = "float32",
    dims: Dims | None = None,
    keep: Sequence[str] = (),
    rules: Sequence[str | os.PathLike[str]] = (),
    disable: Sequence[str] = (),
    progress: Progress | None = None,
    observe: Observer | None = None,
) -> Artifact:
    """Compile a Paddle inference model, given as its folder, its prefix or its graph file; or IR,
    given as an `.mlir` file or a `ModuleOp`. This machine need not be able to run the target:
    `apc.build(model, "aarch64").save("model.apc")`. With a list of targets, one file holds them
    all, and `apc.load` picks the best.

    `precision` runs a float32 model in `tf32`, `float16` or `bfloat16`, for `cuda`. In `dims`, such
    as `{"x": ["batch", 3, 48, None]}`, a word names a size and ties it to all others of that name,
    and a number fixes it. `keep` lists ops to leave whole for a kernel of your own, `rules` Python
    files with DRR rules, and `disable` rules to switch off.

    A Paddle model is cached on disk, so only the first call takes long, unless code that is not
    installed takes part in compiling it, or observes it.
    """
    names = [target] if isinstance(target, str) else target
    wanted = {resolve(name, TARGETS) for name in names}
    if not wanted:
        raise UnsupportedError("the list of targets is empty")
    if precision != "float32" and CUDA not in wanted:
        raise UnsupportedError(f"the precision '{precision}' is only for the target cuda")
    options: dict[str, Any] = {
        "dims": tuple(
            f"{name}={','.join('?' if size is None else str(size) for size in sizes)}"
            for name, sizes in (dims or {}).items()
        ),
        "keep": tuple(keep),
        "rules": tuple(os.fspath(file) for file in rules),
        "disable": tuple(disable),
        "precision": precision,
    }
    targets = [target for target in TARGETS.values() if target in wanted]

    def afresh(source: "Path | ModuleOp", source_hash: str | None) -> Artifact:
        with rare_collections():
            # xDSL takes longer to import than a cached model to load.
            from apc.driver import compiler

            built = compiler.build(source, targets, progress, observe, **options)
        return Artifact(built.variants, source_hash)

    try:
        source = find_graph(Path(model)) if isinstance(model, str | os.PathLike) else model
        if not isinstance(source, Path):
            return afresh(source, None)
        if source.suffix.lower() == SUFFIX:
            raise ModelError(f"{source} is compiled already; open it with apc.load")
        if source.suffix.lower() == ".mlir" or rules or observe or has_user_entries():
            return afresh(source, cache.source_hash(source))
        key = cache.key(source, (targets, options))
        return cache.cached(key, lambda: afresh(source, key.source_hash))
    except OSError as error:
        raise ModelError(f"cannot read {error.filename or model}: {error.strerror}") from error
