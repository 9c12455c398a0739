"""Gives the kernels of a canonical fusion the sizes and the buffers of one instance."""

import math
from collections.abc import Sequence
from functools import cache

from xdsl.ir import Attribute, Operation, SSAValue

from ap_dialects import ap, host
from ap_dialects.expr import Expr, expr, symbol
from ap_dialects.host.attributes import texts_attr
from ap_dialects.index import INDEX
from ap_dialects.support.locations import origin, origins
from ap_dialects.tensors import INT64, shape_of
from ap_passes.host.buffers import Buffers
from ap_passes.host.builder import HostBuilder, message_attr
from ap_passes.host.signature import declare_weight
from ap_passes.kernel.buffers import Argument, Buffer, BufferKind, FailureCode
from ap_passes.kernel.builder import memory_type
from ap_passes.kernel.canonical import Instance
from ap_passes.kernel.requests import KernelSet, Packing
from ap_passes.memory.plan import value_bytes


class Binding:
    """Making one reserves the fusion's memory. The rest is emitted as launches ask for it."""

    def __init__(
        self,
        k: HostBuilder,
        buffers: Buffers,
        fusion: ap.FusionOp,
        instance: Instance,
        kernels: KernelSet,
    ) -> None:
        self._k = k
        self._buffers = buffers
        self._fusion = fusion
        self._symbols = instance.symbols
        self._kernels = kernels
        self._meaning = cache(self._find_meaning)
        self._failure = cache(self._declare_failure)
        self.argument = cache(self._emit_argument)
        self._scratch = self._reserve()

    def size(self, value: Expr) -> SSAValue:
        return self._k.size(value, self._meaning)

    def attributes(self, is_last: bool) -> dict[str, Attribute]:
        """For a launch. The last one carries the work of them all."""
        work = [
            amount if is_last and self._k.is_given(amount) else 0 for amount in _work(self._fusion)
        ]
        return {
            host.ORIGINS: texts_attr(origins(self._fusion.location)),
            host.WORK: host.SizesAttr.of(*work),
        }

    def _reserve(self) -> list[SSAValue]:
        fusion = self._fusion
        user = origin(fusion)
        inner = [value for op in fusion.anchors for value in (*op.operands, *op.results)]
        self._buffers.limit([*fusion.results, *inner], user)
        for result in fusion.results:
            if (number := self._buffers.growable(result)) is not None:
                self._buffers.reserve(number, value_bytes(result), user)
        symbols = {name: symbol(own) for name, own in self._symbols.items()}
        sizes = [size.substitute(symbols) for size in self._kernels.scratch_bytes]
        return self._buffers.scratch(sizes, user)

    def _find_meaning(self, name: str) -> Expr | SSAValue:
        if name in self._kernels.derived:
            return self.size(self._kernels.derived[name])
        return self._k.meaning(self._symbols.get(name, name))

    def _emit_argument(self, argument: Argument) -> SSAValue:
        match argument:
            case Expr():
                return self.size(argument)
            case FailureCode(number):
                return self._failure(number).code
            case Buffer():
                return self._buffer(argument)

    def _buffer(self, buffer: Buffer) -> SSAValue:
        k = self._k
        match buffer.kind:
            case BufferKind.OPERAND:
                return self._buffers.of(self._fusion.operands[buffer.number])
            case BufferKind.RESULT:
                return self._buffers.of(self._fusion.results[buffer.number])
            case BufferKind.CONSTANT:
                return self._constant(buffer.number)
            case BufferKind.SCRATCH:
                return k.view(self._scratch[buffer.number], k.index(0), buffer.dtype)
            case BufferKind.STATUS:
                return k.pure(host.StatusOp, (), memory_type(INT64))
            case BufferKind.SHOWN:
                return self._failure(buffer.number).shown

    def _constant(self, number: int) -> SSAValue:
        source = self._kernels.constants[number]
        if not isinstance(source, Packing):
            return declare_weight(self._k, source)
        constant = self._fusion.operands[source.operand].owner
        assert isinstance(constant, ap.ConstantOp)
        return self._buffers.packed(constant, source)

    def _declare_failure(self, number: int) -> host.FailureOp:
        failure = self._kernels.failures[number]
        ops: Sequence[Operation] = list(self._fusion.body.ops)
        text = message_attr(f"{origin(ops[failure.position])} {failure.complaint}", failure.detail)
        code, _ = self._k.declare(host.FailureOp, (), [INDEX, memory_type(INT64)], text=text)
        assert isinstance(code.owner, host.FailureOp)
        return code.owner


def _work(fusion: ap.FusionOp) -> tuple[Expr, Expr]:
    """The arithmetic of direct matmuls and convolutions, and the size of what is in memory."""
    flops = expr(0)
    for op in fusion.anchors:
        if isinstance(op, ap.MatmulOp):
            flops += math.prod((*op.shape, shape_of(op.lhs)[-1]), start=2)
        elif isinstance(op, ap.ConvOp):
            flops += math.prod((*op.shape, *shape_of(op.filter)[:-1]), start=2)
    return flops, sum(map(value_bytes, (*fusion.operands, *fusion.results)), start=expr(0))
