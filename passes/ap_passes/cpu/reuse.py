"""Which values one pass over a row should leave for the later ones."""

from collections.abc import Callable, Sequence

from xdsl.ir import SSAValue

from ap_dialects import ap
from ap_dialects.expr.indexing import axis_name
from ap_passes.kernel.body import Body


def worth_keeping(
    body: Body, passes: Sequence[Sequence[SSAValue]], axes: Sequence[int]
) -> list[list[SSAValue]]:
    """For each pass, the values that a later one needs and that are costly to compute again: they
    take a function such as exp, or two loads along the row."""
    names = {axis_name(axis) for axis in axes}
    kept: dict[SSAValue, int] = {}
    first_pass: dict[SSAValue, int] = {}

    def varies_along_row(op: ap.Primitive) -> bool:
        inputs = [
            op.result,
            *(value for inner in body.cone([op.result]) for value in inner.operands),
        ]
        if any(isinstance(value.owner, ap.MatmulOp) for value in inputs):
            return True
        return any(names & access.symbols for access in body.accesses([op.result]))

    def try_keeping(value: SSAValue) -> bool:
        """Whether the value is kept. That is decided when a later pass first needs it."""
        if value in first_pass and value not in kept:
            ops = [
                op for op in _always_computed([value], kept.__contains__) if varies_along_row(op)
            ]
            loads = sum(isinstance(op, ap.LoadOp | ap.MatmulOp) for op in ops)
            if loads > 1 or any(isinstance(op, ap.ElementwiseOp) and op.IS_COSTLY for op in ops):
                kept[value] = first_pass[value]
        return value in kept

    for number, roots in enumerate(passes):
        for op in _always_computed(roots, try_keeping):
            if isinstance(op, ap.ElementwiseOp):
                first_pass.setdefault(op.result, number)
    return [[value for value, at in kept.items() if at == number] for number in range(len(passes))]


def _always_computed(
    roots: Sequence[SSAValue], is_known: Callable[[SSAValue], bool]
) -> list[ap.Primitive]:
    """The ops behind the roots, but for the sides of a choice."""
    ops: dict[ap.Primitive, None] = {}
    pending = list(roots)
    while pending:
        value = pending.pop()
        op = value.owner
        if isinstance(op, ap.Primitive) and op not in ops and not is_known(value):
            ops[op] = None
            if isinstance(op, ap.ElementwiseOp | ap.StoreOp):
                pending += op.operands
    return list(ops)
