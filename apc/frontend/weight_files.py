"""Finds each weight's bytes, and checks them against what the graph declares."""

import math
import os
import struct
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

from google.protobuf.message import DecodeError
from xdsl.dialects.builtin import IntAttr, StringAttr

from ap_dialects.errors import InvalidProgram
from ap_dialects.tensors import named_dtype
from ap_dialects.weights import FileAttr
from apc.frontend import schema
from apc.frontend.source import Declaration, SourceProgram
from apc.model_files import combined_weights, has_separate_weights

_MAX_DESCRIPTION = 1024


def locate_weights(program: SourceProgram) -> dict[str, FileAttr]:
    graph, found = program.path, dict[str, FileAttr]()
    if has_separate_weights(graph):
        for name, declared in program.weights.items():
            if Path(name).is_absolute() or ".." in Path(name).parts:
                raise InvalidProgram(f"the weight '{name}' names a file outside the model's folder")
            found |= _scan(graph.parent / name, [(name, declared)])
    elif path := combined_weights(graph):
        found = _scan(path, sorted(program.weights.items()))  # the file holds no names
    elif program.weights:
        raise InvalidProgram(f"its weights, {graph.with_suffix('.pdiparams')}, are missing")
    return found


def _scan(path: Path, weights: Sequence[tuple[str, Declaration]]) -> dict[str, FileAttr]:
    found: dict[str, FileAttr] = {}
    size, where = path.stat().st_size, StringAttr(str(path.absolute()))
    with path.open("rb") as file:
        for name, declared in weights:
            try:
                stored = _read_header(file)
            except (struct.error, DecodeError) as error:
                cause = "is cut short" if file.tell() >= size else "is damaged or not weights"
                raise InvalidProgram(f"{path} {cause}, at the weight '{name}'") from error
            if stored != declared or min(stored.shape, default=0) < 0:
                raise InvalidProgram(
                    f"{path} is from another model: the weight '{name}' should be {declared.dtype} "
                    f"{list(declared.shape)}, and is {stored.dtype} {list(stored.shape)}"
                )
            found[name] = FileAttr(where, IntAttr(file.tell()))
            length = math.prod(stored.shape) * named_dtype(stored.dtype).itemsize
            if file.tell() + length > size:
                raise InvalidProgram(f"{path} is cut short, at the weight '{name}'")
            file.seek(length, os.SEEK_CUR)
        if extra := size - file.tell():
            raise InvalidProgram(f"{path} is from another model: it has {extra} bytes too many")
    return found


def _read_header(file: BinaryIO) -> Declaration:
    version, lod_levels, tensor_version, length = struct.unpack("<IQII", file.read(20))
    if version or lod_levels or tensor_version or length > _MAX_DESCRIPTION:
        raise DecodeError
    return schema.declaration(schema.parse("Tensor", file.read(length)))
