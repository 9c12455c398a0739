"""Runs `gpu` dialect kernels on the CPU, as a test aid.

Many blocks run in lock step. A value is an array [block, thread, lane], whose first two sizes are
1 where it does not differ, and a branch narrows a mask of the threads that are active.
"""

import math
from collections import deque
from functools import cache

import numpy as np
from xdsl.dialects import gpu, memref
from xdsl.dialects.builtin import DenseIntOrFPElementsAttr, MemRefType

from ap_dialects.nvvm import BLOCK_SIZE
from ap_dialects.tensors import named_dtype
from gpu.device_memory import THREAD_BITS, Fault, Memory, Pointer, bank_conflicts
from gpu.host_program import HostProgram

WARP = 32
THREADS_AT_ONCE = 1 << 14
MOST_SHARED_BYTES = 99 * 1024
"""What a block can have on every device from sm_80 on."""


@cache
def _dtype(type):
    name = str(getattr(type, "element_type", type))
    if name == "bf16":
        return named_dtype("bfloat16")
    return np.dtype({"index": "i8", "i1": "?"}.get(name) or f"{name[0]}{int(name[1:]) // 8}")


def _unsigned(x):
    return x if x.dtype == bool else x.view(f"u{x.itemsize}")


def _halves(x):
    high = (x.view(np.int64) + (1 << 26) & -1 << 27).view(np.float64)
    return high, x - high


def _fma(a, b, c):
    if a.dtype == np.float32:
        return (np.multiply(a, b, dtype=np.float64) + c).astype(np.float32)
    (a1, a2), (b1, b2), product = _halves(a), _halves(b), a * b
    lost = a1 * b1 - product + a1 * b2 + a2 * b1 + a2 * b2  # Dekker's exact product
    return product + c + np.where(np.isfinite(lost), lost, 0)


def _flushed(x):
    return np.where(np.abs(x) < 2.0**-126, np.float32(0), x)


_LANEWISE = {
    "index.add": np.add,
    "index.mul": np.multiply,
    "index.divu": lambda a, b: (_unsigned(a) // _unsigned(b)).view(a.dtype),
    "index.remu": lambda a, b: (_unsigned(a) % _unsigned(b)).view(a.dtype),
    "index.floordivs": np.floor_divide,
    "index.mins": np.minimum,
    "index.maxs": np.maximum,
    "arith.index_cast": lambda a: a,
    "arith.addi": np.add,
    "arith.subi": np.subtract,
    "arith.muli": np.multiply,
    "arith.floordivsi": np.floor_divide,
    "arith.andi": np.bitwise_and,
    "arith.ori": np.bitwise_or,
    "arith.xori": np.bitwise_xor,
    "arith.shli": np.left_shift,
    "arith.shrsi": np.right_shift,
    "arith.addf": np.add,
    "arith.subf": np.subtract,
    "arith.mulf": np.multiply,
    "arith.divf": np.divide,
    "arith.maximumf": np.maximum,
    "arith.minimumf": np.minimum,
    "math.fma": _fma,
    "math.absf": np.abs,
    "math.floor": np.floor,
    "math.roundeven": np.rint,
    "math.sqrt": np.sqrt,
    "math.exp2": lambda a: _flushed(np.exp2(a)),
    "kernel.blend": np.where,
    "builtin.unrealized_conversion_cast": lambda pointer: pointer,
}
_RELATIONS = {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}


def _fragment_places(per_register):
    """(rows, columns) of each lane's elements of A, B and C, as the PTX manual gives them for
    mma.m16n8k16 on 16-bit floats and for mma.m16n8k8 on tf32."""
    lane = np.arange(WARP)[:, None]
    group, in_group = lane >> 2, lane % 4
    i, j = np.arange(4 * per_register), np.arange(2 * per_register)
    if per_register == 2:
        is_upper = (i < 2) | ((i >= 4) & (i < 6))
        a = np.where(is_upper, group, group + 8), in_group * 2 + (i & 1) + 8 * (i >= 4)
        b = in_group * 2 + (j & 1) + 8 * (j >= 2), group
    else:
        a = np.where(i % 2 == 0, group, group + 8), in_group + 4 * (i >= 2)
        b = in_group + 4 * j, group
    i = np.arange(4)
    return a, b, (np.where(i < 2, group, group + 8), in_group * 2 + (i & 1))


class _Blocks:
    """Some blocks of one launch."""

    def __init__(self, blocks, threads, shared, epoch, counts):
        self.blocks, self.shape, self.counts = blocks, (len(blocks), threads), counts
        self.thread = np.arange(threads).reshape(1, -1, 1)
        self.global_stamps = (epoch << THREAD_BITS) + blocks * threads + self.thread
        self.shared_stamps = np.zeros_like(blocks) + self.thread
        self.shared, self.values, self.active = shared, {}, None
        self.started, self.groups = [], deque()

    def run(self, block, arguments=()):
        """Returns the operands of the terminator."""
        values = self.values
        values.update(zip(block.args, arguments, strict=True))
        for op in block.ops:
            operands = [values[operand] for operand in op.operands]
            if op is block.last_op:
                return operands
            if (function := _LANEWISE.get(op.name)) is not None:
                values[op.results[0]] = function(*operands)
            else:
                results = getattr(self, op.name.replace(".", "_"))(op, *operands)
                values.update(zip(op.results, results or (), strict=True))

    # Values

    def arith_constant(self, op):
        value = op.properties["value"]
        is_dense = isinstance(value, DenseIntOrFPElementsAttr)
        numbers = value.get_values() if is_dense else value.value.data
        return [np.array(numbers).astype(_dtype(op.result.type)).reshape(1, 1, -1)]

    index_constant = arith_constant

    def gpu_thread_id(self, op):
        return [self.thread]

    def gpu_block_id(self, op):
        return [self.blocks]

    def kernel_compare(self, op, a, b):
        predicate = op.predicate.data
        if predicate[0] == "u" and a.dtype.kind != "f":
            a, b = _unsigned(a), _unsigned(b)
        return [_RELATIONS[predicate[-2:]](a, b)]

    def kernel_convert(self, op, x):
        dtype, kind = _dtype(op.result.type), op.kind.data
        if kind == "bitcast":
            return [np.ascontiguousarray(x).view(dtype)]
        if kind == "sext" and x.dtype == bool:
            return [-x.astype(dtype)]
        return [(_unsigned(x) if kind == "zext" else x).astype(dtype)]

    def vector_broadcast(self, op, x):
        return [x.repeat(op.vector.type.get_shape()[0], 2)]

    def vector_extract(self, op, x):
        [lane] = op.static_position.get_values()
        return [x[..., lane : lane + 1]]

    def vector_insert(self, op, scalar, x):
        shape = *map(max, x.shape[:2], scalar.shape[:2]), x.shape[2]
        result = np.empty(shape, x.dtype)
        result[...] = x
        result[..., op.static_position.get_values()[0]] = scalar[..., 0]
        return [result]

    def vector_shuffle(self, op, a, b):
        return [np.concatenate(np.broadcast_arrays(a, b), 2).take(op.mask.get_values(), 2)]

    def llvm_extractvalue(self, op, members):
        return [members[op.position.get_values()[0]]]

    # Control flow

    def _within(self, condition, block, arguments=()):
        """Run a block in the active threads where the condition holds. None if there are none."""
        outer = self.active
        mask = condition if outer is None else outer & condition
        if not mask.any():
            return None
        self.active = None if mask.all() else mask
        results = self.run(block, arguments)
        self.active = outer
        return results

    def scf_if(self, op, condition):
        chosen = self._within(condition, op.true_region.block)
        other = self._within(~condition, op.false_region.block)
        if chosen is None or other is None:
            return chosen or other
        return [np.where(condition, a, b) for a, b in zip(chosen, other, strict=True)]

    def scf_for(self, op, position, stop, step, *carried):
        while True:
            goes_on = position < stop
            if (new := self._within(goes_on, op.body.block, [position, *carried])) is None:
                return carried
            pairs = zip(new, carried, strict=True)
            carried = new if goes_on.all() else [np.where(goes_on, a, b) for a, b in pairs]
            position = position + step

    def _expect_together(self, threads, op):
        if self.active is not None:
            groups = np.broadcast_to(self.active[..., 0], self.shape).reshape(-1, threads)
            if (groups.any(1) != groups.all(1)).any():
                raise Fault(f"only some of {threads} threads reach {op.name}")

    def gpu_barrier(self, op):
        self._expect_together(self.shape[1], op)
        self.shared_stamps = self.shared_stamps + (self._mask().astype(int) << THREAD_BITS)

    # Memory

    def _mask(self):
        return np.ones((1, 1, 1), bool) if self.active is None else self.active

    def _everywhere(self, x):
        return np.broadcast_to(x, (*self.shape, np.shape(x)[2] if np.ndim(x) else 1))

    def _of(self, mask, x):
        """[thread, lane], for the threads in the mask."""
        x = self._everywhere(x)
        return x.reshape(-1, x.shape[2]) if mask is None else x[self._everywhere(mask)[..., 0]]

    def _reach(self, pointer, size, mask):
        """The offset and the stamp of each thread in the mask."""
        outside = (pointer.offset < pointer.start) | (pointer.offset + size > pointer.stop)
        if np.any(outside if mask is None else outside & mask):
            raise Fault(f"an access is outside {pointer.memory.name}")
        is_shared = pointer.memory is self.shared
        offsets = self._of(mask, pointer.offset)[:, 0]
        if is_shared and mask is None and self.counts is not None:
            self.counts.update(shared=len(offsets) // WARP, conflicts=bank_conflicts(offsets, size))
        return offsets, self._of(mask, self.shared_stamps if is_shared else self.global_stamps)[
            :, 0
        ]

    def _read(self, pointer, size, mask):
        """[block, thread, byte], with zeros outside the mask."""
        offsets, stamps = self._reach(pointer, size, mask)
        data = pointer.memory.read(offsets, size, stamps).view(np.uint8).reshape(-1, size)
        if mask is None:
            return data.reshape(*self.shape, size)
        result = np.zeros((*self.shape, size), np.uint8)
        result[self._everywhere(mask)[..., 0]] = data
        return result

    def _write(self, pointer, data, is_later=False):
        size = data.shape[2] * data.itemsize
        offsets, stamps = self._reach(pointer, size, self.active)
        values = np.ascontiguousarray(self._of(self.active, data)).view(f"V{size}")[:, 0]
        pointer.memory.claim(offsets, size, stamps, is_later)
        if is_later:
            self.started.append((offsets, values, self.active))
        else:
            pointer.memory.fill(offsets, values, stamps)

    def memref_get_global(self, op):
        size = len(self.shared.data) // self.shape[0]
        start = np.arange(self.shape[0]).reshape(-1, 1, 1) * size
        return [Pointer(self.shared, start, start, start + size)]

    def memref_view(self, op, whole, shift, count):
        start = whole.offset + shift
        stop = np.minimum(start + count * _dtype(op.result.type).itemsize, whole.stop)
        return [Pointer(whole.memory, start, start, stop)]

    def llvm_getelementptr(self, op, pointer, offset):
        return [pointer.moved(offset * _dtype(op.elem_type).itemsize)]

    def vector_load(self, op, pointer, offset):
        type = op.results[0].type
        dtype, width = _dtype(type), type.get_shape()[0] if hasattr(type, "shape") else 1
        pointer = pointer.moved(offset * dtype.itemsize)
        return [self._read(pointer, width * dtype.itemsize, self.active).view(dtype)]

    def vector_store(self, op, value, pointer, offset):
        self._write(pointer.moved(offset * value.itemsize), value)

    memref_load, memref_store = vector_load, vector_store

    def nvvm_cp_async_shared_global(self, op, target, source, count):
        size = op.size.value.data
        assert np.isin(count, [0, size]).all()
        self._write(target, self._read(source, size, self._mask() & (count > 0)), is_later=True)

    def nvvm_cp_async_commit_group(self, op):
        assert self.active is None, "groups of copies are simulated only for all threads alike"
        self.groups.append(self.started)
        self.started = []

    def nvvm_cp_async_wait_group(self, op):
        """A copy arrives as late as it may."""
        assert self.active is None, "groups of copies are simulated only for all threads alike"
        while len(self.groups) > op.n.value.data:
            for offsets, values, mask in self.groups.popleft():
                self.shared.fill(offsets, values, self._of(mask, self.shared_stamps)[:, 0])

    # Warps

    def _by_warp(self, x):
        return self._everywhere(x).reshape(-1, WARP, x.shape[2])

    def nvvm_shfl_sync(self, op, members, value, offset, clamp):
        assert (members.item(), clamp.item()) == (-1, WARP - 1)
        self._expect_together(WARP, op)
        return [self._by_warp(value)[:, np.arange(WARP) ^ offset.item()].reshape(*self.shape, 1)]

    def nvvm_ldmatrix(self, op, rows):
        """Lanes 8i to 8i + 7 give the rows of matrix i, and four lanes in turn get each row."""
        assert op.num.value.data == 4
        self._expect_together(WARP, op)
        matrices = self._read(rows, 16, self.active).view(np.int16).reshape(-1, 4, 8, 8)
        matrices = matrices.swapaxes(2, 3) if op.layout.data == "col" else matrices
        registers = np.ascontiguousarray(matrices).view(np.int32).reshape(-1, 4, WARP)
        return [[registers[:, i].reshape(*self.shape, 1) for i in range(4)]]

    def nvvm_convert_float_to_tf32(self, op, x):
        rounded = np.ascontiguousarray(x).view(np.int32) + 0x1000 & -0x2000
        return [np.where(np.isnan(x), np.int32(0x7FFFE000), rounded)]

    def nvvm_mma_sync(self, op, *operands):
        def matrix(registers, places, shape, type):
            bits = np.concatenate(list(map(self._by_warp, registers)), 2)
            if type == "bf16":
                bits = bits.view(np.uint16).astype(np.uint32) << 16
            elif type == "tf32":
                bits = bits & -0x2000
            result = np.empty((len(bits), *shape), np.float32)
            result[:, *places] = bits if type == "f16" else bits.view(np.float32)
            return result

        self._expect_together(WARP, op)
        (m, n, k), type = op.shape.data, op.a_type.data
        a, b, c = _fragment_places(k // 8)
        product = matrix(operands[:4], a, (m, k), type) @ matrix(operands[4:6], b, (k, n), type)
        sums = (product + matrix(operands[6:], c, (m, n), "f32"))[:, *c].reshape(*self.shape, 4)
        return [[sums[..., i : i + 1] for i in range(4)]]


def _least_element(values):
    types = [value.type for value in values if isinstance(value.type, MemRefType)]
    return min((_dtype(type).itemsize for type in types), default=8)


def _kernels(module):
    kernels = module.body.block.first_op.body.ops
    return {op.sym_name.data: op for op in kernels if isinstance(op, gpu.FuncOp)}


def _run(kernel, grid, block, shared, arguments, epoch=0, counts=None):
    assert tuple(block) == kernel.attributes[BLOCK_SIZE].get_values()
    assert tuple(grid[1:]) == (1, 1)
    assert shared <= MOST_SHARED_BYTES
    views = [op.result for op in kernel.body.ops if isinstance(op, memref.ViewOp)]
    arguments = [a if isinstance(a, Pointer) else np.full((1, 1, 1), a) for a in arguments]
    at_once = THREADS_AT_ONCE // block[0]
    for first in range(0, grid[0], at_once):
        blocks = np.arange(first, min(first + at_once, grid[0])).reshape(-1, 1, 1)
        data = np.empty(len(blocks) * shared, np.uint8)
        memory = Memory("shared memory", data, _least_element(views))
        try:
            with np.errstate(all="ignore"):
                _Blocks(blocks, block[0], memory, epoch, counts).run(kernel.body.block, arguments)
        except Fault as fault:
            raise Fault(f"{kernel.sym_name.data}: {fault}") from fault


def launch(module, kernel, grid, block, shared, arguments):
    """One launch. An argument is a size, or the bytes from a pointer to the end of its memory."""
    arguments = [
        Pointer(Memory(f"argument {i}", a), 0, 0, len(a)) if isinstance(a, np.ndarray) else a
        for i, a in enumerate(arguments)
    ]
    _run(_kernels(module)[kernel], grid, block, shared, arguments)


def simulate(module, feed, ran=None, counts=None):
    """The outputs of a module that `ap-gpu` has scheduled, for a list or a dict of inputs.
    The list `ran` gains the name of each kernel that runs, and the Counter `counts` the warps'
    accesses to shared memory and their bank conflicts."""
    kernels = _kernels(module)
    parameters = (value for kernel in kernels.values() for value in kernel.body.block.args)
    program = HostProgram(module, feed, _least_element(parameters))
    for epoch, (name, grid, block, shared, arguments) in enumerate(program.launches()):
        if math.prod(grid):
            _run(kernels[name], grid, block, shared, arguments, epoch, counts)
            if ran is not None:
                ran.append(name)
    return program.results()
