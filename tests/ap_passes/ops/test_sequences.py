"""Recurrent layers and Viterbi decoding."""

from exporting import op
from inputs import weight
from tables import comparisons

GATES = {"LSTM": 4, "GRU": 3, "RNN_TANH": 1, "RNN_RELU": 1}


def lengths(ids, scale, dtype):
    """One for each row of `ids`: 1, 1 + scale or 1 + 2 * scale."""
    first = op.slice(
        Input=op.cast(X=ids, in_dtype=3, out_dtype=5),
        axes=[1],
        starts=[0],
        ends=[1],
        decrease_axis=[1],
    )
    return op.cast(X=op.scale(X=first, scale=scale, bias=1.0), in_dtype=5, out_dtype=dtype)


def recurrent(x, mode, layers=1, directions=1, size=5, **more):
    x, cells, gates = op.transpose2(X=x, axis=[2, 0, 1]), layers * directions, GATES[mode] * size
    widths = [(4 if cell < directions else size * directions, size) for cell in range(cells)]
    weights = [weight(gates + n, w)[n:] / 3 for n, pair in enumerate(widths) for w in pair]
    biases = [weight(gates + n)[n:] for n in range(2 * cells)]
    like = {"Input": x, "shape": [cells, -1, size], "input_dim_idx": 1, "output_dim_idx": 1}
    state = [op.fill_constant_batch_size_like(**like, value=v, dtype=5) for v in (0.3, -0.2)]
    state = state[: 1 + (mode == "LSTM")]
    more |= {"mode": mode, "num_layers": layers, "is_bidirec": directions == 2, "is_test": True}
    more |= {"input_size": 4, "hidden_size": size, "count": len(state), "outputs": "Out State"}
    return op.rnn(Input=x, PreState=state, WeightList=weights + biases, **more)


def decoded(x, ids, **attributes):
    given = {"Transition": weight(4, 4), "Length": lengths(ids, 2.0, 3), "outputs": "Scores Path"}
    return op.viterbi_decode(Input=op.transpose2(X=x, axis=[0, 2, 1]), **given, **attributes)


BOTH = [
    lambda x: recurrent(x, "LSTM", layers=2, directions=2),
    lambda x, ids: recurrent(x, "LSTM", size=16, SequenceLength=lengths(ids, 2.0, 2)),
    lambda x, ids: recurrent(x, "GRU", 2, 2, SequenceLength=lengths(ids, 1.0, 2)),
    lambda x: [recurrent(op.scale(X=x, scale=1e9), mode)[0] for mode in ("LSTM", "GRU")],
    lambda x: recurrent(x, "RNN_TANH", directions=2),
    lambda x: recurrent(x, "RNN_RELU", layers=2),
    lambda x, ids: decoded(x, ids, include_bos_eos_tag=True),
    lambda x, ids: decoded(x, ids, include_bos_eos_tag=False),
]

test_interpreted, test_compiled = comparisons(BOTH)
