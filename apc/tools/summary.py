"""A compiled model in words, and as JSON. Imports no xDSL."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator

from apc.artifact import Artifact
from apc.runtime.interface import Interface, Launch, TensorSpec


def op_type(label: str) -> str:
    """`relu (op 7, output 'y')` is a `relu`."""
    return label.partition(" (")[0]


def kernel_type(launch: Launch) -> str:
    return launch.kernel.rpartition("_")[0]


def _op_counts(interface: Interface) -> dict[str, int]:
    labels = dict.fromkeys(label for launch in interface.launches for label in launch.ops)
    return dict(Counter(map(op_type, labels)).most_common())


def _kernel_counts(interface: Interface) -> dict[str, int]:
    return dict(Counter(map(kernel_type, interface.launches)).most_common())


def _data_dependent_sizes(interface: Interface) -> list[str]:
    """The symbols in the outputs' shapes that depend on the data."""
    sizes = " ".join(str(size) for spec in interface.public_outputs for size in spec.shape)
    names = re.findall(r"\b[^\W\d]\w*\b(?!\()", sizes)
    return [name for name in dict.fromkeys(names) if name not in interface.symbols]


def as_json(artifact: Artifact) -> dict[str, object]:
    def described(spec: TensorSpec) -> dict[str, object]:
        squeezed = {"squeezed": spec.squeezed} if spec.squeezed else {}
        return {"name": spec.name, "dtype": spec.dtype.name, "shape": spec.shape, **squeezed}

    variant = artifact.preferred
    interface = variant.signature
    return {
        "inputs": list(map(described, interface.public_inputs)),
        "outputs": list(map(described, interface.public_outputs)),
        "state": [described(spec.input) for spec in interface.state],
        "definitions": interface.definitions,
        "found_sizes": _data_dependent_sizes(interface),
        "conditions": [condition._asdict() for condition in interface.conditions],
        "op_counts": _op_counts(interface),
        "kernel_counts": _kernel_counts(interface),
        "launches": [{"kernel": launch.kernel, "ops": launch.ops} for launch in interface.launches],
        "target": {"name": artifact.processor.name, "features": artifact.processor.features},
        "targets": [other.processor.name for other in artifact.variants],
        "compiler_version": artifact.compiler_version,
        "source_hash": artifact.source_hash,
        "code_bytes": variant.code_bytes,
        "weight_bytes": variant.weights.size,
    }


def as_lines(artifact: Artifact) -> Iterator[str]:
    def counted(counts: dict[str, int]) -> list[str]:
        return [f"{count} {kind}" for kind, count in counts.items()]

    variant = artifact.preferred
    interface = variant.signature
    sections: dict[str, Iterable[object]] = {
        "Inputs": interface.public_inputs,
        "Outputs": [
            *interface.public_outputs,
            *(
                f"{spec.name} loses axis {axis} where that is 1"
                for spec in interface.outputs
                for axis in spec.squeezed
            ),
            *(f"{symbol} depends on the data" for symbol in _data_dependent_sizes(interface)),
        ],
        **({"State": [spec.input for spec in interface.state]} if interface.state else {}),
        "Conditions": [
            *(f"{symbol} stands for {size}" for symbol, size in interface.definitions.items()),
            *(f"{condition}: for {condition.origin}" for condition in interface.conditions),
        ],
        "Ops in the kernels": counted(_op_counts(interface)),
        "Kernels": counted(_kernel_counts(interface)),
        "Target": [
            f"{each.processor.name}: {each.code_bytes:,} bytes of code, "
            f"{each.weights.size:,} of weights"
            for each in artifact.variants
        ],
    }
    for title, lines in sections.items():
        yield f"{title}:"
        yield from (f"  {line}" for line in lines or ["none"])
