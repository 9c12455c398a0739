"""Checks that xDSL does not make: an attribute that nothing would read is an error."""

from abc import ABCMeta
from collections.abc import Callable, Collection, Sequence
from typing import Any, ClassVar, TypeGuard

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation
from xdsl.irdl import IRDLOperation
from xdsl.parser import Parser
from xdsl.traits import OpTrait
from xdsl.utils.exceptions import VerifyException

from ap_dialects.errors import InvalidProgram, unknown_name
from ap_dialects.expr import Expr
from ap_dialects.support.locations import location_before, place

_DIALECTS = ("ap", "host", "index", "kernel", "nvvm", "pd_op", "shape")
_AP_ATTRIBUTES: dict[type[Operation], tuple[str, ...]] = {
    FuncOp: ("ap.inputs", "ap.outputs", "ap.squeezed", "ap.state", "ap.slot_bytes"),
    ModuleOp: ("ap.target", "ap.interface", "ap.weights"),
}
"""All that a function and a module may have in the namespace `ap`."""


def check(condition: bool, message: str) -> None:
    if not condition:
        raise VerifyException(message)


class _Nominal(ABCMeta):
    """An op belongs only to the classes that it inherits from. `ABCMeta` also looks for virtual
    subclasses, which makes `isinstance` several times slower, and patterns do little else."""

    __instancecheck__ = type.__instancecheck__
    __subclasscheck__ = type.__subclasscheck__


class CheckedOp(IRDLOperation, metaclass=_Nominal):
    """Remembers where its custom form was parsed, and says so if it does not verify."""

    ATTRIBUTES: ClassVar[tuple[str, ...]] = ()
    """Those that it reads besides its properties."""

    # The same as xDSL's, by identity, but without a call into Python.
    __hash__ = object.__hash__
    __eq__ = object.__eq__  # pyright: ignore[reportAssignmentType]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if (own := vars(cls).get("parse")) is not None:
            setattr(cls, "parse", classmethod(_located(own.__func__)))  # noqa: B010

    def local_symbols(self) -> Collection[str]:
        """What its properties may use besides the module's symbols."""
        return ()

    def stated_sizes(self) -> Sequence[Expr]:
        """Those among which are the symbols that it binds in mid-run, and so declares."""
        return ()

    def verify_attributes(self) -> None:
        """Comes before xDSL's checks, whose messages say less."""
        _verify_names(self, self.ATTRIBUTES)

    def verify(self, verify_nested_ops: bool = True) -> None:
        if verify_nested_ops:
            for region in self.regions:
                region.verify()
        try:
            self.verify_attributes()
            super().verify(verify_nested_ops=False)
        except VerifyException as error:
            error.args = (f"{place(self)}: {error}",)
            raise
        except InvalidProgram as error:
            raise VerifyException(f"{place(self)}: {error}") from None


def _located(parse: Callable[[Any, Parser], Any]) -> Callable[[Any, Parser], Any]:
    def parse_located(cls: type[CheckedOp], parser: Parser) -> CheckedOp:
        location = location_before(parser, cls.name)
        op = parse(cls, parser)
        op.location = location
        return op

    return parse_located


def _verify_names(op: IRDLOperation, attributes: Collection[str] = ()) -> None:
    """As in MLIR, anyone may add an attribute whose name starts with that of a dialect."""
    definition = op.get_irdl_definition()
    attributes = [*attributes, *definition.attributes]
    known = [*definition.properties, *attributes]
    strays = [name for name in op.properties if name not in definition.properties]
    strays += [name for name in op.attributes if "." not in name and name not in attributes]
    for name in strays:
        if name in known:
            raise InvalidProgram(f"{name} is given twice, or in the wrong dictionary")
        written = [name for name in known if name != "operandSegmentSizes"]
        raise unknown_name("attribute", name, written)


def _verify_ap_attributes(op: Operation) -> None:
    known = _AP_ATTRIBUTES[type(op)]
    for name in op.attributes:
        if name.startswith("ap.") and name not in known:
            raise unknown_name("attribute", name, known)


def _is_ours(op: Operation) -> TypeGuard[IRDLOperation]:
    return isinstance(op, IRDLOperation) and op.name.partition(".")[0] in _DIALECTS


class KnowsItsAttributes(OpTrait):
    """For a module: checks itself, its functions, and our ops that do not check themselves."""

    def verify(self, op: Operation) -> None:
        for inner in op.walk():
            try:
                if type(inner) in _AP_ATTRIBUTES:
                    _verify_ap_attributes(inner)
                elif not isinstance(inner, CheckedOp) and _is_ours(inner):
                    _verify_names(inner)
            except InvalidProgram as error:
                raise VerifyException(f"{place(inner)}: {error}") from None


ModuleOp.traits.add_trait(KnowsItsAttributes())
