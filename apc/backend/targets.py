"""Which of the compiler's targets this machine runs."""

from collections.abc import Mapping

from ap_dialects.target import CPUS, Target
from apc.runtime.errors import UnsupportedError
from apc.runtime.processor import HOST_ARCHITECTURE, Processor


def processor_of(target: Target) -> Processor:
    """What a file says of it, which is all that the runtime knows."""
    return Processor(target.name, target.architecture, () if target.is_gpu else target.features)


def runs_here(target: Target) -> bool:
    return not processor_of(target).obstacle()


def resolve(name: str, among: Mapping[str, Target] = CPUS) -> Target:
    """`cpu` is the best that this machine runs."""
    for target in among.values():
        if target.name == name or (name == "cpu" and runs_here(target)):
            return target
    asked = f"the processor {HOST_ARCHITECTURE}" if name == "cpu" else f"the target '{name}'"
    raise UnsupportedError(f"{asked} is not supported; the targets are cpu, {', '.join(among)}")
