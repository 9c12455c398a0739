"""A compiled model as an object file, a header and the weights, for a program without Python."""

import hashlib
import re
from pathlib import Path

from apc.array_files import output_file
from apc.artifact import Artifact
from apc.backend.c_export.header import header
from apc.backend.c_export.object_file import object_file
from apc.runtime.errors import UnsupportedError
from apc.runtime.native import EXPORTS


def name_for(path: Path) -> str:
    """What the model is called in C."""
    if not re.fullmatch(r"[A-Za-z][\w.-]*", path.stem, re.ASCII) or path.stem == "apc":
        raise UnsupportedError(
            f"'{path.stem}' cannot name a model in C: start with a letter, use only letters, "
            "digits, '_', '-' and '.', and avoid 'apc'"
        )
    return re.sub(r"[.-]", "_", path.stem)


def export(artifact: Artifact, path: Path, name: str) -> list[Path]:
    """Write the object file at `path`, and a `.h` and a `.weights` file beside it.

    The symbols and the weights carry the build's identity, so files of different builds do not
    link or load together.
    """
    variant, *others = artifact.variants
    if others:
        raise UnsupportedError("an object file is for one target: choose it with --target")
    if variant.processor.is_gpu:
        raise UnsupportedError(
            f"the C interface is for CPUs on Linux, not for {variant.processor.name}"
        )
    [image] = variant.images
    weights = variant.weights.compact()
    digest = hashlib.sha256(variant.interface.encode() + image.code)
    digest.update(weights.block.data)
    identity = digest.hexdigest()[:16]
    prefix = f"{name}_{identity}_"
    header_path = path.with_suffix(".h")
    weights_path = path.with_suffix(".weights")
    with (
        output_file(path) as code_file,
        output_file(header_path) as header_file,
        output_file(weights_path) as weights_file,
    ):
        exports = [export for export in image.exports if export in EXPORTS]
        code_file.write(object_file(image, {export: prefix + export for export in exports}))
        header_file.write(header(variant, weights, name, identity, prefix).encode())
        weights_file.writelines([weights.block.data, identity.encode()])
    return [path, header_path, weights_path]
