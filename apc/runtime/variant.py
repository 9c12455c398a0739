"""A model as it is compiled for one target, before it is loaded."""

from collections.abc import Sequence

import numpy as np

from apc.runtime.errors import UnsupportedError
from apc.runtime.image import Image
from apc.runtime.interface import Interface
from apc.runtime.memory import Array
from apc.runtime.processor import HOST_ARCHITECTURE, Processor
from apc.runtime.weights import Weights


class Variant:
    def __init__(
        self,
        processor: Processor,
        interface: str,
        weights: Weights,
        images: Sequence[Image] = (),
        ptx: str = "",
    ) -> None:
        """`interface` is JSON. For a CPU, the one image is the model's code. A GPU's kernels are
        `ptx`, and its images are code for the host, one for each architecture."""
        self.processor = processor
        self.interface = interface
        self.signature = Interface.parse(interface)
        self.weights = weights
        self.images = tuple(images)
        self.ptx = ptx

    @property
    def code_bytes(self) -> int:
        return len(self.ptx) + sum(len(image.code) for image in self.images)

    def host_image(self) -> Image:
        for image in self.images:
            if image.architecture == HOST_ARCHITECTURE:
                return image
        raise UnsupportedError(f"the model has no code for {HOST_ARCHITECTURE}")

    def initial_state(self) -> dict[str, Array]:
        return {
            spec.input.name: np.ndarray(
                spec.initial_shape,
                spec.input.dtype,
                self.weights.block,
                self.weights.extents[spec.weight].offset,
            )
            for spec in self.signature.state
        }
