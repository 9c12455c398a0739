"""Finds each weight's bytes, and checks them against what the graph declares."""

import math
import os
import struct
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

from xdsl.dialects.builtin import IntAttr, StringAttr

from ap_dialects.errors import InvalidProgram
from ap_dialects.tensors import named_dtype
from ap_dialects.weights import FileAttr
from apc.frontend import schema
from apc.frontend.non_models import HEAD_BYTES, refuse_non_model
from apc.frontend.schema import Declaration, DecodeError
from apc.frontend.source import SourceProgram
from apc.model_files import combined_weights, has_separate_weights, separate_weight, weights_path

_MAX_DESCRIPTION = 1024


def locate_weights(program: SourceProgram) -> dict[str, FileAttr]:
    graph, found = program.path, dict[str, FileAttr]()
    if has_separate_weights(graph):
        for name, declared in program.weights.items():
            if (path := separate_weight(graph, name)) is None:
                raise InvalidProgram(f"the weight '{name}' names a file outside the model's folder")
            if not path.is_file():
                raise InvalidProgram(
                    f"its weights are missing: there is neither {weights_path(graph)} nor {path}"
                )
            found |= _scan(path, [(name, declared)])
    elif path := combined_weights(graph):
        found = _scan(path, sorted(program.weights.items()))  # the file holds no names
    elif program.weights:
        raise InvalidProgram(f"its weights, {weights_path(graph)}, are missing")
    return found


def _scan(path: Path, weights: Sequence[tuple[str, Declaration]]) -> dict[str, FileAttr]:
    found: dict[str, FileAttr] = {}
    size, where = path.stat().st_size, StringAttr(str(path.absolute()))
    with path.open("rb") as file:
        if weights:
            refuse_non_model(str(path), file.read(HEAD_BYTES))
            file.seek(0)
        for name, declared in weights:
            try:
                stored = _read_header(file)
            except (struct.error, DecodeError) as error:
                cause = "is damaged or not weights"
                if isinstance(error, struct.error):
                    cause = "is cut short or from another model"
                raise InvalidProgram(f"{path} {cause}, at the weight '{name}'") from error
            if stored != declared or min(stored.shape, default=0) < 0:
                raise InvalidProgram(
                    f"{path} is from another model: "
                    f"the weight '{name}' should be {declared}, and is {stored}"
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
    [description] = struct.unpack(f"{length}s", file.read(length))
    return schema.declaration(schema.parse("Tensor", description))
