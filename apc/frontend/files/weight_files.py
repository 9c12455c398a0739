"""Finds each weight's bytes, and checks them against what the graph declares."""

import math
import os
import struct
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

from xdsl.dialects.builtin import IntAttr, StringAttr

from ap_dialects.errors import InvalidProgram, blamed_on
from ap_dialects.tensors import named_dtype
from ap_dialects.weights import FileAttr
from apc.frontend import schema
from apc.frontend.files.model_files import (
    combined_weights,
    has_separate_weights,
    is_file,
    separate_weight,
    weights_path,
)
from apc.frontend.files.non_models import HEAD_BYTES, refuse_non_model
from apc.frontend.schema import Declaration, DecodeError
from apc.frontend.source import SourceProgram, every_op

_MAX_DESCRIPTION = 1024
_MAX_LOD_LEVELS = 16
_QUANTISED_TYPES = {("int8", "float32"), ("float32", "float32"), ("int32", "int32")}
"""As stored, and as declared."""


def locate_weights(program: SourceProgram) -> dict[str, FileAttr]:
    """Also corrects the declarations that Paddle leaves out of date or incomplete."""
    graph, found = program.path, dict[str, FileAttr]()
    if has_separate_weights(graph):
        for name in list(program.weights):
            if (path := separate_weight(graph, name)) is None:
                raise InvalidProgram(f"the weight '{name}' names a file outside the model's folder")
            if not is_file(path):
                raise InvalidProgram(
                    f"its weights are missing: there is neither {weights_path(graph)} nor {path}"
                )
            found |= _scan(path, program, [name])
    elif path := combined_weights(graph):
        found = _scan(path, program, sorted(program.weights))  # the file holds no names
    elif program.weights:
        raise InvalidProgram(f"its weights, {weights_path(graph)}, are missing{_hint(graph)}")
    return found


def _hint(graph: Path) -> str:
    others = [file.name for file in sorted(graph.parent.iterdir()) if file.name[:2] != "._"]
    if names := [name for name in others if name.lower().endswith(".pdiparams")]:
        return f"; if they are {' or '.join(names)}, rename that"
    if names := [name for name in others if name.lower().endswith(".pdparams")]:
        return f"; {names[0]} is a training checkpoint, so export a model with paddle.jit.save"
    return ""


def _scan(path: Path, program: SourceProgram, names: Sequence[str]) -> dict[str, FileAttr]:
    found: dict[str, FileAttr] = {}
    size, where = path.stat().st_size, StringAttr(str(path.absolute()))
    with path.open("rb") as file:
        if names:
            refuse_non_model(str(path), file.read(HEAD_BYTES))
            file.seek(0)
        for name in names:
            try:
                stored = _read_header(file, size)
            except (struct.error, DecodeError) as error:
                cause = "is damaged or not weights"
                if isinstance(error, struct.error):
                    cause = "is cut short or from another model"
                raise InvalidProgram(f"{path} {cause}, at the weight '{name}'") from error
            declared = _completed(program.weights[name], stored)
            fits = stored == declared or _is_left_by_quantiser(stored, program, name)
            if not fits or min(stored.shape, default=0) < 0:
                raise InvalidProgram(
                    f"{path} is from another model: "
                    f"the weight '{name}' should be {declared}, and is {stored}"
                )
            found[name] = FileAttr(where, IntAttr(file.tell()))
            program.weights[name] = declared._replace(dtype=stored.dtype)
            with blamed_on(f"the weight '{name}'"):
                length = math.prod(stored.shape) * named_dtype(stored.dtype).itemsize
            if file.tell() + length > size:
                raise InvalidProgram(f"{path} is cut short, at the weight '{name}'")
            file.seek(length, os.SEEK_CUR)
        if extra := size - file.tell():
            raise InvalidProgram(f"{path} is from another model: it has {extra} bytes too many")
    return found


def _completed(declared: Declaration, stored: Declaration) -> Declaration:
    """A tensor that was captured while tracing may be declared with unknown sizes."""
    if len(declared.shape) != len(stored.shape):
        return declared
    pairs = zip(declared.shape, stored.shape, strict=True)
    return declared._replace(shape=tuple(actual if size < 0 else size for size, actual in pairs))


def _is_left_by_quantiser(stored: Declaration, program: SourceProgram, name: str) -> bool:
    """It stores scales with other axes of size 1 than it declares, and int8 weights where it still
    declares the float32 that it started from."""
    declared = program.weights[name]
    sizes, expected = ([size for size in d.shape if size != 1] for d in (stored, declared))
    if sizes != expected or (stored.dtype, declared.dtype) not in _QUANTISED_TYPES:
        return False
    ops = (op for op in every_op(program.ops) if op.type.endswith("quantize_linear"))
    return any([name] in op.inputs.values() for op in ops)


def _read_header(file: BinaryIO, size: int) -> Declaration:
    version, lod_levels = struct.unpack("<IQ", file.read(12))
    if version or lod_levels > _MAX_LOD_LEVELS:
        raise DecodeError
    for _ in range(lod_levels):  # where sequences begin, which no op that is supported reads
        [length] = struct.unpack("<Q", file.read(8))
        file.seek(min(length, size), os.SEEK_CUR)
    version, length = struct.unpack("<II", file.read(8))
    if version or length > _MAX_DESCRIPTION:
        raise DecodeError
    [description] = struct.unpack(f"{length}s", file.read(length))
    return schema.declaration(schema.parse("Tensor", description))
