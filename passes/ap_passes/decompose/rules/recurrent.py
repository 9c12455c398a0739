"""Recurrent layers, as loops over time."""

from collections.abc import Sequence
from typing import NamedTuple

from ap_dialects import ap, pd_op
from ap_dialects.errors import InvalidProgram
from ap_dialects.expr import Expr
from ap_dialects.expr.indexing import coordinates
from ap_dialects.tensors import INT64
from ap_passes.decompose.registry import decomposes
from ap_passes.decompose.rules.activations import relu, sigmoid
from ap_passes.decompose.rules.axes import ravel, unstack
from ap_passes.decompose.rules.elementary import tanh
from ap_passes.tracing.loops import repeat
from ap_passes.tracing.tensor import Tensor, concat, stack

_GATES = {"LSTM": 4, "GRU": 3, "RNN_TANH": 1, "RNN_RELU": 1}


class _Parameters(NamedTuple):
    """A layer's, each with the directions on its first axis."""

    input_weights: Tensor
    hidden_weights: Tensor
    input_bias: Tensor
    hidden_bias: Tensor


def _cell(
    mode: str, from_input: Tensor, from_hidden: Tensor, state: Sequence[Tensor]
) -> list[Tensor]:
    """The next state, from the projections of the input and of the hidden state onto the gates.
    A state is the hidden state, and in an LSTM also the memory."""
    hidden = state[0]
    size = hidden.shape[-1]

    def gate(gates: Tensor, number: int) -> Tensor:
        return gates.part(2, size * number, size)

    if mode == "GRU":
        reset, update = (sigmoid(gate(from_input, n) + gate(from_hidden, n)) for n in (0, 1))
        candidate = tanh(gate(from_input, 2) + reset * gate(from_hidden, 2))
        return [(hidden - candidate) * update + candidate]
    gates = from_input + from_hidden
    if mode == "LSTM":
        input_gate, forget_gate, candidate, output_gate = (gate(gates, n) for n in range(4))
        memory = sigmoid(forget_gate) * state[1] + sigmoid(input_gate) * tanh(candidate)
        return [sigmoid(output_gate) * tanh(memory), memory]
    return [relu(gates) if mode == "RNN_RELU" else tanh(gates)]


def _matmul(a: Tensor, b: Tensor) -> Tensor:
    """The primitive itself, for operands whose shapes fit already."""
    return a.tracer.emit(ap.MatmulOp(a.value, b.value))


def _layer(
    mode: str, x: Tensor, state: list[Tensor], parameters: _Parameters, lengths: Tensor | None
) -> tuple[list[Tensor], Tensor]:
    """The last state, and the output at each time. Both directions run in one loop, as a batch,
    and the second reads time backwards."""
    steps, batch, _ = x.shape
    directions, gates, size = parameters.hidden_weights.shape
    x.tracer.equal(gates, size * _GATES[mode])
    x = x.with_shape([steps, batch, parameters.input_weights.shape[2]])
    state = [part.with_shape([directions, batch, size]) for part in state]
    # The inputs do not depend on the state, so one matmul projects them for all times.
    input_weights = parameters.input_weights.merge_axes(0, 2).transpose(1, 0)
    projected = _matmul(x, input_weights) + ravel(parameters.input_bias)
    hidden_weights = parameters.hidden_weights.transpose(0, 2, 1)

    def advance(step: Expr, state: list[Tensor]) -> tuple[list[Tensor], Tensor]:
        direction, sequence, gate = coordinates(3)
        time = step + direction * (steps - 1 - 2 * step)
        source = [time, sequence, direction * gates + gate]
        from_input = projected.view(lambda _: source, [directions, batch, gates])
        from_hidden = _matmul(state[0], hidden_weights) + parameters.hidden_bias.unsqueeze(1)
        next_state = _cell(mode, from_input, from_hidden, state)
        output = next_state[0]
        if lengths is None:
            return next_state, output
        # Past its end, a sequence keeps its state and gives 0.
        times = x.tracer.iota(time, [directions, batch, 1])
        is_live = times < lengths.cast(INT64).with_shape([batch]).unsqueeze(1)
        next_state = [is_live.where(new, old) for new, old in zip(next_state, state, strict=True)]
        return next_state, is_live.where(output, 0)

    last_state, outputs = repeat(steps, state, advance)
    forward, *backward = unstack(outputs, 1)
    return last_state, concat([forward, *(y.flip(0) for y in backward)], 2)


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
    """x is [time, batch, features]. Each direction of each layer has a cell. `weight_list` has
    every cell's weights for the input and for the hidden state, and then the biases likewise."""
    directions = 2 if is_bidirec else 1
    cells = num_layers * directions
    state_parts = 2 if mode == "LSTM" else 1
    if mode not in _GATES or len(weight_list) != 4 * cells or len(pre_state) != state_parts:
        raise InvalidProgram(f"its weights or states do not fit {cells} cells of the kind {mode}")
    weights, biases = weight_list[: 2 * cells], weight_list[2 * cells :]
    by_cell = [weights[0::2], weights[1::2], biases[0::2], biases[1::2]]
    pre_state = [part.with_shape([cells, *part.shape[1:]]) for part in pre_state]

    last_states: list[list[Tensor]] = []
    for first in range(0, cells, directions):
        stacked = [stack(tensors[first : first + directions], 0) for tensors in by_cell]
        state = [part.part(0, first, directions) for part in pre_state]
        state, x = _layer(mode, x, state, _Parameters(*stacked), sequence_length)
        last_states.append(state)
    return [x, *(concat(parts, 0) for parts in zip(*last_states, strict=True))]
