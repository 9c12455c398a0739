"""Branches, loops and tensor arrays, as Paddle writes them in each format."""

from itertools import cycle, product

import numpy as np
import pytest
from exporting import feeds, op, paddle, save_legacy, save_pir

import apc
from apc.reference import Reference
from support import assert_same, in_child, slow

while_loop, arrays = paddle.static.nn.while_loop, paddle.tensor.array


def cond(test, then, otherwise):
    """Paddle 3 no longer writes the legacy form itself."""
    if paddle.base.framework.in_dynamic_or_pir_mode():
        return paddle.static.nn.cond(test, then, otherwise)
    flow, results = paddle.static.nn.control_flow, []
    for branch in (then, otherwise):
        condition = op.logical_not(X=test) if results else test
        result = test.block.create_var(dtype="float32")
        with flow.ConditionalBlock([condition], is_scalar_condition=True).block():
            made = branch()
            made.block.append_op(type="assign", inputs={"X": made}, outputs={"Out": result})
        results.insert(0, result)
    mask = op.cast(X=test, in_dtype=0, out_dtype=2)
    return op.select_input(X=results, Mask=mask, checked=False)


def integer(value):
    return paddle.full([1], value, "int64")


def size(x, axis):
    return paddle.shape(x)[axis].astype("int64").reshape([1])


def total(x):
    return paddle.mean(x).reshape([1])


def row(x, i):
    return paddle.slice(x, [0], [i], [i + 1]).squeeze(0)


def length(array):
    return integer(len(array)) if isinstance(array, list) else arrays.array_length(array)


def over_rows(x, step, *state):
    """The state after `step(i, *state)` for each row."""
    start, count = [integer(0), *state], size(x, 0)
    return while_loop(lambda i, *_: i < count, lambda i, *s: [i + 1, *step(i, *s)], start)[1:]


def branches_on_data(x, y):
    return [cond(total(x) > sign * 1e9, lambda: x * 2, lambda: y * y) for sign in (1, -1)]


def branches_with_other_sizes(x):
    """The first branch needs 7 columns, and one of the inputs has 5."""
    return cond(size(x, 2) > 6, lambda: x[:, :, 5:6].squeeze(2) + x[:, :, 6], lambda: x[0] + 1)


def nested_branches(x):
    def inner():
        return cond(total(x) > 0, lambda: x[:1], lambda: x[1:] * 3)

    return cond(size(x, 0) > 5, inner, lambda: paddle.concat([x, x]))


def accumulates(x, vector):
    def step(i, total, weight):
        return total * 0.5 + row(x, i) * (vector * vector), weight + 1

    return over_rows(x, step, row(x, integer(0)), paddle.zeros([1]))


def runs_until_data_says(positive):
    start = [integer(0), positive * 1]
    return while_loop(lambda _, v: v.max() > 0.3, lambda n, v: [n + 2, v * 0.6], start)


def swaps(x, y):
    return over_rows(x, lambda _, a, b, c: (b * 1, a + b, c), x * 1, y * 1, x * 2)


def grows(matrix):
    def step(i, rows, columns):
        line = row(matrix, i).unsqueeze(0)
        return paddle.concat([rows, line]), paddle.concat([columns, line[:, : i + 1]], 1)

    return over_rows(matrix, step, matrix[:1] * 1, matrix[:1] * 1)


def may_not_run(maybe_empty):
    return over_rows(maybe_empty, lambda i, s: [s + row(maybe_empty, i)], paddle.ones([3]))


def nested_loops(x):
    def outer(i, total):
        lines = row(x, i)
        return over_rows(
            lines, lambda j, t: [t * 0.9 + row(lines, j) * (i + j).astype("float32")], total
        )

    return over_rows(x, outer, x[0, 0] * 0)


def stacks_an_array(x):
    array = arrays.create_array("float32")

    def step(i):
        arrays.array_write(row(x, i) * 2, i, array)
        return []

    over_rows(x, step)
    joins = [(0, True), (1, True), (0, False), (-1, False)]
    joined = [paddle.tensor.manipulation.tensor_array_to_tensor(array, *j)[0] for j in joins]
    return [*joined, arrays.array_read(array, integer(1)), length(array)]


def collects_ragged_rows(matrix):
    array = arrays.array_write(matrix[0], integer(0))

    def step(i):
        line = row(matrix, i)
        arrays.array_write(paddle.masked_select(line, line > -3), length(array), array)
        return []

    over_rows(matrix, step)
    arrays.array_write(matrix[1, :2], integer(1), array)
    joined, sizes = paddle.tensor.manipulation.tensor_array_to_tensor(array, 0)
    return [joined, sizes.astype("float32"), arrays.array_read(array, size(matrix, 0))]


def keeps_an_array_without_a_loop(x, y):
    array = arrays.create_array("float32")
    for position, value in [(0, x), (1, y), (0, x * 2)]:
        arrays.array_write(value, integer(position), array)
    return [
        paddle.tensor.manipulation.tensor_array_to_tensor(array, 1)[0],
        arrays.array_read(array, integer(1)),
    ]


ROWS = [
    branches_on_data,
    branches_with_other_sizes,
    nested_branches,
    accumulates,
    runs_until_data_says,
    swaps,
    grows,
    may_not_run,
    nested_loops,
    stacks_an_array,
    collects_ragged_rows,
    keeps_an_array_without_a_loop,
]


def eager_answers(function, feed):
    answers = function(**{name: paddle.to_tensor(x) for name, x in feed.items()})
    return [np.asarray(y) for y in (answers if isinstance(answers, list | tuple) else [answers])]


def compare(graph, cases):
    """A case is a feed and its answers."""
    for model in (Reference(graph), apc.compile(graph)):
        for feed, answers in cases:
            assert_same(model.run(feed), answers)


QUICK = set(zip(ROWS, cycle([save_legacy, save_pir])))
"""Each row in one format."""


@pytest.mark.parametrize(
    ("row", "save"),
    [case if case in QUICK else slow(*case) for case in product(ROWS, [save_legacy, save_pir])],
)
def test_static_program(row, save, tmp_path):
    compare(save([row], tmp_path), [(feed, eager_answers(row, feed)) for feed in feeds([row])] * 2)


def returns_early(x):
    if x.sum() > 0:
        return x * 2
    if x.shape[0] > 3:
        return x[:2] - 1
    return x.exp()


def breaks_and_continues(x):
    total, i = paddle.zeros([4]), paddle.full([], -1, "int64")
    while i + 1 < paddle.shape(x)[0]:
        i = i + 1
        if x[i].sum() > 2:
            break
        if x[i].sum() < -1:
            continue
        total = total + x[i]
    return total


def fills_a_buffer(x):
    out = paddle.zeros_like(x)
    for i in range(paddle.shape(x)[0]):
        out = paddle.static.setitem(out, i, x[i] + out[i - 1])
        out = paddle.static.setitem(out, (i, 0), 7.0)
    return out


def appends_and_pops(x):
    kept = [x[0]]
    for i in range(paddle.shape(x)[0]):
        last = x[i] * 2
        if last.sum() > 0:
            kept.append(last)
    kept.append(x[0] + 1)
    first = kept.pop(0)
    return paddle.stack(kept), kept[-1], first, last


def decodes_greedily(x):
    tokens = paddle.zeros([1, 1], "int64")
    while paddle.shape(tokens)[1] < 9 and (tokens == 3).astype("int64").sum() < 2:
        scores = (
            paddle.gather(x, tokens[0] % x.shape[0]).sum(0)
            * paddle.shape(tokens)[1].astype("float32")
            % 1.7
        )
        tokens = paddle.concat([tokens, scores.argmax().reshape([1, 1])], 1)
    return tokens


class Recurrent(paddle.nn.Layer):
    def __init__(self):
        super().__init__()
        self.whole = paddle.nn.LSTM(4, 3, num_layers=2, dropout=0.2)
        self.by_steps = paddle.nn.RNN(paddle.nn.GRUCell(3, 5))

    def forward(self, x):
        return self.by_steps(self.whole(x.unsqueeze(0))[0])


FUNCTIONS = returns_early, breaks_and_continues, fills_a_buffer, appends_and_pops, decodes_greedily


def export_all(folder):
    """For each name, the graph that `jit.save` writes and the cases from eager mode."""
    paddle.seed(0)
    (layer := Recurrent()).eval()
    rng = np.random.default_rng(1)
    inputs = [{"x": rng.standard_normal((rows, 4), "float32")} for rows in (2, 9, 3, 6, 1, 30)]
    exported = {}
    for name, function in {"recurrent": layer, **{f.__name__: f for f in FUNCTIONS}}.items():
        cases = [(feed, eager_answers(function, feed)) for feed in inputs]
        spec = [paddle.static.InputSpec([None, 4], name="x")]
        paddle.jit.save(paddle.jit.to_static(function, spec, full_graph=True), str(folder / name))
        exported[name] = folder / f"{name}.json", cases
    return exported


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    return in_child(export_all, tmp_path_factory.mktemp("exported"))


def test_recurrent_layers_as_jit_saves_them(exported):
    compare(*exported["recurrent"])


@pytest.mark.parametrize("function", FUNCTIONS)
def test_python_function(exported, function):
    compare(*exported[function.__name__])
