"""The result of compiling, before it is loaded."""

from dataclasses import dataclass, field

import numpy as np

from apc.runtime.interface import Interface
from apc.runtime.memory import Array, as_aligned
from apc.runtime.processor import Processor


@dataclass(frozen=True, eq=False, repr=False)
class Compiled:
    processor: Processor
    interface: str
    """JSON, which `Interface.parse` reads."""
    code: bytes
    """An object file, or PTX."""
    constants: Array
    """Bytes: every weight, packed as the kernels read it."""
    signature: Interface = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "constants", as_aligned(self.constants))
        object.__setattr__(self, "signature", Interface.parse(self.interface))

    def initial_state(self) -> dict[str, Array]:
        return {
            spec.input.name: np.ndarray(
                spec.initial_shape, spec.input.dtype, self.constants, spec.offset
            )
            for spec in self.signature.state
        }
