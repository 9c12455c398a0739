"""The parts of Paddle's `framework.proto` that inference needs, built for the protobuf library.
Imports no xDSL, so that a cache hit stays quick."""

from functools import cache
from typing import Any, NamedTuple

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError as DecodeError


class Declaration(NamedTuple):
    dtype: str
    shape: tuple[int, ...]
    """A negative size is unknown."""

    def __str__(self) -> str:
        return f"{self.dtype} {list(self.shape)}"


# A field is `number name type`, and `*` after the type makes it repeated.
_MESSAGES = {
    "Program": "1 blocks Block*",
    "Block": "3 vars Var*, 4 ops Op*",
    "Var": "1 name string, 2 type VarType, 3 persistable bool",
    "VarType": "1 type int32, 3 dense DenseTensor",
    "DenseTensor": "1 tensor Tensor, 2 lod_level int32",
    "Tensor": "1 data_type int32, 2 dims int64*",
    "Op": "1 inputs Slot*, 2 outputs Slot*, 3 type string, 4 attrs Attr*",
    "Slot": "1 parameter string, 2 arguments string*",
    "Scalar": "1 type int32, 2 b bool, 3 i int64, 4 r double",
    "Attr": "1 name string, 2 type int32, 3 i int32, 4 f float, 5 s string, 6 ints int32*,"
    "7 floats float*, 8 strings string*, 10 b bool, 11 bools bool*, 12 block int32, 13 l int64,"
    "14 blocks int32*, 15 longs int64*, 16 doubles double*, 17 var string, 18 vars string*,"
    "19 double double, 20 scalar Scalar, 21 scalars Scalar*",
}
ATTRIBUTE_FIELDS = (
    *("i", "f", "s", "ints", "floats", "strings", "b", "bools", "block", "l", "blocks", "longs"),
    *("doubles", "var", "vars", "double", "scalar", "scalars"),
)
"""The field that holds an attribute's value, by the attribute's type."""

_DENSE_TENSOR = 7
_TENSOR_ARRAY = 13
_DTYPES = {
    0: "bool",
    1: "int16",
    2: "int32",
    3: "int64",
    4: "float16",
    5: "float32",
    6: "float64",
    20: "uint8",
    21: "int8",
    22: "bfloat16",
    23: "complex64",
    24: "complex128",
}
DTYPE_CODES = {name: code for code, name in _DTYPES.items()}


def _add_field(message: descriptor_pb2.DescriptorProto, number: str, name: str, kind: str) -> None:
    field: Any = message.field.add(name=name, number=int(number))
    field.label = field.LABEL_REPEATED if kind.endswith("*") else field.LABEL_OPTIONAL
    element = kind.removesuffix("*")
    if element in _MESSAGES:
        field.type = field.TYPE_MESSAGE
        field.type_name = element
    else:
        field.type = getattr(field, f"TYPE_{element.upper()}")


@cache
def _pool() -> descriptor_pool.DescriptorPool:
    file = descriptor_pb2.FileDescriptorProto(name="paddle.proto")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for spelling in fields.split(","):
            _add_field(message, *spelling.split())
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(file.SerializeToString())
    return pool


def parse(message: str, data: bytes) -> Any:
    return message_factory.GetMessageClass(_pool().FindMessageTypeByName(message)).FromString(data)


def dtype_name(code: int) -> str:
    return _DTYPES.get(code, f"number {code}")


def declaration(tensor: Any) -> Declaration:
    return Declaration(dtype_name(tensor.data_type), tuple(tensor.dims))


def dense_variables(block: Any) -> dict[str, Any]:
    return {v.name: v for v in block.vars if v.type.type == _DENSE_TENSOR}


def tensor_arrays(block: Any) -> list[str]:
    return [v.name for v in block.vars if v.type.type == _TENSOR_ARRAY]


def weights(block: Any) -> dict[str, Declaration]:
    variables = dense_variables(block).values()
    return {v.name: declaration(v.type.dense.tensor) for v in variables if v.persistable}
