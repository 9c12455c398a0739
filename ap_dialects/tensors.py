"""Tensor types, seen as a symbolic shape and a NumPy dtype."""

from collections.abc import Iterable
from functools import cache, lru_cache
from importlib import import_module
from typing import Any, TypeAlias, cast

import numpy as np
from numpy.typing import DTypeLike, NDArray
from xdsl.dialects import builtin
from xdsl.dialects.builtin import DYNAMIC_INDEX, NoneAttr, TensorType
from xdsl.ir import Attribute, SSAValue
from xdsl.utils.exceptions import VerifyException

from ap_dialects.errors import Unsupported
from ap_dialects.expr import CACHE_SIZE, Int
from ap_dialects.expr.indexing import Shape, exprs
from ap_dialects.shape import DimsAttr

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]

BOOL: DType = np.dtype("bool")
INT32: DType = np.dtype("int32")
INT64: DType = np.dtype("int64")
FLOAT16: DType = np.dtype("float16")
FLOAT32: DType = np.dtype("float32")
FLOAT64: DType = np.dtype("float64")

HALVES = ("float16", "bfloat16")

MAX_RANK = 12
MAX_SIZE = 2**48

_ELEMENT_TYPES: dict[str, Attribute] = {
    "bool": builtin.i1,
    "uint8": builtin.IntegerType(8, builtin.Signedness.UNSIGNED),
    "int8": builtin.i8,
    "int32": builtin.i32,
    "int64": builtin.i64,
    "float16": builtin.f16,
    "bfloat16": builtin.bf16,
    "float32": builtin.f32,
    "float64": builtin.f64,
}
_NAMES = {element: name for name, element in _ELEMENT_TYPES.items()}


@cache
def named_dtype(name: str) -> DType:
    if name not in _ELEMENT_TYPES:
        raise Unsupported(f"the element type {name} is not supported")
    if name == "bfloat16":
        import_module("ml_dtypes")  # teaches NumPy the name; few models should wait for it
    return np.dtype(name)


@cache
def element_type(dtype: DType) -> Attribute:
    return _ELEMENT_TYPES[dtype.name]


def kind_of(dtype: DType) -> str:
    """NumPy's letter for the kind of element, but "f" for bfloat16 too."""
    return "f" if dtype.kind == "V" else dtype.kind


def is_half(dtype: DType) -> bool:
    return dtype.itemsize == 2 and kind_of(dtype) == "f"


def widened(array: Array) -> Array:
    """float32 in the place of a half type."""
    return array.astype(FLOAT32) if is_half(array.dtype) else array


def tensor_type(shape: Iterable[Int], dtype: DTypeLike) -> TensorType[Attribute]:
    if isinstance(dtype, str) and dtype in HALVES:
        dtype = named_dtype(dtype)
    return _tensor_type(exprs(shape), np.dtype(dtype))


@lru_cache(maxsize=CACHE_SIZE)
def _tensor_type(shape: Shape, dtype: DType) -> TensorType[Attribute]:
    if len(shape) > MAX_RANK:
        raise Unsupported(f"a tensor has rank {len(shape)}, and the limit is {MAX_RANK}")
    if any(abs(factor) > MAX_SIZE for size in shape for factor in size.terms.values()):
        raise Unsupported(f"a tensor has the shape {format_shape(shape)}, past the limit of 2**48")
    sizes = [DYNAMIC_INDEX if size.symbols else size.offset for size in shape]
    encoding = DimsAttr(shape) if DYNAMIC_INDEX in sizes else NoneAttr()
    return TensorType(element_type(named_dtype(dtype.name)), sizes, encoding)


def is_tied(value: SSAValue) -> bool:
    """Whether every dimension of a tensor is a constant or an expression."""
    tensor = cast("TensorType[Attribute]", value.type)
    if "_sizes" in vars(tensor) or isinstance(tensor.encoding, DimsAttr):
        return True
    return tensor.has_static_shape()


# xDSL's types are slow to take apart and to hash. They never change, so each keeps its answers in
# its own dictionary, as `functools.cached_property` would.


def shape_of(value: SSAValue) -> Shape:
    tensor = value.type
    cached: dict[str, Any] = vars(tensor)
    if "_sizes" not in cached:
        cached["_sizes"] = _sizes(cast(TensorType[Attribute], tensor))
    return cached["_sizes"]


def dtype_of(value: SSAValue) -> DType:
    tensor = value.type
    cached: dict[str, Any] = vars(tensor)
    if "_dtype" not in cached:
        cached["_dtype"] = _dtype(cast(TensorType[Attribute], tensor))
    return cached["_dtype"]


def _sizes(tensor: TensorType[Attribute]) -> Shape:
    if isinstance(tensor.encoding, DimsAttr):
        return tensor.encoding.data
    if not tensor.has_static_shape():
        raise VerifyException(f"{tensor} has dimensions with no symbols: run ap-infer-shapes")
    return exprs(tensor.get_shape())


def _dtype(tensor: TensorType[Attribute]) -> DType:
    if tensor.element_type not in _NAMES:
        raise Unsupported(f"the element type {tensor.element_type} is not supported")
    return named_dtype(_NAMES[tensor.element_type])


def static_shape(value: SSAValue) -> tuple[int, ...] | None:
    shape = shape_of(value)
    return None if any(size.symbols for size in shape) else tuple(map(int, shape))


def format_shape(shape: Shape) -> str:
    return f"[{', '.join(size.python() for size in shape)}]"
