"""`apc build`."""

from pathlib import Path
from typing import Any

import click

import apc
from apc.artifact import SUFFIX
from apc.cli.options import PATH, model_options, open_artifact
from apc.cli.terminal import show
from apc.driver.cache import storing_meanwhile
from apc.driver.garbage import no_collections


@click.command()
@click.option(
    "-o",
    "--output",
    type=PATH,
    required=True,
    metavar="NAME.apc|NAME.o",
    help="A file for apc.load; or for C, an object file with NAME.h and NAME.weights beside it.",
)
@model_options
def build(output: Path, **options: Any) -> None:
    """Compile a model to files that you can ship."""
    if output.suffix.lower() not in (SUFFIX, ".o"):
        raise apc.UnsupportedError(f"{output} must end in {SUFFIX}, or in .o for the C interface")
    if not output.parent.is_dir():  # known before the long part
        raise apc.Error(f"cannot write {output}: there is no folder {output.parent}")
    with no_collections(), storing_meanwhile():
        artifact, written = _write(output, options)
    targets = ", ".join(variant.processor.name for variant in artifact.variants)
    show(f"Built for {targets}: {', '.join(map(str, written))}")


def _write(output: Path, options: dict[str, Any]) -> tuple[apc.Artifact, list[Path]]:
    if output.suffix.lower() == SUFFIX:
        artifact = open_artifact(**options)
        artifact.save(output)
        return artifact, [output]
    from apc.backend import c_export  # it imports LLVM, which a cached model does not need

    name = c_export.name_for(output)
    artifact = open_artifact(**options)
    return artifact, c_export.export(artifact, output, name)
