"""Finds the schedule for a fusion: among those from outside, and then among a target's own."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias, TypeVar

from xdsl.ir import Operation

from ap_dialects import ap
from ap_dialects.errors import InvalidProgram, Unsupported, unknown_name
from ap_passes.extensions import TARGETS, Registry
from ap_passes.kernel.body import Body
from ap_passes.kernel.canonical import CanonicalFusion, WeightTest
from ap_passes.kernel.requests import KernelSet, Requests

Schedule: TypeAlias = Callable[[Any, Any], bool | None]
"""Takes a target's `Site` and the fusion's first anchor. It declines by returning False."""
AnchorKind: TypeAlias = type[Operation] | None
_ScheduleT = TypeVar("_ScheduleT", bound=Schedule)

_OUTSIDE = Registry[tuple[AnchorKind, str], Schedule]()


def registrar(anchor: AnchorKind, target: str) -> Callable[[_ScheduleT], _ScheduleT]:
    """The decorator for a schedule from outside."""
    if target not in TARGETS:
        raise unknown_name("target", target, TARGETS)
    if anchor is not None and not _is_anchor(anchor):
        raise InvalidProgram(
            f"{anchor!r} anchors no fusion: a schedule is for one op, such as ap.MatmulOp or a "
            "declared one, or for None"
        )

    def register(schedule: _ScheduleT) -> _ScheduleT:
        _OUTSIDE.add((anchor, target), schedule)
        return schedule

    return register


def _is_anchor(kind: object) -> bool:
    return isinstance(kind, type) and issubclass(kind, ap.Anchor) and "name" in vars(kind)


@dataclass(frozen=True)
class ScheduleTable:
    """The schedules of `cpu` or of `gpu`."""

    target: str
    built_in: Mapping[AnchorKind, Sequence[Schedule]]
    """In the order in which they are asked."""
    refusal: str
    """Follows the name of an anchor that has none."""
    weight_tests: Mapping[AnchorKind, Sequence[WeightTest]] = field(
        default_factory=dict[AnchorKind, Sequence[WeightTest]]
    )

    def outside(self, anchor: AnchorKind) -> list[Schedule]:
        return _OUTSIDE.candidates((anchor, self.target))

    def apply(self, fusion: CanonicalFusion, site_of: Callable[[Body], object]) -> KernelSet:
        """A pure function of the fusion. A schedule that declines leaves nothing behind."""
        op = fusion.to_op()
        anchor = next(iter(op.anchors), None)
        outside = self.outside(fusion.anchor) if fusion.has_outside_schedule else ()
        for schedule in (*outside, *self.built_in.get(fusion.anchor, ())):
            requests = Requests()
            if schedule(site_of(Body(op, fusion, requests)), anchor) is not False:
                return requests.finish()
        raise Unsupported(f"{(anchor or op).name} {self.refusal}")
