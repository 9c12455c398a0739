"""The options that commands share, and how their text is read."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import click

import apc
from ap_dialects.target import TARGETS
from apc.array_files import read_array
from apc.artifact import SUFFIX, Artifact
from apc.cli.terminal import progress_bar
from apc.runtime.memory import Array

Command: TypeAlias = Callable[..., None]

PATH = click.Path(path_type=Path)


def _at_last_equals(binding: str) -> tuple[str, str]:
    name, _, value = binding.rpartition("=")
    return name, value


def _before_a_file(binding: str) -> tuple[str, str]:
    """A name and a path may both have an `=` in them, so the path is the longest that exists."""
    splits = [(binding[:at], binding[at + 1 :]) for at, sign in enumerate(binding) if sign == "="]
    for name, file in splits:
        if len(splits) == 1 or os.path.exists(os.path.expanduser(file)):  # noqa: PTH110, PTH111
            return name, file
    files = " or ".join(file for _, file in splits)
    raise apc.InputError(f"input '{binding}': there is no file {files}")


def _split(
    bindings: Sequence[str], form: str, split: Callable[[str], tuple[str, str]] = _at_last_equals
) -> dict[str, str]:
    values: dict[str, str] = {}
    for binding in bindings:
        if "=" not in binding:
            raise apc.InputError(f"expected {form}, not '{binding}'")
        name, value = split(binding)
        if name in values:
            raise apc.InputError(f"the input '{name}' is given twice")
        values[name] = value
    return values


def _read_dims(_: object, __: object, bindings: Sequence[str]) -> dict[str, list[str]]:
    sizes = _split(bindings, "sizes such as x=batch,3,48,?")
    return {name: text.split(",") for name, text in sizes.items()}


def _read_inputs(_: object, __: object, bindings: Sequence[str]) -> dict[str, Array]:
    files = _split(bindings, "NAME=FILE.npy", _before_a_file)
    return {name: read_array(name, Path(file)) for name, file in files.items()}


def _read_shapes(_: object, __: object, bindings: Sequence[str]) -> dict[str, tuple[int, ...]]:
    form = "a shape such as x=1,3,48,320"
    shapes: dict[str, tuple[int, ...]] = {}
    for name, text in _split(bindings, form).items():
        sizes = [size.strip() for size in text.split(",")] if text else []
        if not all(size.isdecimal() and len(size) < 20 for size in sizes):
            raise apc.InputError(f"expected {form}, not '{name}={text}'")
        shapes[name] = tuple(map(int, sizes))
    return shapes


input_option = click.option(
    "-i",
    "--input",
    "inputs",
    multiple=True,
    callback=_read_inputs,
    metavar="NAME=FILE.npy",
    help="An input.",
)
shape_option = click.option(
    "--shape",
    "shapes",
    multiple=True,
    callback=_read_shapes,
    metavar="NAME=1,3,48,320",
    help="A made-up input.",
)
threads_option = click.option("--threads", type=int, help="Default: one for each physical core.")


def model_options(command: Command) -> Command:
    """MODEL, and how to compile it. An option that is not given is None or empty."""
    for option in (
        click.option("--disable", multiple=True, metavar="RULE", help="Switch off a rule."),
        click.option("--rules", multiple=True, metavar="FILE.py", help="Apply DRR rules of yours."),
        click.option("--keep", multiple=True, metavar="OP", help="Do not decompose an op."),
        click.option(
            "--dims",
            multiple=True,
            callback=_read_dims,
            metavar="NAME=batch,3,48,?",
            help="Name, tie or fix an input's sizes.",
        ),
        click.option("--precision", help="For cuda: float32 (default), tf32, float16 or bfloat16."),
        click.option(
            "--target",
            help=f"{', '.join(TARGETS)}, or by default cpu: the best that runs here. "
            "To build for several, join them with commas.",
        ),
        click.argument("model", type=PATH),
    ):
        command = option(command)
    return command


def given(options: dict[str, Any]) -> dict[str, Any]:
    """So that the rest take the API's defaults."""
    return {name: value for name, value in options.items() if value not in (None, (), {})}


def is_compiled(model: Path) -> bool:
    return model.suffix.lower() == SUFFIX and not model.is_dir()


def open_artifact(model: Path, target: str | None = None, **options: Any) -> Artifact:
    """Compiled, or else read from an `.apc` file, of which `target` keeps only some variants."""
    targets = None if target is None else [name.strip() for name in target.split(",")]
    if not is_compiled(model):
        with progress_bar() as progress:
            return apc.build(model, targets or "cpu", **given(options), progress=progress)
    if given(options):
        name = next(iter(given(options)))
        raise apc.UnsupportedError(f"{model} is compiled already, so --{name} cannot apply")
    artifact = Artifact.read(model)
    if targets is None:
        return artifact
    try:
        kept = dict.fromkeys(map(artifact.choose, targets))
    except apc.UnsupportedError as error:
        raise apc.UnsupportedError(f"{model}: {error}") from None
    return Artifact(list(kept), artifact.source_hash, artifact.compiler_version)


def open_model(model: Path, threads: int | None, **options: Any) -> apc.Model:
    if is_compiled(model):
        return apc.Model(open_artifact(model, **options), threads)
    with progress_bar() as progress:
        return apc.compile(model, threads=threads, **given(options), progress=progress)
