"""Programs that write to their weights. Run as a script, it exports them with Paddle to a folder,
as one model for each format. Every weight starts as ones."""

import sys
from pathlib import Path

import numpy as np
import paddle
from paddle import _C_ops, _pir_ops, static

from tiny_models import weight_bytes


def twice(step, *carried):
    def body(count, *values):
        return [count + 1, *step(*values)]

    return static.nn.while_loop(lambda count, *_: count < 2, body, [paddle.zeros([1]), *carried])


def pir_outputs(x, weight):
    paddle.assign((w := weight("assigned")) + x, w)
    yield w

    yield (w := weight("read_first")) * 1
    _C_ops.add_(w, x)

    yield _C_ops.increment_(weight("counter", 1), 1.0) + x

    w = weight("element")
    w[0] = w[0] + x[1]
    yield w * 1

    w = weight("grown")
    yield paddle.assign(paddle.concat([w, x]), w) * 1

    w = weight("in_branch")
    yield static.nn.cond(w[0] < 2, lambda: paddle.assign(w + x, w) * 1, lambda: x * 1)
    yield w * 1

    inner = weight("in_loop")
    yield twice(lambda v: [v + paddle.assign(inner + x, inner)], x)[1]

    w = weight("shared")
    _C_ops.add_(_C_ops.share_data(w), x)
    yield w * 1

    w = weight("yielded")
    yield _C_ops.add_(static.nn.cond(w[0] < 2, lambda: w, lambda: x * 1), x) * 1
    yield w * 1

    w = weight("carried_once")
    yield twice(lambda v: [_C_ops.add_(v, x) * 2], w)[1] * 1
    yield w * 1

    w = weight("constant_carried")
    yield twice(lambda v: [v + x], w)[1] * 1
    yield w * 1

    w = weight("constant_viewed")
    yield _C_ops.add_(w.reshape([1, 2]), x) * w

    w = weight("constant_reshaped")
    yield _C_ops.unsqueeze_(w, [0]) * w


def legacy_outputs(x, weight):
    def op(kind, inputs, outputs, **attributes):
        block = static.default_main_program().current_block()
        new = [slot for slot in outputs if outputs[slot] is None]
        made = outputs | {slot: block.create_var(dtype="float32") for slot in new}
        block.append_op(type=kind, inputs=inputs, outputs=made, attrs=attributes)
        return next(iter(made.values()))

    def assign(value, target=None):
        return op("assign", {"X": value}, {"Out": target})

    w = weight("assigned")
    yield assign(w + x, w)

    yield op("increment", {"X": (w := weight("counter", 1))}, {"Out": w}, step=1.0) + x

    w = weight("grown")
    yield assign(assign(paddle.concat([w, x]), w))

    inner = weight("in_loop")

    def step():
        assign(inner + x, inner)
        return []

    yield twice(step)[0] + inner

    alias = op("share_data", {"X": (w := weight("shared"))}, {"Out": None})
    op("elementwise_add", {"X": alias, "Y": x}, {"Out": alias})
    yield assign(w)

    for kind in ("fake_quantize_abs_max", "fake_quantize_dequantize_abs_max"):
        yield assign(scale := weight(kind, 1))
        yield op(kind, {"X": x}, {"Out": None, "OutScale": scale})

    yield assign(scale := weight("constant_scale", 1))
    kind = "fake_quantize_dequantize_moving_average_abs_max"
    yield op(kind, {"X": x, "InScale": scale}, {"Out": None, "OutScale": scale}, is_test=True)

    given = {slot: weight(f"constant_{slot}") for slot in ("Mean", "Variance", "Scale", "Bias")}
    made = {"Y": None, "SavedMean": None, "SavedVariance": None}
    made |= {"MeanOut": given["Mean"], "VarianceOut": given["Variance"]}
    yield op("batch_norm", {"X": paddle.stack([x, x * 3]), **given}, made, is_test=True)
    yield assign(given["Mean"])

    op("increment", {"X": (w := weight("constant_unread_counter", 1))}, {"Out": w}, step=1.0)
    yield assign(assign(x, weight("constant_written_first")))


def export(graph):
    is_pir, sizes = graph.suffix == ".json", {}

    def weight(name, size=2):
        sizes[name] = size
        if is_pir:
            return paddle.create_parameter([size], "float32", name=name)
        return static.create_global_var([size], 1.0, "float32", persistable=True, name=name)

    with static.program_guard(program := static.Program(), static.Program()):
        outputs = list((pir_outputs if is_pir else legacy_outputs)(static.data("x", [2]), weight))
        for column, output in enumerate(outputs if is_pir else ()):
            _pir_ops.fetch(output, f"y{column}", column)
    if is_pir:
        paddle.base.core.serialize_pir_program(program, str(graph))
    else:
        for name, size in sizes.items():  # inference has given a grown one its later size
            program.global_block().var(name).desc.set_shape([size])
        static.io.prepend_feed_ops(program, ["x"])
        static.io.append_fetch_ops(program, [output.name for output in outputs])
        graph.write_bytes(program.desc.serialize_to_string())
    arrays = [np.ones(sizes[name], np.float32) for name in sorted(sizes)]
    graph.with_suffix(".pdiparams").write_bytes(weight_bytes(*arrays))


if __name__ == "__main__":
    paddle.enable_static()
    export(Path(sys.argv[1], "pir.json"))
    with paddle.pir_utils.OldIrGuard():
        export(Path(sys.argv[1], "legacy.pdmodel"))
