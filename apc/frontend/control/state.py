"""Finds a program's state. What a run writes to a weight lasts into the next run of Paddle's
predictor, so a weight that is both read and overwritten becomes an argument and a result."""

from collections.abc import Collection, Mapping

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue

from ap_dialects import ap, pd_op
from ap_dialects.errors import Unsupported
from ap_dialects.pd_op.base import PaddleOp
from ap_dialects.program import main_of, return_of, state_results
from ap_dialects.tensors import shape_of
from ap_dialects.weights import FileAttr
from apc.frontend.context import MappingContext
from apc.frontend.control.joins import are_scalars_of_one_type, describe, have_same_type_and_rank
from apc.frontend.mappers import map_ops
from apc.frontend.schema import Declaration
from apc.frontend.source import SourceProgram


def map_with_state(program: SourceProgram, weights: Mapping[str, FileAttr]) -> ModuleOp:
    """Maps it until a fixed point: a weight is taken for a constant until a run changes it, and
    each of its sizes too. So a program without state is mapped once."""

    def mapped(state: Mapping[str, Declaration]) -> tuple[MappingContext, dict[str, Declaration]]:
        context = MappingContext(program, weights, state)
        map_ops(context, program.ops)
        return context, _overwritten(context)

    state: dict[str, Declaration] = {}
    context, changed = mapped(state)
    while not changed.items() <= state.items():
        state = state | changed
        context, changed = mapped(state)
    module = context.finish()
    live = _live(module, state) if state else ()
    if len(live) == len(state):
        return module
    context, _ = mapped({name: state[name] for name in state if name in live})
    return context.finish()


def _overwritten(context: MappingContext) -> dict[str, Declaration]:
    """The weights that a run has read and then changed. A size that it changed is unknown."""
    changed: dict[str, Declaration] = {}
    for name, before in context.given.items():
        context.begin("the next run")
        after = context.lookup(name)
        if after is before:
            continue
        if are_scalars_of_one_type(before, after):
            ones = context.integers([1] * context.rank(before))
            after = context.emit(pd_op.ReshapeOp, after, ones)
            context.bind(name, after, inplace=True)
        if not have_same_type_and_rank(before, after):
            raise Unsupported(
                f"a run changes the weight '{name}' from {describe(before)} to {describe(after)}, "
                "but state must keep its type and rank"
            )
        pairs = zip(shape_of(before), shape_of(after), strict=True)
        shape = tuple(int(old) if old == new and not old.symbols else -1 for old, new in pairs)
        changed[name] = Declaration(context.dtype(before), shape)
    return changed


def _live(module: ModuleOp, state: Mapping[str, Declaration]) -> Collection[str]:
    """The state that can affect an output or a check. A step counter that nothing reads cannot."""
    main = main_of(module)
    results = dict(zip(state, state_results(main), strict=True))
    names = dict[SSAValue, str](zip(main.args[-len(state) :], state, strict=True))
    pending: list[SSAValue] = [*return_of(main).operands[: -len(state)]]
    # A size reaches its users as a symbol, and not as an operand.
    pending += [argument for argument, name in names.items() if -1 in state[name].shape]
    pending += [value for op in main.body.ops if _binds_sizes(op) for value in op.operands]
    seen: set[SSAValue] = set()
    while pending:
        value = pending.pop()
        if value in seen:
            continue
        seen.add(value)
        if not isinstance(value.owner, Block):
            pending += value.owner.operands
        elif value in names:
            pending.append(results[names[value]])
    return {name for argument, name in names.items() if argument in seen}


def _binds_sizes(op: Operation) -> bool:
    """Whether it gives data-dependent sizes their values, or checks them."""
    return isinstance(op, ap.FindOp | ap.ControlOp) or (isinstance(op, PaddleOp) and bool(op.found))
