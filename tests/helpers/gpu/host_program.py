"""Interprets a GPU's host program, on simulated memory."""

import operator

import numpy as np
from xdsl.dialects import arith, gpu

import apc
from ap_dialects import host, index
from ap_dialects.expr import Role
from ap_dialects.host.attributes import THREADS, texts_of
from ap_dialects.host.steps import MAX_SHOWN
from ap_dialects.program import main_of
from ap_passes.lower.interface import kernel_name
from ap_passes.lower.signature import Signature, axis_symbol
from apc.runtime.interface import with_values
from gpu.device_memory import UNWRITTEN, Fault, Memory, Pointer

SIZE_FUNCTIONS = {
    "floordiv": lambda a, b: a // max(b, 1),
    "mod": lambda a, b: a % max(b, 1),
    "min": min,
    "max": max,
    "broadcast": lambda a, b: b if a == 1 else a,
    "varies": lambda a: int(a != 1),
}
"""What `host.size` means, on Python's integers."""
_RELATIONS = {
    "equals": operator.eq,
    "at_least": operator.ge,
    "broadcasts_with": lambda a, b: a == b or 1 in (a, b),
}


def _whole(name, array, least_access=None, is_writable=True):
    data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    return Pointer(Memory(name, data, least_access, is_writable), 0, 0, len(data))


class HostProgram:
    """One run. `least_access` is the size of the kernels' smallest element."""

    def __init__(self, module, feed, least_access):
        self._signature = Signature(main_of(module))
        if isinstance(feed, dict):
            feed = [feed[op.tensor_name] for op in self._signature.inputs]
        self._feed = feed
        self._least_access = least_access
        self._symbols = {str(THREADS): 1}
        self._status = np.zeros(1, np.int64)
        self._failures = []
        self._outputs = {}
        self._bind_symbols()

    def launches(self):
        """Each is the kernel's name, its grid, its block, its shared bytes and its arguments."""
        values = {}
        for op in self._signature.main.body.ops:
            operands = [values[operand] for operand in op.operands]
            if isinstance(op, gpu.LaunchFuncOp):
                grid = [values[size] for size in (op.gridSizeX, op.gridSizeY, op.gridSizeZ)]
                block = [values[size] for size in (op.blockSizeX, op.blockSizeY, op.blockSizeZ)]
                shared = values.get(op.dynamicSharedMemorySize, 0)
                arguments = [values[operand] for operand in op.kernelOperands]
                yield kernel_name(op.kernel), grid, block, shared, arguments
            elif op.results:
                values.update(zip(op.results, self._results(op, operands), strict=True))

    def results(self):
        if self._status[0]:
            text, shown = self._failures[self._status[0] - 1]
            raise apc.InputError(with_values(text, shown.tolist()))
        for _, memory in self._outputs.values():
            if (memory.writers == UNWRITTEN).any():
                raise Fault(f"part of {memory.name} was not written")
        return [self._outputs[op][0] for op in self._signature.outputs]

    def _size(self, size, operands=()):
        named = {Role.OPERAND.name_of(number): value for number, value in enumerate(operands)}
        return size.evaluate(self._symbols | named, SIZE_FUNCTIONS)

    def _bind_symbols(self):
        signature = self._signature
        misfit = apc.InputError("the inputs' shapes do not fit the model")
        if [x.ndim for x in self._feed] != [len(op.shape) for op in signature.inputs]:
            raise misfit
        given = {axis: self._feed[axis.input].shape[axis.axis] for axis in signature.axes}
        self._symbols |= {str(axis_symbol(axis)): size for axis, size in given.items()}
        self._symbols |= {name: given[axis] for name, axis in signature.sources.items()}
        for name, size in signature.definitions.items():
            self._symbols[name] = self._size(size)
        for check in signature.checks:
            if not _RELATIONS[check.relation](self._size(check.left), self._size(check.right)):
                raise misfit

    def _results(self, op, operands):
        match op:
            case index.ConstantOp() | arith.ConstantOp():
                return [op.value.value.data]
            case host.SizeOp():
                return [self._size(op.sizes.data[0], operands)]
            case host.InputOp():
                return [_whole(f"input{op.position}", self._feed[op.position], is_writable=False)]
            case host.OutputOp():
                array = np.empty([self._size(size) for size in op.shape], op.dtype)
                pointer = _whole(f"output{op.position}", array, array.itemsize)
                squeezed = [axis for axis in op.squeezed.get_values() if array.shape[axis] == 1]
                self._outputs[op] = array.squeeze(tuple(squeezed)), pointer.memory
                return [pointer]
            case host.WeightOp():
                return [_whole("a weight", op.value.data.array, is_writable=False)]
            case host.ArenaOp():
                arena = np.empty(self._size(op.sizes.data[0]), np.uint8)
                return [_whole("arena", arena, self._least_access)]
            case host.ViewOp():
                source, offset = operands
                return [source.moved(offset)]
            case host.StatusOp():
                return [_whole("status", self._status)]
            case host.FailureOp():
                # Threads that fail may race for these words, so only the bounds are checked.
                shown = np.zeros(MAX_SHOWN, np.int64)
                self._failures.append((texts_of(op.text), shown))
                return [len(self._failures), _whole("a failure's values", shown)]
            case _:
                raise NotImplementedError(f"{op.name} is not simulated")
