"""A legacy program writes `if` as a block on a condition, another on its negation, and a
`select_input` for each result. As one op with two branches, its results keep their shapes."""

from apc.frontend.source import SourceOp, assignment, every_op

_BETWEEN = ("logical_not", "cast", "fill_constant", "assign_value")
"""What Paddle puts among those ops."""


def pair_branches(ops: list[SourceOp]) -> list[SourceOp]:
    done: list[SourceOp] = []
    position = 0
    while position < len(ops):
        op = ops[position]
        position += 1
        if op.type == "if" and _is_followed_by_else(op, ops[position : position + 2]):
            negation, otherwise = ops[position : position + 2]
            done.append(negation)
            op.blocks[1] = otherwise.blocks[0]
            position = _take_selects(op, ops, position + 2, done)
        done.append(op)
    return done


def _is_followed_by_else(first: SourceOp, ops: list[SourceOp]) -> bool:
    return (
        [op.type for op in ops] == ["logical_not", "if"]
        and ops[0].inputs.get("X") == first.inputs["Cond"]
        and ops[0].outputs.get("Out") == ops[1].inputs["Cond"]
        and first.inputs["Cond"][0] not in _assigned(first.blocks[0])
    )


def _assigned(ops: list[SourceOp]) -> set[str]:
    return {name for op in every_op(ops) for name in op.writes}


def _take_selects(
    branch: SourceOp, ops: list[SourceOp], position: int, before: list[SourceOp]
) -> int:
    """Moves the selects into the branches, and the ops among them in front. Returns the position
    of the first op that is left."""
    condition = set(branch.inputs["Cond"])
    masks: list[list[str]] = []  # the condition, cast to the integer that a select takes
    assigned = _assigned([branch])
    read = {name for op in every_op([branch]) for name in op.reads}

    def is_select(op: SourceOp) -> bool:
        is_on_condition = op.type == "select_input" and op.inputs.get("Mask") in masks
        return is_on_condition and len(op.inputs["X"]) == 2

    def is_independent(op: SourceOp) -> bool:
        return assigned.isdisjoint(op.reads) and (assigned | read).isdisjoint(op.writes)

    while position < len(ops):
        op = ops[position]
        if is_select(op):
            for block, name in zip(branch.blocks, reversed(op.inputs["X"]), strict=True):
                block.append(assignment(op.number, [name], op.outputs["Out"]))
            assigned.update(op.outputs["Out"])
            read.update(op.reads)
        elif op.type in _BETWEEN and is_independent(op):
            before.append(op)
            if op.type == "cast" and set(op.reads) == condition:
                masks.append(op.outputs["Out"])
        else:
            break
        position += 1
    return position
