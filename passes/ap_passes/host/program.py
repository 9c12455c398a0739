"""What scheduling a module is on any target: find the distinct fusions, get their kernels, and
write `main` as the program that launches them."""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, StringAttr
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation
from xdsl.passes import ModulePass

from ap_dialects import ap, host
from ap_dialects.ap.control import steps_of
from ap_dialects.errors import InvalidProgram, Unsupported, blamed_on
from ap_dialects.program import MAIN, main_of
from ap_dialects.shape_manager import ShapeManager
from ap_dialects.support.locations import origin
from ap_dialects.target import Target
from ap_dialects.tensors import shape_of
from ap_passes.host.buffers import Buffers
from ap_passes.host.builder import HostBuilder
from ap_passes.host.control import Steps
from ap_passes.host.launches import Binding
from ap_passes.host.signature import declare_conditions, declare_symbols
from ap_passes.kernel.canonical import CanonicalFusion, Instance, canonicalise
from ap_passes.kernel.requests import KernelSet, Launch
from ap_passes.kernel.schedules import ScheduleTable
from ap_passes.memory.plan import slot_bytes, slot_of


@dataclass(frozen=True)
class SchedulePass(ModulePass):
    """A target's pass says which schedules it has, and how a launch and a kernel are written."""

    @property
    @abstractmethod
    def target(self) -> Target: ...

    @property
    @abstractmethod
    def table(self) -> ScheduleTable: ...

    @abstractmethod
    def schedule(self, fusion: CanonicalFusion) -> KernelSet: ...

    @abstractmethod
    def launch_op(
        self, k: HostBuilder, name: str, launch: Launch, binding: Binding
    ) -> Operation: ...

    @abstractmethod
    def define(self, module: ModuleOp, kernels: dict[str, Launch]) -> None:
        """Put the kernels in the module, under these names."""

    def schedule_all(self, fusions: Sequence[CanonicalFusion]) -> Iterable[KernelSet]:
        """Lazily and in order, so that an error is the first such fusion's."""
        return map(self.schedule, fusions)

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        target = self.target
        main = unscheduled_main(op)
        fusions = [step for step in steps_of(main.body.block) if _needs_kernel(step)]
        slot_bytes(main)  # it says so if there is no memory plan
        instances = {fusion: self._canonicalise(fusion) for fusion in fusions}
        program = _Program(
            self, ShapeManager.load(op), main, instances, self._kernels_of(instances)
        )
        scheduled = program.write()
        for old in list(op.ops):
            op.body.block.erase_op(old)
        self.define(op, program.kernels)
        op.body.block.add_op(scheduled)
        op.attributes[host.TARGET] = StringAttr(target.name)

    def _canonicalise(self, fusion: Operation) -> Instance:
        assert isinstance(fusion, ap.FusionOp)
        anchor = next(map(type, fusion.anchors), None)
        tests = self.table.weight_tests.get(anchor, ())
        return canonicalise(fusion, slot_of, tests, bool(self.table.outside(anchor)))

    def _kernels_of(self, instances: dict[Operation, Instance]) -> dict[Operation, KernelSet]:
        uses: dict[CanonicalFusion, list[Operation]] = {}
        for fusion, instance in instances.items():
            uses.setdefault(instance.canonical, []).append(fusion)
        scheduled = iter(self.schedule_all(list(uses)))
        kernels: dict[Operation, KernelSet] = {}
        for fusions in uses.values():
            with blamed_on(origin(fusions[0])):
                kernels |= dict.fromkeys(fusions, next(scheduled))
        return kernels


def unscheduled_main(module: ModuleOp) -> FuncOp:
    if (target := host.target_of(module)) is not None:
        raise InvalidProgram(f"the module is scheduled already, for {target.name}")
    return main_of(module)


def _needs_kernel(step: Operation) -> bool:
    """Whether it is a fusion that may have any element to write."""
    if not isinstance(step, ap.FusionOp):
        return False
    if not step.is_indexed:
        raise Unsupported(f"{origin(step)} has no index programs: run ap-derive-indices")
    return not all(0 in shape_of(result) for result in step.results)


class _Program:
    def __init__(
        self,
        writer: SchedulePass,
        shapes: ShapeManager,
        main: FuncOp,
        instances: dict[Operation, Instance],
        kernel_sets: dict[Operation, KernelSet],
    ) -> None:
        self._writer = writer
        self._shapes = shapes
        self._main = main
        self._instances = instances
        self._kernel_sets = kernel_sets
        self._k = HostBuilder(writer.target, shapes.minimum.keys() - shapes.data_dependent)
        declare_symbols(self._k, shapes)
        declare_conditions(self._k, shapes)
        self._buffers = Buffers(self._k, main)
        self._names: dict[Launch, str] = {}

    @property
    def kernels(self) -> dict[str, Launch]:
        return {name: launch for launch, name in self._names.items()}

    def write(self) -> FuncOp:
        Steps(self._k, self._shapes, self._buffers, self._launch).block(self._main.body.block)
        self._buffers.finish()
        return self._k.finish(MAIN)

    def _launch(self, fusion: ap.FusionOp) -> None:
        if fusion not in self._instances:
            return
        kernels = self._kernel_sets[fusion]
        binding = Binding(self._k, self._buffers, fusion, self._instances[fusion], kernels)
        for launch in kernels.launches:
            name = self._names.setdefault(launch, f"{launch.name}_{len(self._names)}")
            with blamed_on(origin(fusion)):
                op = self._writer.launch_op(self._k, name, launch, binding)
            op.attributes |= binding.attributes(is_last=launch is kernels.launches[-1])
            op.location = fusion.location
            self._k.place(op)
