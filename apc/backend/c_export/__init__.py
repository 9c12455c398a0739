"""A compiled model as an object file, a header and the weights, for a program without Python."""

import hashlib
import re
from pathlib import Path

from apc.array_files import output_file
from apc.artifact import Artifact
from apc.backend.c_export.elf import with_prefix
from apc.backend.c_export.header import header
from apc.runtime.errors import UnsupportedError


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
    if (system := artifact.processor.system) != "linux":
        raise UnsupportedError(f"the C interface is for CPUs on Linux, not for {system}")
    digest = hashlib.sha256(artifact.interface.encode() + artifact.code)
    digest.update(artifact.constants.data)
    identity = digest.hexdigest()[:16]
    prefix = f"{name}_{identity}_"
    paths = [path, path.with_suffix(".h"), path.with_suffix(".weights")]
    with output_file(path) as code, output_file(paths[1]) as text, output_file(paths[2]) as weights:
        code.write(with_prefix(artifact.code, prefix))
        text.write(header(artifact, name, identity, prefix).encode())
        weights.writelines([artifact.constants.data, identity.encode()])
    return paths
