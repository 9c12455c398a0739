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
    entries_of,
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
_QUANTISERS = ("quantize_linear", "dequantize_linear")
_QUANTISED_TYPES = {("int8", "float32"), ("float32", "float32"), ("int32", "int32")}
"""As stored, and as declared."""


def locate_weights(program: SourceProgram) -> dict[str, FileAttr]:
    """Also corrects the declarations that Paddle leaves out of date or incomplete."""
    graph = program.path
    if has_separate_weights(graph):
        locations: dict[str, FileAttr] = {}
        for name in list(program.weights):
            locations |= _scan(_own_file(graph, name), program, [name])
        return locations
    if path := combined_weights(graph):
        return _scan(path, program, sorted(program.weights))  # the file holds no names
    if program.weights:
        raise InvalidProgram(f"its weights, {weights_path(graph)}, are missing{_hint(graph)}")
    return {}


def _own_file(graph: Path, name: str) -> Path:
    path = separate_weight(graph, name)
    if path is None:
        raise InvalidProgram(f"the weight '{name}' names a file outside the model's folder")
    if not is_file(path):
        raise InvalidProgram(
            f"its weights are missing: there is neither {weights_path(graph)} nor {path}"
        )
    return path


def _hint(graph: Path) -> str:
    others = [file.name for file in entries_of(graph.parent)]
    if names := [name for name in others if name.lower().endswith(".pdiparams")]:
        return f"; if they are {' or '.join(names)}, rename that"
    if names := [name for name in others if name.lower().endswith(".pdparams")]:
        return f"; {names[0]} is a training checkpoint, so export a model with paddle.jit.save"
    return ""


def _scan(path: Path, program: SourceProgram, names: Sequence[str]) -> dict[str, FileAttr]:
    """Where each of the weights starts, in a file that holds just these, in this order."""
    locations: dict[str, FileAttr] = {}
    size = path.stat().st_size
    path_attr = StringAttr(str(path.absolute()))
    with path.open("rb") as file:
        if names:
            refuse_non_model(str(path), file.read(HEAD_BYTES))
            file.seek(0)
        for name in names:
            try:
                stored = _read_header(file, size)
            except struct.error as error:
                raise InvalidProgram(
                    f"{path} is cut short or from another model, at the weight '{name}'"
                ) from error
            except DecodeError as error:
                raise InvalidProgram(
                    f"{path} is damaged or not weights, at the weight '{name}'"
                ) from error
            declared = _completed(program.weights[name], stored)
            fits = stored == declared or _is_left_by_quantiser(stored, program, name)
            if not fits or min(stored.shape, default=0) < 0:
                raise InvalidProgram(
                    f"{path} is from another model: "
                    f"the weight '{name}' should be {declared}, and is {stored}"
                )
            locations[name] = FileAttr(path_attr, IntAttr(file.tell()))
            program.weights[name] = declared._replace(dtype=stored.dtype)
            with blamed_on(f"the weight '{name}'"):
                length = math.prod(stored.shape) * named_dtype(stored.dtype).itemsize
            if file.tell() + length > size:
                raise InvalidProgram(f"{path} is cut short, at the weight '{name}'")
            file.seek(length, os.SEEK_CUR)
        if extra := size - file.tell():
            raise InvalidProgram(f"{path} is from another model: it has {extra} bytes too many")
    return locations


def _completed(declared: Declaration, stored: Declaration) -> Declaration:
    """A tensor that was captured while tracing may be declared with unknown sizes."""
    if len(declared.shape) != len(stored.shape):
        return declared
    pairs = zip(declared.shape, stored.shape, strict=True)
    return declared._replace(shape=tuple(actual if size < 0 else size for size, actual in pairs))


def _is_left_by_quantiser(stored: Declaration, program: SourceProgram, name: str) -> bool:
    """Paddle's quantiser leaves declarations stale: a scale may differ in its axes of size 1, and
    an int8 weight may still be declared as float32."""
    declared = program.weights[name]
    has_same_sizes = _squeezed(stored.shape) == _squeezed(declared.shape)
    if not has_same_sizes or (stored.dtype, declared.dtype) not in _QUANTISED_TYPES:
        return False
    ops = (op for op in every_op(program.ops) if op.type in _QUANTISERS)
    return any([name] in op.inputs.values() for op in ops)


def _squeezed(shape: Sequence[int]) -> list[int]:
    return [size for size in shape if size != 1]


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
