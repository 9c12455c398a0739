"""Decoding the best sequences: Viterbi's algorithm, and the backtracking of a beam search."""

from ap_dialects import pd_op
from ap_dialects.expr import Expr, Int
from ap_dialects.expr.indexing import coordinates
from ap_dialects.tensors import INT64
from ap_passes.decompose.registry import decomposes
from ap_passes.decompose.rules.gathering import take_along_axis
from ap_passes.decompose.rules.reductions import first_extreme
from ap_passes.tracing.loops import repeat
from ap_passes.tracing.tensor import Tensor, concat


def _max_and_argmax(x: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    position = first_extreme("max", x, x.coordinate(axis), [axis])
    return x.reduce("max", [axis]).squeeze([axis]), position.squeeze([axis])


@decomposes(pd_op.ViterbiDecodeOp)
def viterbi_decode(
    potentials: Tensor, transitions: Tensor, lengths: Tensor, *, include_bos_eos_tag: bool
) -> list[Tensor]:
    """The paths are as long as the longest sequence, and padded with 0. With the two extra tags,
    the last row of the transitions starts a sequence, and the one before it ends it."""
    tracer = potentials.tracer
    batch, steps, tags = potentials.shape
    lengths = lengths.cast(INT64).with_shape([batch])
    transitions = transitions.with_shape([tags, tags])
    [longest] = tracer.find(lengths.reduce("max", [0]))
    tracer.at_least(longest, 1)
    tracer.at_least(steps, longest)

    def with_end_transition(scores: Tensor, time: Int) -> Tensor:
        if not include_bos_eos_tag:
            return scores
        ends_now = lengths.equals(time + 1).unsqueeze(1)
        return scores + ends_now.where(transitions.at(0, tags - 2), 0)

    def forward(step: Expr, state: list[Tensor]) -> tuple[list[Tensor], Tensor]:
        [scores] = state
        time = step + 1
        best, previous_tags = _max_and_argmax(scores.unsqueeze(2) + transitions, 1)
        is_live = (lengths > time).unsqueeze(1)
        scores = is_live.where(best + potentials.at(1, time), scores)
        return [with_end_transition(scores, time)], previous_tags

    scores = potentials.at(1, 0)
    if include_bos_eos_tag:
        scores += transitions.at(0, tags - 1)
    [scores], backpointers = repeat(longest - 1, [with_end_transition(scores, 0)], forward)
    best_score, last_tag = _max_and_argmax(scores, 1)

    def backward(step: Expr, state: list[Tensor]) -> tuple[list[Tensor], Tensor]:
        [tag] = state
        time = longest - 2 - step
        previous_tag = backpointers.at(0, time).take_along(tag.unsqueeze(1), 1).squeeze([1])
        tag = (lengths > time + 1).where(previous_tag, tag)
        return [tag], tag

    _, earlier_tags = repeat(longest - 1, [last_tag], backward)
    path = concat([earlier_tags.flip(0), last_tag.unsqueeze(0)], 0).transpose(1, 0)
    return [best_score, (path.coordinate(1) < lengths.unsqueeze(1)).where(path, 0)]


@decomposes(pd_op.GatherTreeOp)
def gather_tree(ids: Tensor, parents: Tensor) -> Tensor:
    """Follows each beam of [time, batch, beam] back from the last step."""
    steps = ids.shape[0]
    parents = parents.with_shape(ids.shape)

    def backward(step: Expr, state: list[Tensor]) -> tuple[list[Tensor], Tensor]:
        [beams] = state
        time = steps - 1 - step
        chosen = take_along_axis(ids.at(0, time), beams, axis=1)
        parent_beams = take_along_axis(parents.at(0, time), beams, axis=1)
        return [parent_beams.cast(INT64)], chosen

    _, beam = coordinates(2)
    _, reversed_paths = repeat(steps, [ids.tracer.iota(beam, ids.shape[1:])], backward)
    return reversed_paths.flip(0)
