"""Writes the support functions with llvmlite's builder, which has the atomics that they need."""

from collections.abc import Callable, Generator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

ir: Any = import_module("llvmlite.ir")  # it has no type information

I1 = ir.IntType(1)
I32 = ir.IntType(32)
I64 = ir.IntType(64)
POINTER = ir.PointerType()
VOID = ir.VoidType()


class Module(ir.Module):
    def __init__(self, architecture: str) -> None:
        ir.Module.__init__(self)
        self.architecture = architecture


class Function:
    """A function that is being defined. Memory is addressed in 8-byte words."""

    def __init__(self, module: Module, name: str, result: Any, *parameters: Any) -> None:
        self.module = module
        self.function = ir.Function(module, ir.FunctionType(result, parameters), name)
        self.args = self.function.args
        self.b = ir.IRBuilder(self.function.append_basic_block())

    def field(self, base: Any, word: Any) -> Any:
        return self.b.gep(base, [I64(word) if isinstance(word, int) else word], source_etype=I64)

    def get(self, base: Any, word: int, type: Any = I64) -> Any:
        return self.b.load(self.field(base, word), typ=type)

    def set(self, base: Any, word: int, value: Any) -> None:
        self.b.store(value, self.field(base, word))

    def load_atomic(self, base: Any, word: int) -> Any:
        return self.b.load_atomic(self.field(base, word), "seq_cst", 8, typ=I64)

    def update_atomic(self, operation: str, base: Any, word: int, value: Any) -> Any:
        """Gives the value from before."""
        return self.b.atomic_rmw(operation, self.field(base, word), value, "seq_cst")

    def replace_atomic(self, base: Any, word: int, expected: Any, value: Any) -> Any:
        """Gives whether the word held `expected`, and so was replaced."""
        outcome = self.b.cmpxchg(self.field(base, word), expected, value, "seq_cst")
        return self.b.extract_value(outcome, 1)

    def publish(self, base: Any, word: int, value: Any) -> None:
        """Whoever reads the value also sees all that was written before it."""
        place = self.field(base, word)
        place.type = I64.as_pointer()  # the builder only does this through a typed pointer
        self.b.store_atomic(value, place, "release", 8)

    def local(self, words: int) -> Any:
        """Memory on the stack."""
        with self.b.goto_entry_block():
            memory = self.b.alloca(I64, words)
        memory.type = POINTER
        return memory

    def less(self, a: Any, b: Any) -> Any:
        return self.b.icmp_signed("<", a, b)

    def minimum(self, a: Any, b: Any) -> Any:
        return self.b.select(self.less(a, b), a, b)

    def equal(self, a: Any, b: Any) -> Any:
        return self.b.icmp_unsigned("==", a, b)

    def is_set(self, value: Any) -> Any:
        return self.b.icmp_unsigned("!=", value, value.type(0))

    def call(self, name: str, *args: Any, result: Any = I32) -> Any:
        """A function of this module, of another object or of the C library, or an intrinsic."""
        type = ir.FunctionType(result, [arg.type for arg in args])
        callee = self.module.globals.get(name) or ir.Function(self.module, type, name)
        return self.b.call(callee, args)

    def call_pointer(self, callee: Any, *args: Any, result: Any, convention: str = "") -> Any:
        type = ir.FunctionType(result, [arg.type for arg in args])
        callee.type = type.as_pointer()  # the builder only calls through a typed pointer
        return self.b.call(callee, args, cconv=convention)

    @contextmanager
    def repeat(self, holds: Callable[[Any], Any], start: int = 0) -> Generator[Any]:
        """A loop for as long as `holds(count)`. Yields the count."""
        b = self.b
        before = b.block
        head, body, done = (self.function.append_basic_block() for _ in range(3))
        b.branch(head)
        b.position_at_end(head)
        count = b.phi(I64)
        count.add_incoming(I64(start), before)
        b.cbranch(holds(count), body, done)
        b.position_at_end(body)
        yield count
        count.add_incoming(b.add(count, I64(1)), b.block)
        b.branch(head)
        b.position_at_end(done)
