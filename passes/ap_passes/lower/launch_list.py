"""A GPU's launches as data, which the runtime gives to the driver."""

from xdsl.dialects import arith, gpu
from xdsl.dialects.builtin import IntegerAttr
from xdsl.dialects.func import ReturnOp
from xdsl.ir import SSAValue

from ap_dialects import host, index
from ap_dialects.errors import Unsupported, blamed_on
from ap_dialects.support.locations import place
from ap_dialects.tensors import INT64
from ap_passes.lower.interface import Fields
from ap_passes.lower.program import ProgramLowering

_WITHOUT_EFFECT = (
    host.SymbolOp,
    host.RequireOp,
    host.InputOp,
    host.OutputOp,
    host.WeightOp,
    host.ArenaOp,
    host.ViewOp,
    host.SizeOp,
    host.StatusOp,
    host.FailureOp,
    index.ConstantOp,
    index.BinaryOp,
    arith.ConstantOp,
    ReturnOp,
)


def list_launches(program: ProgramLowering) -> None:
    for op in program.signature.main.body.ops:
        with blamed_on(place(op)):
            if isinstance(op, gpu.LaunchFuncOp):
                _add_launch(program, op)
            elif not isinstance(op, _WITHOUT_EFFECT):
                raise Unsupported("a GPU's host program cannot have this op")


def _add_launch(program: ProgramLowering, op: gpu.LaunchFuncOp) -> None:
    if op.clusterSizeX or op.asyncDependencies or op.asyncObject or op.asyncToken:
        raise Unsupported("clusters and asynchronous launches are not supported")
    shared = op.dynamicSharedMemorySize
    program.interface.add_launch(
        op,
        op.kernel,
        grid=[_word(program, size) for size in (op.gridSizeX, op.gridSizeY, op.gridSizeZ)],
        block=[_constant(size) for size in (op.blockSizeX, op.blockSizeY, op.blockSizeZ)],
        shared=0 if shared is None else _constant(shared),
        arguments=[_argument(program, argument) for argument in op.kernelOperands],
    )


def _constant(value: SSAValue) -> int:
    op = value.owner
    number = op.value if isinstance(op, index.ConstantOp | arith.ConstantOp) else None
    if not isinstance(number, IntegerAttr):
        raise Unsupported("a block's size and its shared memory must be constants")
    return number.value.data


def _word(program: ProgramLowering, size: SSAValue) -> int:
    if program.plan.decides(size):
        return program.plan.word_of(size)
    if isinstance(size.owner, host.FailureOp):
        return program.plan.word_of_sum(program.interface.failures[size.owner])
    return program.plan.word_of_sum(_constant(size))


def _argument(program: ProgramLowering, value: SSAValue) -> Fields:
    """A word of the plan, to which a buffer adds the address of some block of memory."""
    if value.type == index.INDEX:
        return {"word": _word(program, value)}
    offsets: list[SSAValue] = []
    while isinstance(value.owner, host.ViewOp):
        offsets.append(value.owner.offset)
        value = value.owner.source
    if not all(map(program.plan.decides, offsets)):
        raise Unsupported("a view's offset must be a size that the inputs decide")
    block, number, start = _block(program, value.owner)
    return {"memory": block, "number": number, "word": program.plan.word_of_sum(start, offsets)}


def _block(program: ProgramLowering, op: object) -> tuple[str, int, int]:
    """Its kind, its number among those, and the offset of the op's buffer in bytes."""
    match op:
        case host.InputOp():
            return "input", op.position, 0
        case host.OutputOp():
            return "output", op.position, 0
        case host.WeightOp():
            return "weight", program.interface.weights[op], 0
        case host.ArenaOp():
            return "arena", 0, 0
        case host.StatusOp():
            return "status", 0, 0
        case host.FailureOp():
            return "status", 0, program.interface.first_shown_word(op) * INT64.itemsize
        case _:
            raise Unsupported("an argument must be an index or a buffer of the host dialect")
