"""Builds small programs in Paddle, saves them in either format, and runs them there.

A row is a function whose parameters name tensors in `INPUTS`. It calls either Paddle's Python
API, which makes PIR, or `op.NAME(...)`, which writes one legacy op exactly as given.
"""

import inspect
from contextlib import contextmanager
from functools import partial

import numpy as np
from inputs import INPUTS, SIZES, draw

from apc.frontend.schema import DTYPE_CODES
from apc.verify.paddle_reference import paddle_reference
from support import need_module

paddle = need_module("paddle")
F = paddle.nn.functional
framework = paddle.base.framework


class _LegacyOps:
    """Tensors are inputs, as are arrays, which become constants. The rest are attributes.
    `outputs` names the slots to return, and `count` is the length of a list in one.
    Paddle checks an op that it knows, unless `checked` is false."""

    def __getattr__(self, kind):
        return partial(self._append, kind)

    def _append(self, kind, count=1, outputs="", checked=True, **arguments):
        block = paddle.static.default_main_program().current_block()
        inputs = {k: self._tensors(v) for k, v in arguments.items() if _is_tensor(v)}
        proto = checked and framework.OpProtoHolder.instance().op_proto_map.get(kind)
        if proto:
            slots = {slot.name: slot.duplicable for slot in proto.outputs}
        else:
            slots = dict.fromkeys(outputs.split() or ["Out"], False)
        results = {
            slot: inputs.pop(slot, None)
            or [block.create_var(dtype="float32") for _ in range(count if is_list else 1)]
            for slot, is_list in slots.items()
        }
        if proto:
            inputs = {k: v for k, v in inputs.items() if k in [s.name for s in proto.inputs]}
            attributes = {k: v for k, v in arguments.items() if k not in inputs | results}
            desc = block.append_op(type=kind, inputs=inputs, outputs=results, attrs=attributes).desc
        else:
            desc = _append_unchecked(block, kind, inputs, results)
            if kind in framework.OpProtoHolder.instance().op_proto_map:
                defaults = paddle.base.core.get_op_attrs_default_value(kind.encode())
                arguments = defaults | arguments
        for name, value in arguments.items():  # those that this Paddle no longer declares
            if name not in inputs | results and not desc.has_attr(name, True):
                setter = desc._set_float64_attr if isinstance(value, np.float64) else desc._set_attr
                setter(name, value)
        made = [v for slot in outputs.split() or list(slots)[:1] for v in results[slot]]
        return made if len(made) > 1 else made[0]

    def _tensors(self, value):
        if isinstance(value, list):
            return [tensor for element in value for tensor in self._tensors(element)]
        if isinstance(value, np.ndarray):
            code = DTYPE[value.dtype.name]
            numbers = value.ravel().tolist()
            return [self.assign_value(shape=list(value.shape), dtype=code, values=numbers)]
        return [value]


def _append_unchecked(block, kind, inputs, results):
    desc = block.desc.append_op()
    desc.set_type(kind)
    for slot, tensors in results.items():
        desc.set_output(slot, [tensor.name for tensor in tensors])
    for slot, tensors in inputs.items():
        desc.set_input(slot, [tensor.name for tensor in tensors])
    block._sync_with_cpp()
    return desc


def _is_tensor(value):
    if isinstance(value, list):
        return any(map(_is_tensor, value))
    return isinstance(value, np.ndarray | framework.Variable)


op = _LegacyOps()
DTYPE = DTYPE_CODES


def each(names, **arguments):
    """Several legacy ops on the same arguments."""
    return [getattr(op, name)(**arguments) for name in names.split()]


def _parameters(row):
    return [p.name for p in inspect.signature(row).parameters.values() if p.default is p.empty]


def feeds(rows):
    """The inputs of these rows, at each size."""
    names = sorted({name for row in rows for name in _parameters(row)})
    return [{name: draw(name, sizes) for name in names} for sizes in SIZES]


@contextmanager
def _new_program():
    paddle.enable_static()
    try:
        program = paddle.static.Program()
        with paddle.static.program_guard(program, paddle.static.Program()):
            yield program
    finally:
        paddle.disable_static()


def _trace(rows):
    inputs = {}
    for name in feeds(rows)[0]:
        dtype, dims, _ = INPUTS[name]
        shape = [-1 if dim.isalpha() else int(dim) for dim in dims.split()]
        inputs[name] = paddle.static.data(name, shape, dtype)
    made = [row(*(inputs[name] for name in _parameters(row))) for row in rows]
    return inputs, [y for ys in made for y in (ys if isinstance(ys, list | tuple) else [ys])]


def _legacy_program(rows):
    with paddle.pir_utils.OldIrGuard(), _new_program() as program:
        inputs, outputs = _trace(rows)
        paddle.static.io.prepend_feed_ops(program, list(inputs))
        paddle.static.io.append_fetch_ops(program, [output.name for output in outputs])
    return program.desc


def save_legacy(rows, folder):
    graph = folder / "legacy.pdmodel"
    graph.write_bytes(_legacy_program(rows).serialize_to_string())
    return graph


def _save_pir(program, graph):
    paddle.base.core.serialize_pir_program(program, str(graph))
    return graph


def save_translated(rows, folder):
    """Legacy rows as the PIR that Paddle translates them to."""
    return _save_pir(paddle.pir.translate_to_pir(_legacy_program(rows)), folder / "translated.json")


def save_pir(rows, folder):
    with _new_program() as program:
        for column, output in enumerate(_trace(rows)[1]):
            paddle._pir_ops.fetch(output, f"output_{column}", column)
    return _save_pir(program, folder / "pir.json")


def paddle_answers(graph, feed):
    """Those of a first run."""
    return paddle_reference(graph).run(feed)
