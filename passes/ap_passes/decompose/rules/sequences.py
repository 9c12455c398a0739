"""Recurrent layers and Viterbi decoding, as loops over time."""

from collections.abc import Sequence

from ap_dialects import ap, pd_op
from ap_dialects.errors import InvalidProgram
from ap_dialects.expr import Expr
from ap_dialects.expr.indexing import coordinates
from ap_dialects.tensors import INT64
from ap_passes.decompose.registry import decomposes
from ap_passes.decompose.rules.activations import relu, sigmoid
from ap_passes.decompose.rules.reductions import first_extreme
from ap_passes.tracing.loops import repeat
from ap_passes.tracing.tensor import Tensor, concat, stack

_GATES = {"LSTM": 4, "GRU": 3, "RNN_TANH": 1, "RNN_RELU": 1}


def _product(a: Tensor, b: Tensor) -> Tensor:
    return a.tracer.emit(ap.MatmulOp(a.value, b.value))


def _cell(mode: str, fed: Tensor, recurred: Tensor, state: Sequence[Tensor]) -> list[Tensor]:
    """The next state, from the products of the input and of the last state."""
    size = state[0].shape[-1]

    def gate(x: Tensor, number: int) -> Tensor:
        return x.part(2, size * number, size)

    both = fed + recurred
    if mode == "LSTM":
        enter, keep, show = (sigmoid(gate(both, number)) for number in (0, 1, 3))
        memory = keep * state[1] + enter * gate(both, 2).apply(ap.TanhOp)
        return [show * memory.apply(ap.TanhOp), memory]
    if mode == "GRU":
        reset, keep = (sigmoid(gate(fed, n) + gate(recurred, n)) for n in (0, 1))
        candidate = (gate(fed, 2) + reset * gate(recurred, 2)).apply(ap.TanhOp)
        return [(state[0] - candidate) * keep + candidate]
    return [relu(both) if mode == "RNN_RELU" else both.apply(ap.TanhOp)]


def _layer(
    mode: str, x: Tensor, state: list[Tensor], parameters: Sequence[Tensor], lengths: Tensor | None
) -> tuple[list[Tensor], Tensor]:
    """Both directions run in one loop, as a batch: the second reads time backwards. Each of the
    parameters has the directions on its first axis."""
    feeding, recurring, fed_bias, recurred_bias = parameters
    (steps, batch, _), (directions, gates, size) = x.shape, recurring.shape
    x.tracer.equal(gates, size * _GATES[mode])
    x = x.with_shape([steps, batch, feeding.shape[2]])
    state = [part.with_shape([directions, batch, size]) for part in state]
    fed = _product(x, feeding.merge_axes(0, 2).transpose(1, 0)) + fed_bias.merge_axes(0, 2)
    weights = recurring.transpose(0, 2, 1)

    def time(step: Expr, direction: Expr) -> Expr:
        return step + direction * (steps - 1 - 2 * step)

    def advance(step: Expr, state: list[Tensor]) -> tuple[list[Tensor], Tensor]:
        shape = [directions, batch, gates]
        now = fed.view(lambda i: [time(step, i[0]), i[1], i[0] * gates + i[2]], shape)
        recurred = _product(state[0], weights) + recurred_bias.unsqueeze(1)
        following = _cell(mode, now, recurred, state)
        if lengths is None:
            return following, following[0]
        clock = x.tracer.iota(time(step, coordinates(3)[0]), [directions, batch, 1])
        is_live = clock < lengths.cast(INT64).with_shape([batch]).unsqueeze(1)
        kept = list(map(is_live.where, following, state))
        return kept, is_live.where(following[0], 0)

    last, outputs = repeat(steps, state, advance)
    backwards = [outputs.at(1, 1).flip(0)] if directions == 2 else []
    return last, concat([outputs.at(1, 0), *backwards], 2)


@decomposes(pd_op.RnnOp)
def rnn(
    x: Tensor,
    pre_state: Sequence[Tensor],
    weight_list: Sequence[Tensor],
    sequence_length: Tensor | None,
    *,
    is_bidirec: bool,
    num_layers: int,
    mode: str,
) -> list[Tensor]:
    """x is [time, batch, features]. The weights come in pairs, for the input and for the state,
    layer by layer and direction by direction, and then the biases likewise."""
    directions, finals = 1 + is_bidirec, list[list[Tensor]]()
    cells = num_layers * directions
    if (
        mode not in _GATES
        or len(weight_list) != 4 * cells
        or len(pre_state) != 1 + (mode == "LSTM")
    ):
        raise InvalidProgram(f"its weights or states do not fit {cells} cells of the kind {mode}")
    for first in range(0, cells, directions):
        starts = [2 * first + kind for kind in (0, 1, 2 * cells, 2 * cells + 1)]
        parameters = [stack(weight_list[start : start + 2 * directions : 2], 0) for start in starts]
        state = [s.with_shape([cells, *s.shape[1:]]).part(0, first, directions) for s in pre_state]
        state, x = _layer(mode, x, state, parameters, sequence_length)
        finals.append(state)
    return [x, *(concat(states, 0) for states in zip(*finals, strict=True))]


def _best(x: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    place = first_extreme("max", x, x.coordinate(axis), [axis])
    return x.reduce("max", [axis]).squeeze([axis]), place.squeeze([axis])


@decomposes(pd_op.ViterbiDecodeOp)
def viterbi_decode(
    potentials: Tensor, transitions: Tensor, lengths: Tensor, *, include_bos_eos_tag: bool
) -> list[Tensor]:
    """The paths are as long as the longest sequence, and padded with 0. With the two extra tags,
    the last row of the transitions opens a sequence, and the one before it closes it."""
    tracer, (batch, steps, tags) = potentials.tracer, potentials.shape
    lengths = lengths.cast(INT64).with_shape([batch])
    transitions = transitions.with_shape([tags, tags])
    [longest] = tracer.find(lengths.reduce("max", [0]))
    tracer.at_least(longest, 1)
    tracer.at_least(steps, longest)

    def closed(scores: Tensor, time: Expr | int) -> Tensor:
        if not include_bos_eos_tag:
            return scores
        return scores + lengths.equals(time + 1).unsqueeze(1).where(transitions.at(0, tags - 2), 0)

    def forward(step: Expr, state: list[Tensor]) -> tuple[list[Tensor], Tensor]:
        best, origins = _best(state[0].unsqueeze(2) + transitions, 1)
        scores = (
            (lengths > step + 1).unsqueeze(1).where(best + potentials.at(1, step + 1), state[0])
        )
        return [closed(scores, step + 1)], origins

    def backward(step: Expr, state: list[Tensor]) -> tuple[list[Tensor], Tensor]:
        time = longest - 2 - step
        before = origins.at(0, time).take_along(state[0].unsqueeze(1), 1).squeeze([1])
        tag = (lengths > time + 1).where(before, state[0])
        return [tag], tag

    first = potentials.at(1, 0)
    first = first + transitions.at(0, tags - 1) if include_bos_eos_tag else first
    [scores], origins = repeat(longest - 1, [closed(first, 0)], forward)
    score, last = _best(scores, 1)
    _, earlier = repeat(longest - 1, [last], backward)
    path = concat([earlier.flip(0), last.unsqueeze(0)], 0).transpose(1, 0)
    return [score, (path.coordinate(1) < lengths.unsqueeze(1)).where(path, 0)]
