"""Small models in Paddle's file formats, written without Paddle."""

import json
import struct

import numpy as np

from apc.frontend import schema

WEIGHT = np.arange(12, dtype=np.float32).reshape(3, 4) - 5
BIAS = np.array([1, -2, 3, -4], np.float32)
X = np.array([[1, 2, 3], [-1, 0, 2]], np.float32)

PIR_TYPES = {
    "float16": "0.t_f16",
    "bfloat16": "0.t_bf16",
    "float32": "0.t_f32",
    "int32": "0.t_i32",
    "int64": "0.t_i64",
}
_CODES = {
    "int16": 1,
    "int8": 21,
    "int32": 2,
    "int64": 3,
    "float16": 4,
    "float32": 5,
    "bfloat16": 22,
}
_FLOAT32, _DENSE_TENSOR = 5, 7


def dense_layer(x, weight=WEIGHT):
    """What `write_pir` and `write_legacy` compute."""
    return x @ weight + BIAS


def tensor_header(shape, dtype="float32", lod=()):
    description = schema.parse("Tensor", b"")
    description.data_type = _CODES[dtype]
    description.dims.extend(shape)
    data = description.SerializeToString()
    levels = b"".join(struct.pack(f"<{len(at) + 1}Q", 8 * len(at), *at) for at in lod)
    return struct.pack("<IQ", 0, len(lod)) + levels + struct.pack("<Ii", 0, len(data)) + data


def weight_bytes(*arrays):
    return b"".join(tensor_header(a.shape, a.dtype.name) + a.tobytes() for a in arrays)


class Pir:
    """Values are numbers. Only inputs and weights have true types: the rest are inferred."""

    def __init__(self):
        self.ops, self.weights = [], {}

    def _result(self, shape=(), dtype="float32"):
        tensor = [{"#": PIR_TYPES[dtype]}, list(shape), "NCHW", [], 0]
        return {"%": len(self.ops) + 1, "TT": {"#": "0.t_dtensor", "D": tensor}}

    def op(self, kind, *operands, result=None, **attributes):
        tags = {bool: "0.a_bool", int: "0.a_i32", float: "0.a_f32", str: "0.a_str"}
        entries = [
            {
                "N": name,
                "AT": value if type(value) is dict else {"#": tags[type(value)], "D": value},
            }
            for name, value in attributes.items()
        ]
        inputs, outputs = [{"%": operand} for operand in operands], [result or self._result()]
        self.ops.append({"#": f"1.{kind}", "A": entries, "I": inputs, "O": outputs})
        return len(self.ops)

    def input(self, name, *shape, dtype="float32"):
        return self.op("data", name=name, result=self._result(shape, dtype))

    def weight(self, name, array):
        self.weights[name] = array
        self.ops.append(
            {"#": "p", "A": [0, 1, 1, name], "O": self._result(array.shape, array.dtype.name)}
        )
        return len(self.ops)

    def save(self, folder, stem="inference", **outputs):
        for column, (name, value) in enumerate(outputs.items()):
            self.op("fetch", value, name=name, col=column)
        program = {"regions": [{"blocks": [{"ops": self.ops}]}]}
        folder.mkdir(parents=True, exist_ok=True)
        graph = folder / f"{stem}.json"
        graph.write_text(
            json.dumps({"base_code": {"magic": "pir", "version": 4}, "program": program})
        )
        if self.weights:
            arrays = [self.weights[name] for name in sorted(self.weights)]
            graph.with_suffix(".pdiparams").write_bytes(weight_bytes(*arrays))
        return graph


def write_pir(folder, stem="inference", weight=WEIGHT):
    g = Pir()
    product = g.op("matmul", g.input("x", -1, 3), g.weight("w", weight))
    return g.save(folder, stem, y=g.op("add", product, g.weight("b", BIAS)))


def legacy_program(weight_name="w"):
    """As a protobuf message, for a test to change."""
    program = schema.parse("Program", b"")
    block = program.blocks.add()
    for name, shape in {"x": (-1, 3), weight_name: WEIGHT.shape, "b": BIAS.shape}.items():
        variable = block.vars.add(name=name, persistable=name != "x")
        variable.type.type, variable.type.dense.tensor.data_type = _DENSE_TENSOR, _FLOAT32
        variable.type.dense.tensor.dims.extend(shape)
    for kind, inputs, output, attributes in [
        ("feed", ["feed"], "x", {"col": 0}),
        ("matmul_v2", ["x", weight_name], "product", {}),
        ("elementwise_add", ["product", "b"], "y", {"axis": -1}),
        ("fetch", ["y"], "fetch", {"col": 0}),
    ]:
        op = block.ops.add(type=kind)
        for slot, name in zip("XY", inputs, strict=False):
            op.inputs.add(parameter=slot, arguments=[name])
        op.outputs.add(parameter="Out", arguments=[output])
        for name, value in attributes.items():
            op.attrs.add(name=name, type=0, i=value)
    return program


def write_legacy(folder, graph="inference.pdmodel", weights="inference.pdiparams", program=None):
    """With `weights` None, each weight is a file."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / graph).write_bytes((program or legacy_program()).SerializeToString())
    files = {weights: [BIAS, WEIGHT]} if weights else {"b": [BIAS], "w": [WEIGHT]}
    for name, arrays in files.items():
        (folder / name).write_bytes(weight_bytes(*arrays))
    return folder / graph
