"""What mappers work through: Paddle's variable names on one side, SSA values on the other."""

from collections.abc import Mapping, Sequence
from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import ReturnOp
from xdsl.ir import Attribute, Block, SSAValue

from ap_dialects import pd_op
from ap_dialects.errors import InvalidProgram, Unsupported, blamed_on
from ap_dialects.pd_op.base import Argument, PaddleOp, coerce
from ap_dialects.program import make_main, named_location
from ap_dialects.shape_manager import ShapeManager
from ap_dialects.tensors import dtype_of, named_dtype, shape_of, tensor_type
from ap_dialects.text import text_attr
from ap_dialects.weights import FileAttr
from ap_passes.shapes.inference import Inference
from apc.frontend.source import SourceOp, SourceProgram

INPLACE_SUFFIX = "@InplaceOut"


class MappingContext:
    def __init__(self, program: SourceProgram, weights: Mapping[str, FileAttr]) -> None:
        self.program = program
        self.record: dict[str, SSAValue] = {}
        """For debugging: a name's first value, and its last under `name@InplaceOut`."""
        self._latest: dict[str, SSAValue] = {}
        self._weights = weights
        self._inference = Inference(ShapeManager())
        self._label = "a feed"
        types: dict[str, Attribute] = {}
        for name, _, (dtype, declared) in program.feeds:
            if name in types:
                raise InvalidProgram(f"the input '{name}' is declared twice")
            shape = [self._inference.shapes.fresh() if size < 0 else size for size in declared]
            types[name] = tensor_type(shape, named_dtype(dtype))
        self._block = Block(arg_types=types.values())
        for (_, variable, _), argument in zip(program.feeds, self._block.args, strict=True):
            self.bind(variable, argument)

    def begin(self, label: str) -> None:
        """What follows is made for the op that messages call `label`."""
        self._label = label

    def bind(self, name: str, value: SSAValue, *, inplace: bool = False) -> None:
        if name in self._latest and not inplace:
            raise InvalidProgram(f"{self._label} assigns '{name}', which already has a value")
        self.record[name + INPLACE_SUFFIX if name in self._latest else name] = value
        self._latest[name] = value

    def lookup(self, name: str) -> SSAValue:
        """The latest value of a variable. A weight enters the program where it is first used."""
        if name not in self._latest and name in self._weights:
            dtype, shape = self.program.weights[name]
            parameter = pd_op.ParameterOp.create(
                result_types=[tensor_type(shape, named_dtype(dtype))],
                properties={"name": text_attr(name), "value": self._weights[name]},
            )
            self._block.add_op(parameter)
            self.bind(name, parameter.result)
        if name not in self._latest:
            raise InvalidProgram(f"{self._label} reads '{name}', which has no value in inference")
        return self._latest[name]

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
        return self.emit_all(kind, arguments, attributes)[0]

    def emit_all(
        self, kind: type[PaddleOp], arguments: Sequence[Argument], attributes: Mapping[str, Any]
    ) -> list[SSAValue]:
        """Add an op. Its decomposition gives the types of its results."""
        defaults, location = kind.SIGNATURE.defaults, named_location(self._label)
        with blamed_on(self._label):
            settings = {k: coerce(k, attributes.get(k, v), v) for k, v in defaults.items()}
        stand_ins = self._inference.infer(kind, arguments, settings, location)
        if stand_ins is None:
            raise Unsupported(f"{self._label}: {kind.name} has no general decomposition")
        op = kind.make(arguments, settings, [value.type for value in stand_ins])
        op.location = location
        self._block.add_op(op)
        self._inference.adopt(op.results, stand_ins)
        return list(op.results)

    @staticmethod
    def rank(value: SSAValue) -> int:
        return len(shape_of(value))

    @staticmethod
    def dtype(value: SSAValue) -> str:
        return dtype_of(value).name

    def finish(self) -> ModuleOp:
        self.begin("a fetch")
        feeds, fetches = self.program.feeds, self.program.fetches
        results = [self.lookup(variable) for _, variable in fetches]
        self._block.add_op(ReturnOp(*results))
        names = ([entry[0] for entry in entries] for entries in (feeds, fetches))
        module = ModuleOp([make_main(self._block, *names)])
        self._inference.shapes.save(module)
        return module
