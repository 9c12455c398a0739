"""A legacy program writes `if` as a block on a condition, another on its negation, and a
`select_input` for each result. As one op with two branches, its results keep their shapes."""

from apc.frontend.source import SourceOp, assignment, every_op

_BETWEEN = ("logical_not", "cast", "fill_constant", "assign_value")
"""What Paddle puts among those ops."""


def pair_branches(ops: list[SourceOp]) -> list[SourceOp]:
    done: list[SourceOp] = []
    position = 0
    while position < len(ops):
        first, position = ops[position], position + 1
        if first.type == "if" and _is_followed_by_else(first, ops[position : position + 2]):
            negation, second = ops[position : position + 2]
            done.append(negation)
            first.blocks[1] = second.blocks[0]
            position = _take_selects(first, ops, position + 2, done)
        done.append(first)
    return done


def _is_followed_by_else(first: SourceOp, ops: list[SourceOp]) -> bool:
    return (
        [op.type for op in ops] == ["logical_not", "if"]
        and ops[0].inputs.get("X") == first.inputs["Cond"]
        and ops[0].outputs.get("Out") == ops[1].inputs["Cond"]
        and first.inputs["Cond"][0] not in _assigned(first.blocks[0])
    )


def _assigned(ops: list[SourceOp]) -> set[str]:
    return {name for op in every_op(ops) for names in op.outputs.values() for name in names}


def _take_selects(
    branch: SourceOp, ops: list[SourceOp], position: int, before: list[SourceOp]
) -> int:
    """Moves the selects into the branches, and the ops among them in front. Returns the position
    of the first op that is left."""
    masks: list[list[str]] = []
    inside = [op for block in branch.blocks for op in every_op(block)]
    touched = _assigned(inside) | {
        n for op in inside for names in op.inputs.values() for n in names
    }
    assigned = _assigned(inside)
    while position < len(ops):
        op = ops[position]
        reads = {name for names in op.inputs.values() for name in names}
        if (
            op.type == "select_input"
            and op.inputs.get("Mask") in masks
            and len(op.inputs["X"]) == 2
        ):
            for block, name in zip(branch.blocks, reversed(op.inputs["X"]), strict=True):
                block.append(assignment(op.number, [name], op.outputs["Out"]))
            assigned.update(op.outputs["Out"])
            touched.update(op.outputs["Out"], reads)
        elif (
            op.type in _BETWEEN
            and not reads & assigned
            and not _assigned([op]) & (touched | {*branch.inputs["Cond"]})
        ):
            before.append(op)
            masks += [op.outputs["Out"]] * (op.type == "cast" and reads == {*branch.inputs["Cond"]})
        else:
            break
        position += 1
    return position
