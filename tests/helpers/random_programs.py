"""Random programs of branches and loops over a few variables."""

import random
from pathlib import Path

import numpy as np

from apc.frontend.schema import Declaration
from apc.frontend.source import SourceOp, SourceProgram

TENSORS = ["a", "b", "c"]


def write(array, x, index):
    return [*array[: index.item()], x, *array[index.item() + 1 :]]


def set_row(x, row, start, end):
    x = x.copy()
    x[start.item() : end.item()] = row
    return x


# type: input slots, and the meaning on the inputs and the attributes
OPS = {
    "assign": ("X", lambda x: x),
    "scale": ("X", lambda x, scale, bias: x * int(scale) + int(bias)),
    "elementwise_add": ("X Y", np.add),
    "less_than": ("X Y", np.less),
    "concat": ("X", lambda *xs, axis: np.concatenate(xs, axis)),
    "slice": ("Input", lambda x, axes, starts, ends: x[starts[0] : ends[0]]),
    "reduce_sum": ("X", lambda x, dim, keep_dim: x.sum(tuple(dim), keepdims=keep_dim)),
    "fill_constant": ("", lambda shape, dtype, value: np.full(shape, int(value))),
    "where_index": ("Condition", np.argwhere),
    "gather_nd": ("X Index", lambda x, index: x[tuple(index.T)]),
    "set_value": (
        "Input ValueTensor StartsTensorList EndsTensorList",
        lambda *xs, **_: set_row(*xs),
    ),
    "lod_array_length": ("X", lambda array: np.array([len(array)])),
    "write_to_array": ("X I", write),
    "create_array": ("", list),
    "tensor_array_to_tensor": ("X", lambda array, axis: np.concatenate(array, axis)),
}


class Writer:
    """Every tensor is int64 [rows, 3], so that results are exact."""

    def __init__(self, seed):
        self.random, self.count, self.ops = random.Random(seed), 0, []

    def op(self, kind, *inputs, out=None, blocks=(), **attributes):
        self.count += 1
        slots = OPS[kind][0].split() if kind in OPS else ["Cond"]
        named = (
            {slots[0]: list(inputs)}
            if len(slots) == 1
            else {s: [n] for s, n in zip(slots, inputs, strict=True)}
        )
        out = out or f"t{self.count}"
        outputs = {} if blocks else {"Out": [out]}
        self.ops.append(SourceOp(kind, str(self.count), named, outputs, attributes, list(blocks)))
        return out

    def number(self, value):
        return self.op("fill_constant", shape=[1], dtype=3, value=float(value))

    def next(self, counter, out=None):
        return self.op("scale", counter, scale=1.0, bias=1.0, out=out)

    def total(self, x):
        return self.op("reduce_sum", x, dim=[0], keep_dim=True)

    def push(self, x):
        self.op("write_to_array", x, self.op("lod_array_length", "array"), out="array")

    def block(self, depth, counter, last=lambda: None):
        outer, self.ops = self.ops, []
        for _ in range(self.random.randint(1, 3)):
            self.statement(depth, counter)
        last()
        block, self.ops = self.ops, outer
        return block

    def statement(self, depth, counter):
        x, y, out = (self.random.choice(TENSORS) for _ in range(3))
        match self.random.randrange(9 + 4 * (depth < 2)):
            case 0:
                saved = self.op("assign", out)
                self.op("assign", x, out=out)
                self.op("assign", saved, out=x)
            case 1:
                self.op("scale", x, scale=-1.0, bias=2.0, out=out)
            case 2:
                self.op("elementwise_add", x, self.total(y), out=out)
            case 3 | 4:
                self.op("concat", out, self.total(y), axis=0, out=out)
            case 5:
                self.op("slice", x, axes=[0], starts=[1], ends=[7], out=out)
            case 6:
                sums = self.op("reduce_sum", x, dim=[1], keep_dim=False)
                rows = self.op("where_index", self.op("less_than", sums, self.number(4)))
                self.op("gather_nd", x, rows, out=out)
            case 7:
                self.push(x)
            case 8:
                self.op(
                    "set_value",
                    out,
                    self.total(y),
                    counter,
                    self.next(counter),
                    axes=[0],
                    steps=[1],
                    out=out,
                )
            case 9 | 10:
                total = self.op("reduce_sum", x, dim=[0, 1], keep_dim=False)
                test = self.op("less_than", total, self.number(self.random.randint(-3, 9)))
                self.op("if", test, blocks=[self.block(depth + 1, counter) for _ in range(2)])
            case _:
                self.loop(depth)

    def loop(self, depth):
        step, limit = self.number(0), self.random.choice(["steps", self.number(2)])
        test = self.op("less_than", step, limit)

        def advance():
            self.op("less_than", self.next(step, out=step), limit, out=test)

        self.op("while", test, blocks=[self.block(depth + 1, step, advance)])

    def program(self):
        self.op("create_array", out="array")
        self.op("scale", "a", scale=2.0, bias=0.0, out="c")
        self.push("c")
        self.loop(0)
        self.statement(0, self.number(1))
        self.op("tensor_array_to_tensor", "array", axis=0, out="joined")
        feeds = [(name, name, Declaration("int64", (-1, 3))) for name in "ab"]
        feeds.append(("steps", "steps", Declaration("int64", (1,))))
        fetches = [(name, name) for name in (*TENSORS, "joined")]
        return SourceProgram(Path("random"), "legacy", self.ops, feeds, fetches)


def execute(ops, variables):
    for op in ops:
        inputs = [variables[name] for names in op.inputs.values() for name in names]
        if op.type == "if":
            execute(op.blocks[not inputs[0].item()], variables)
        elif op.type == "while":
            while variables[op.inputs["Cond"][0]].item():
                execute(op.blocks[0], variables)
        else:
            inputs = [variables["array"], *inputs] if op.type == "write_to_array" else inputs
            variables[op.outputs["Out"][0]] = OPS[op.type][1](*inputs, **op.attributes)
    return variables
