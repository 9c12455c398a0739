"""The contents of constant tensors: inline when small, else a reference."""

import hashlib
import math
import re
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any, TypeAlias, cast

import numpy as np
from xdsl.dialects.builtin import BytesAttr, DenseIntOrFPElementsAttr, IntAttr, StringAttr
from xdsl.ir import Attribute, Data, ParametrizedAttribute
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser
from xdsl.printer import Printer

from ap_dialects.errors import InvalidProgram
from ap_dialects.support.files import atomic_write, private_cache_folder
from ap_dialects.support.text import text_attr, text_of
from ap_dialects.tensors import Array, DType, kind_of, tensor_type

MAX_INLINE = 16


@irdl_attr_definition
class FileAttr(ParametrizedAttribute):
    """Row-major little-endian data at a byte offset in a file."""

    name = "ap.file"
    path: StringAttr
    offset: IntAttr

    @classmethod
    def parse_parameters(cls, parser: AttrParser) -> list[Attribute]:
        with parser.in_angle_brackets():
            path = parser.parse_str_literal()
            parser.parse_punctuation(",")
            return [
                StringAttr(text_of(StringAttr(path))),
                IntAttr(parser.parse_integer(allow_negative=False)),
            ]

    def print_parameters(self, printer: Printer) -> None:
        with printer.in_angle_brackets():
            printer.print_attribute(text_attr(self.path.data))
            printer.print_string(f", {self.offset.data}")


class Blob:
    """An array that lives as long as the IR that holds it. It is hashed only if it is printed."""

    def __init__(self, array: Array) -> None:
        self._array = array
        self.nbytes = array.nbytes

    @property
    def array(self) -> Array:
        return self._array

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(np.ravel(self.array).view(np.uint8).data).hexdigest()[:32]


class DeferredBlob(Blob):
    """One that is computed whenever it is asked for, so that a model's packed weights are never in
    memory beside their final copies."""

    def __init__(self, compute: Callable[[], Array], nbytes: int) -> None:
        self._compute = compute
        self.nbytes = nbytes

    @property
    def array(self) -> Array:
        array = self._compute()
        assert array.nbytes == self.nbytes, f"expected {self.nbytes} bytes, not {array.nbytes}"
        return array


@irdl_attr_definition
class StoredAttr(Data[Blob]):
    """Data that a pass computed. It is in memory, and printing it puts it in the cache folder
    under its content hash, where parsing finds it."""

    name = "ap.stored"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Blob:
        with parser.in_angle_brackets():
            digest = parser.parse_str_literal()
        path = private_cache_folder("weights") / digest
        if not re.fullmatch("[0-9a-f]{32}", digest) or not path.exists():
            parser.raise_error(f"the cache folder holds no weight {digest}")
        return Blob(np.fromfile(path, np.uint8))

    def print_parameter(self, printer: Printer) -> None:
        path = private_cache_folder("weights") / self.data.digest
        if not path.exists():
            with atomic_write(path) as file:
                file.write(self.data.array.tobytes())
        printer.print_string(f'<"{self.data.digest}">')


Contents: TypeAlias = DenseIntOrFPElementsAttr | FileAttr | StoredAttr


def can_be_dense(numbers: Array | float) -> bool:
    """xDSL prints large floats, infinities and NaN as bit patterns, and inside a `dense<...>` it
    reads those back as integers."""
    numbers = np.asarray(numbers)
    return kind_of(numbers.dtype) != "f" or bool(np.all(np.abs(numbers.astype(float)) < 1e6))


def contents_attr(array: Array) -> Contents:
    if array.size > MAX_INLINE or not can_be_dense(array):
        return StoredAttr(Blob(array))
    tensor = cast(Any, tensor_type(array.shape, array.dtype))
    return DenseIntOrFPElementsAttr(tensor, BytesAttr(array.tobytes()))


def read_contents(contents: Attribute, shape: tuple[int, ...], dtype: DType) -> Array:
    count = math.prod(shape)
    if isinstance(contents, FileAttr):
        path = Path(contents.path.data)
        if path.stat().st_size < contents.offset.data + count * dtype.itemsize:
            raise InvalidProgram(f"{path} is too short for the weights that it should hold")
        array = np.fromfile(path, dtype, count, offset=contents.offset.data)
    elif isinstance(contents, StoredAttr):
        array = contents.data.array.view(dtype)
    else:
        raw = cast(DenseIntOrFPElementsAttr[Any], contents).data.data
        array = (
            np.frombuffer(raw, np.uint8) != 0 if dtype.kind == "b" else np.frombuffer(raw, dtype)
        )
    if array.size != count:
        raise InvalidProgram(f"a constant of {count} elements is given {array.size}")
    return array.reshape(shape)
