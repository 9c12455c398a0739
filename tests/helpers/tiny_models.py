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
        self.ops, self.weights, self.values = [], {}, 0

    def _result(self, shape=(), dtype="float32"):
        tensor = [{"#": PIR_TYPES[dtype]}, list(shape), "NCHW", [], 0]
        self.values += 1
        return {"%": self.values, "TT": {"#": "0.t_dtensor", "D": tensor}}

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
        return self.values

    def input(self, name, *shape, dtype="float32"):
        return self.op("data", name=name, result=self._result(shape, dtype))

    def weight(self, name, array):
        self.weights[name] = array
        self.ops.append(
            {"#": "p", "A": [0, 1, 1, name], "O": self._result(array.shape, array.dtype.name)}
        )
        return self.values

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


def write_stateful(folder):
    """Adds the rows of WEIGHT at `ids` to `total`, and appends their positive elements
    to `log`. It gives both, which `after` computes."""
    g = Pir()
    axis = g.op("full_int_array", value={"#": "0.a_array", "D": [{"#": "0.a_i64", "D": 0}]})
    total, log = g.weight("total", BIAS), g.weight("log", BIAS[:1])
    rows = g.op("embedding", g.input("ids", -1, dtype="int64"), g.weight("w", WEIGHT))
    g.op("add_", total, g.op("sum", rows, axis))
    positive = g.op("greater_than", rows, g.weight("zero", np.zeros(1, np.float32)))
    pieces = g.op("combine", log, g.op("masked_select", rows, positive))
    g.ops[-1]["#"] = "0.combine"
    g.op("assign_out_", g.op("concat", pieces, axis), log)
    return g.save(folder, total=total, log=log)


def after(ids):
    rows = WEIGHT[list(ids)]
    return [BIAS + rows.sum(0), np.append(BIAS[:1], rows[rows > 0])]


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


def halved(x):
    """What `write_pir_loop` and `write_legacy_loop` compute."""
    while x.max() > 1:
        x = x * np.float32(0.5)
    return np.exp(x) if x.min() < 0 else np.sin(x)


def write_pir_loop(folder):
    g = Pir()

    def number(value):
        shape, dtype = {"#": "1.a_intarray", "D": []}, {"#": "1.a_dtype", "D": "float32"}
        return g.op("full", shape=shape, value=value, dtype=dtype)

    def extreme(kind, x):
        return g.op(kind, x, g.op("full_int_array", value={"#": "0.a_array", "D": []}))

    def region(body, *arguments):
        outer, g.ops = g.ops, []
        g.op("yield", *body())
        g.ops[-1] |= {"#": "2.yield", "O": []}
        ops, g.ops = g.ops, outer
        return {"blocks": [{"args": list(arguments), "ops": ops}]}

    def step():
        x = g.op("multiply", -1, number(0.5))
        return g.op("greater_than", extreme("max", x), number(1.0)), x

    x = g.input("x", -1, 3)
    x = g.op("while", g.op("greater_than", extreme("max", x), number(1.0)), x)
    g.ops[-1].update(regions=[region(step, {"#": -1, "TT": g.ops[0]["O"][0]["TT"]})])
    y = g.op("if", g.op("less_than", extreme("min", x), number(0.0)))
    g.ops[-1].update(regions=[region(lambda f=f: [g.op(f, x)]) for f in ("exp", "sin")])
    return g.save(folder, y=y)


def write_legacy_loop(folder):
    program = legacy_program()
    main, body, then, otherwise = program.blocks[0], *(program.blocks.add() for _ in range(3))
    feed, *_, fetch = legacy_program().blocks[0].ops
    del main.ops[:], main.vars[1:]

    def add(block, kind, output, **arguments):
        op = block.ops.add(type=kind)
        op.outputs.add(parameter="Out", arguments=output.split())
        for name, value in arguments.items():
            if name[0].isupper():
                op.inputs.add(parameter=name, arguments=value.split())
            else:
                field = {int: "i", float: "f", bool: "b", list: "ints"}[type(value)]
                field = "block" if name == "sub_block" else field
                op.attrs.add(name=name, type=schema.ATTRIBUTE_FIELDS.index(field), **{field: value})
        if block is main and output.split()[0] not in [variable.name for variable in main.vars]:
            main.vars.add(name=output).type.type = _DENSE_TENSOR

    def test(block):
        add(block, "reduce_max", "top", X="v", reduce_all=True)
        add(block, "greater_than", "more", X="top", Y="one")

    main.ops.append(feed)
    add(main, "fill_constant", "one", shape=[1], value=1.0, dtype=_FLOAT32)
    add(main, "fill_constant", "zero", shape=[1], value=0.0, dtype=_FLOAT32)
    add(main, "assign", "v", X="x")
    test(main)
    add(body, "scale", "v", X="v", scale=0.5)
    test(body)
    add(main, "while", "v top more", X="v one", Condition="more", sub_block=1)
    add(main, "reduce_min", "least", X="v", reduce_all=True)
    add(main, "less_than", "yes", X="least", Y="zero")
    add(then, "exp", "a", X="v")
    add(main, "conditional_block", "a", Input="v", Cond="yes", sub_block=2)
    add(main, "logical_not", "no", X="yes")
    add(otherwise, "sin", "b", X="v")
    add(main, "conditional_block", "b", Input="v", Cond="no", sub_block=3)
    add(main, "cast", "mask", X="yes", in_dtype=0, out_dtype=2)
    add(main, "select_input", "y", X="b a", Mask="mask")
    main.ops.append(fetch)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "loop.pdmodel").write_bytes(program.SerializeToString())
    return folder / "loop.pdmodel"
