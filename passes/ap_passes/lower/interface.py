"""Derives from a host program what a runtime has to know: see docs/reference/apc-format.md."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias, cast

from xdsl.dialects.builtin import ArrayAttr, ModuleOp, StringAttr, SymbolRefAttr
from xdsl.ir import Operation
from xdsl.utils.hints import isa

from ap_dialects import host
from ap_dialects.errors import InvalidProgram
from ap_dialects.host.attributes import texts_of
from ap_dialects.host.signature import ResultOp, TensorOp
from ap_dialects.host.steps import MAX_SHOWN, FailingOp
from ap_dialects.support.locations import place
from ap_dialects.support.text import text_of
from ap_dialects.weights import Blob, StoredAttr
from ap_passes.lower.plan import Plan
from ap_passes.lower.signature import Check, Signature

_INTERFACE = "ap.interface"
_WEIGHTS = "ap.weights"
_OVERFLOW = "there is not enough memory for a size that this input's data give"

Fields: TypeAlias = dict[str, object]


class Interface:
    """Numbers the weights, the failures and the launches, in the order of their ops."""

    def __init__(self, signature: Signature) -> None:
        self._signature = signature
        self.weights = _numbered(signature.all_of(host.WeightOp), 0)
        self.failures = _numbered(signature.all_of(FailingOp), 1)
        self._launches: list[Fields] = []
        self._may_overflow = False

    def overflow_code(self) -> int:
        """For a data-dependent size that does not fit 64 bits. It follows the ops' own."""
        self._may_overflow = True
        return len(self.failures) + 1

    def first_shown_word(self, failure: Operation) -> int:
        """In the status, whose first word is the code."""
        return 1 + MAX_SHOWN * (self.failures[failure] - 1)

    def add_launch(self, op: Operation, kernel: SymbolRefAttr, **details: object) -> int:
        origins = op.attributes.get(host.ORIGINS, ArrayAttr(()))
        work = op.attributes.get(host.WORK, host.SizesAttr.of(0, 0))
        if not isa(origins, ArrayAttr[StringAttr]):
            raise InvalidProgram(f"{place(op)}: {host.ORIGINS} must list names")
        if not isinstance(work, host.SizesAttr) or len(work.data) != 2:
            raise InvalidProgram(f"{place(op)}: {host.WORK} must have two sizes")
        flops, size = work.data
        self._launches.append(
            {
                "kernel": kernel_name(kernel),
                "ops": texts_of(origins),
                "flops": flops.python(),
                "bytes": size.python(),
                **details,
            }
        )
        return len(self._launches) - 1

    def attach(self, module: ModuleOp, plan: Plan) -> None:
        fields = {**self._for_display(), **self._for_running(plan)}
        module.attributes[_INTERFACE] = StringAttr(json.dumps(fields))
        module.attributes[_WEIGHTS] = ArrayAttr(op.properties["value"] for op in self.weights)

    def _for_running(self, plan: Plan) -> Fields:
        signature = self._signature
        state = self._state()
        failures = list(map(self._failure, self.failures))
        if self._may_overflow:
            failures.append({"text": [_OVERFLOW], "values": 0})
        return {
            "inputs": list(map(_tensor, signature.inputs)),
            "outputs": list(map(_output, signature.outputs)),
            **({"state": state} if state else {}),
            "checks": list(map(_check, signature.checks, plan.check_words)),
            "failures": failures,
            "launches": self._launches,
            "plan_words": plan.length,
            "status_words": 1 + MAX_SHOWN * len(self.failures),
        }

    def _failure(self, op: FailingOp) -> Fields:
        return {"text": texts_of(op.text), "values": self.first_shown_word(op)}

    def _for_display(self) -> Fields:
        signature = self._signature
        return {
            "symbols": list(signature.symbols),
            "names": signature.labels,
            "definitions": {name: size.python() for name, size in signature.definitions.items()},
            "conditions": list(map(_condition, signature.all_of(host.RequireOp))),
            "arena_bytes": signature.arena_bytes.python(),
        }

    def _state(self) -> list[Fields]:
        state: list[Fields] = []
        for op in self._signature.inputs:
            if op.initial is None or op.initial_shape is None:
                if state:
                    raise InvalidProgram(f"{place(op)}: an input cannot come after the state")
            elif op.initial.owner not in self.weights:
                raise InvalidProgram(f"{place(op)}: its initial value must be a host.weight")
            else:
                weight = self.weights[cast(Operation, op.initial.owner)]
                state.append({"shape": op.initial_shape.get_values(), "weight": weight})
        return state


def kernel_name(reference: SymbolRefAttr) -> str:
    return (reference.root_reference, *reference.nested_references)[-1].data


def is_lowered(module: ModuleOp) -> bool:
    return _INTERFACE in module.attributes


def interface_of(module: ModuleOp) -> str:
    """JSON, for a lowered module."""
    return cast(StringAttr, module.attributes[_INTERFACE]).data


def weights_of(module: ModuleOp) -> list[Blob]:
    """For a lowered module."""
    return [weight.data for weight in cast(ArrayAttr[StoredAttr], module.attributes[_WEIGHTS])]


def _numbered(ops: Sequence[Operation], first: int) -> Mapping[Any, int]:
    return {op: number for number, op in enumerate(ops, first)}


def _tensor(op: TensorOp) -> Fields:
    shape = [size.python() for size in op.shape]
    return {"name": op.tensor_name, "dtype": op.dtype.name, "shape": shape}


def _output(op: ResultOp) -> Fields:
    is_late = isinstance(op, host.LateOutputOp)
    return {**_tensor(op), "is_late": is_late, "squeezed": op.squeezed.get_values()}


def _check(check: Check, word: int) -> Fields:
    """Its words say whether it holds, and then have its sides."""
    message = {"text": check.text, "values": word + 1}
    return {**message, "holds": word, "inputs": check.inputs, "axes": check.axes}


def _condition(op: host.RequireOp) -> Fields:
    left, right = op.sizes.data
    return {
        "left": left.python(),
        "relation": op.relation.data,
        "right": right.python(),
        "origin": text_of(op.origin),
    }
