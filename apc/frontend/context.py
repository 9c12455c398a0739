"""What mappers work through: Paddle's variable names on one side, SSA values on the other."""

from collections.abc import Generator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import Any, TypeVar

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import ReturnOp
from xdsl.ir import Attribute, Block, Operation, SSAValue

from ap_dialects import ap, pd_op
from ap_dialects.errors import InvalidProgram, Unsupported, blamed_on
from ap_dialects.expr import Expr, expr
from ap_dialects.pd_op.base import Argument, PaddleOp, coerce
from ap_dialects.program import make_main, set_squeezed_axes, set_state
from ap_dialects.shape_manager import ShapeManager
from ap_dialects.support.locations import named_location
from ap_dialects.support.text import text_attr
from ap_dialects.tensors import dtype_of, named_dtype, shape_of, tensor_type
from ap_dialects.weights import FileAttr
from ap_passes.shapes.inference import Inference
from apc.frontend.schema import Declaration
from apc.frontend.source import SourceOp, SourceProgram, every_op
from apc.frontend.variables import Maybe, Variable

INPLACE_SUFFIX = "@InplaceOut"
NEXT_SUFFIX = "@Next"
OpT = TypeVar("OpT", bound=Operation)


@dataclass
class Scope:
    """The function's block, or one of a branch or a loop, with the variables that it assigns."""

    block: Block
    inference: Inference
    outer: "Scope | None" = None
    variables: dict[str, Variable] = field(default_factory=dict[str, Variable])
    reads: set[str] = field(default_factory=set[str])
    """The names that it has looked for outside."""

    def inner(self) -> "Scope":
        block = Block()
        return Scope(block, self.inference.within(block), self)

    def peek(self, name: str) -> Variable | None:
        """What `find` gives, but this does not count as reading it."""
        return self.variables.get(name) or (self.outer and self.outer.peek(name))

    def find(self, name: str) -> Variable | None:
        if name in self.variables or self.outer is None:
            return self.variables.get(name)
        self.reads.add(name)
        return self.outer.find(name)


class MappingContext:
    def __init__(
        self,
        program: SourceProgram,
        weights: Mapping[str, FileAttr],
        state: Mapping[str, Declaration] = {},
    ) -> None:
        """`state` has the weights that are arguments, since their values last into the next run."""
        self.program = program
        self.record: dict[str, SSAValue] = {}
        """For debugging: a name's first value, and its last under `name@InplaceOut`."""
        self.ops_mapped = 0
        self.squeezed: dict[str, list[int]] = {}
        """Of some variables, the axes that are dropped if they turn out to be 1."""
        self.given: dict[str, SSAValue] = {}
        """The value that each weight has as a run starts, if anything reads that."""
        self._weights = weights
        self._state = state
        shapes = ShapeManager()
        self._label = "a feed"
        types: dict[str, Attribute] = {}
        feeds = [*program.feeds, *((name, name, declared) for name, declared in state.items())]
        for name, _, (dtype, declared) in feeds:
            if name in types:
                raise InvalidProgram(f"the input '{name}' is declared twice")
            shape = [shapes.fresh() if size < 0 else size for size in declared]
            types[name] = tensor_type(shape, named_dtype(dtype))
        self.scope = self._main = Scope(Block(arg_types=types.values()), Inference(shapes))
        for (_, variable, _), argument in zip(feeds, self._main.block.args, strict=True):
            self.bind(variable, argument)
        self.given.update((name, self.record[name]) for name in state)

    def begin(self, label: str) -> None:
        """What follows is made for the op that messages call `label`."""
        self._label = label

    @contextmanager
    def inside(self, scope: Scope) -> Generator[Scope]:
        before = self.scope, self._label
        self.scope = scope
        yield scope
        self.scope, self._label = before

    @cached_property
    def readers(self) -> dict[str, set[str]]:
        """The numbers of the ops that read each variable."""
        readers = {variable: {"fetch"} for _, variable in self.program.fetches}
        for op in every_op(self.program.ops):
            for name in chain.from_iterable(op.inputs.values()):
                readers.setdefault(name, set()).add(op.number)
        return readers

    def bind(self, name: str, value: Variable, *, inplace: bool = False) -> None:
        is_again = name in self.scope.variables
        if is_again and not inplace:
            raise InvalidProgram(f"{self._label} assigns '{name}', which already has a value")
        if isinstance(value, SSAValue) and self.scope is self._main:
            self.record[name + INPLACE_SUFFIX if is_again else name] = value
        self.scope.variables[name] = value

    def variable(self, name: str) -> Variable | None:
        """What a name holds now. A weight enters the program where it is first used."""
        if self.scope.find(name) is None and name in self._weights:
            dtype, shape = self.program.weights[name]
            parameter = pd_op.ParameterOp.create(
                result_types=[tensor_type(shape, named_dtype(dtype))],
                properties={"name": text_attr(name), "value": self._weights[name]},
            )
            self._main.block.add_op(parameter)
            self.given[name] = self.record[name] = self._main.variables[name] = parameter.result
        return self.scope.find(name)

    def assigned(self, name: str) -> Variable:
        if (variable := self.variable(name)) is None:
            raise InvalidProgram(f"{self._label} reads '{name}', which has no value in inference")
        return variable

    def lookup(self, name: str) -> SSAValue:
        """The latest value of a variable that is a tensor."""
        variable = self.assigned(name)
        if isinstance(variable, Maybe):
            self.check(
                variable.is_set,
                f"{self._label}, which reads '{name}' that only some branches assign,",
            )
            return variable.value
        if not isinstance(variable, SSAValue):
            raise Unsupported(
                f"{self._label} reads the tensor array '{name}' where it takes a tensor"
            )
        return variable

    def check(self, condition: SSAValue, subject: str) -> None:
        """A run fails unless the one element is true."""
        find = self.add(ap.FindOp(self.emit(pd_op.CastOp, condition, dtype="int64"), [expr(1)]))
        find.location = named_location(subject)

    def add(self, op: OpT) -> OpT:
        op.location = named_location(self._label)
        self.scope.block.add_op(op)
        return op

    def inputs(self, op: SourceOp, slot: str) -> list[SSAValue]:
        return [self.lookup(name) for name in op.inputs.pop(slot, [])]

    def optional(self, op: SourceOp, slot: str) -> SSAValue | None:
        """The tensor in a slot. A list of sizes, each of rank 0 or 1, is joined into one."""
        values = self.inputs(op, slot)
        if len(values) <= 1:
            return next(iter(values), None)
        flat = [self.emit(pd_op.ReshapeOp, value, self.integers([1])) for value in values]
        wide = [self.emit(pd_op.CastOp, value, dtype="int64") for value in flat]
        return self.emit(pd_op.ConcatOp, wide, self.integers([0]))

    def input(self, op: SourceOp, slot: str) -> SSAValue:
        if (value := self.optional(op, slot)) is None:
            raise InvalidProgram(f"{op.label} lacks its input {slot}")
        return value

    def integers(self, values: Sequence[int]) -> SSAValue:
        return self.emit(pd_op.FullIntArrayOp, value=values)

    def number(self, value: float, dtype: str = "float32") -> SSAValue:
        return self.emit(pd_op.FullOp, value=value, dtype=dtype)

    def emit(self, kind: type[PaddleOp], *arguments: Argument, **attributes: Any) -> SSAValue:
        with blamed_on(self._label):
            kind.check_names(attributes)
        return self.emit_all(kind, arguments, attributes)[0]

    def emit_all(
        self, kind: type[PaddleOp], arguments: Sequence[Argument], attributes: Mapping[str, Any]
    ) -> list[SSAValue]:
        """Add an op. Its decomposition gives the types of its results."""
        defaults = kind.SIGNATURE.defaults
        location = named_location(self._label)
        with blamed_on(self._label):
            settings = {k: coerce(k, attributes.get(k, v), v) for k, v in defaults.items()}
        symbols: list[Expr] = []
        stand_ins = self.scope.inference.infer(kind, arguments, settings, location, symbols)
        if stand_ins is None:
            raise Unsupported(f"{self._label}: {kind.name} has no general decomposition")
        op = kind.make(arguments, settings, [value.type for value in stand_ins])
        op.found = symbols
        self.scope.inference.adopt(self.add(op).results, stand_ins)
        return list(op.results)

    @staticmethod
    def rank(value: SSAValue) -> int:
        return len(shape_of(value))

    @staticmethod
    def dtype(value: SSAValue) -> str:
        return dtype_of(value).name

    def finish(self) -> ModuleOp:
        self.begin("a fetch")
        fetches = [*self.program.fetches, *((name + NEXT_SUFFIX, name) for name in self._state)]
        results = [self.lookup(variable) for _, variable in fetches]
        self._main.block.add_op(ReturnOp(*results))
        inputs = [*(name for name, _, _ in self.program.feeds), *self._state]
        main = make_main(self._main.block, inputs, [name for name, _ in fetches])
        module = ModuleOp([main])
        set_state(main, [(self.program.weights[n].shape, self._weights[n]) for n in self._state])
        set_squeezed_axes(main, [self.squeezed.get(variable, []) for _, variable in fetches])
        self._main.inference.shapes.save(module)
        return module
