"""A compiled model and its `.apc` file: see docs/reference/apc-format.md."""

import io
import json
import mmap
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, BinaryIO

import numpy as np

from apc import __version__
from apc.runtime.container import MAGIC, Archive, Damaged, write_archive
from apc.runtime.errors import Error, ModelError, UnsupportedError
from apc.runtime.image import STUB_BYTES, Image
from apc.runtime.memory import ALIGNMENT, Array, as_aligned, new_pages
from apc.runtime.processor import Processor, cannot_run
from apc.runtime.variant import Variant
from apc.runtime.weights import Extent, Weights, lay_out

VERSION = 2
SUFFIX = ".apc"

_WEIGHTS = "weights.bin"
_MANIFEST = "manifest.json"


class Artifact:
    """Made by `apc.build`: a model, compiled for one target or several. It need not run on this
    machine."""

    def __init__(
        self,
        variants: Sequence[Variant],
        source_hash: str | None = None,
        compiler_version: str | None = __version__,
    ) -> None:
        """`source_hash` identifies the files that the model was read from, if there were any."""
        self.variants = tuple(variants)
        self.source_hash = source_hash
        self.compiler_version = compiler_version

    @property
    def preferred(self) -> Variant:
        """The variant that this machine would load, or the first if it can load none."""
        try:
            return self.choose()
        except UnsupportedError:
            return self.variants[0]

    @property
    def processor(self) -> Processor:
        return self.preferred.processor

    def choose(self, target: str | None = None) -> Variant:
        """The variant of that name, or for `cpu` the best that this machine's CPU runs. With no
        target it is that too, or else the GPU's if there is no other."""
        by_name = {variant.processor.name: variant for variant in self.variants}
        for_cpus = [variant for variant in self.variants if not variant.processor.is_gpu]
        if target in by_name:
            return by_name[target]
        if target is None and not for_cpus:
            return self.variants[0]
        if target not in (None, "cpu") or not for_cpus:
            raise UnsupportedError(f"it has no code for {target}, only for {', '.join(by_name)}")
        runnable = [variant for variant in for_cpus if not variant.processor.obstacle()]
        if not runnable:
            raise cannot_run(variant.processor for variant in for_cpus)
        # Each level of an architecture has all the features of those below it.
        return max(runnable, key=lambda variant: len(variant.processor.features))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write an `.apc` file, whole or not at all."""
        from apc.array_files import output_file  # loading a model does without its imports

        with output_file(path) as file:
            self._write(file)

    @staticmethod
    def read(path: str | os.PathLike[str], *, mapped: bool = False) -> "Artifact":
        """Read and check an `.apc` file. None of its code is run. `mapped` is as for `apc.load`."""
        try:
            with open(os.fspath(path), "rb") as file:  # noqa: PTH123
                start = file.read(len(MAGIC))
                if start != MAGIC:
                    cause = "is not an .apc file" if start else "is empty"
                    raise ModelError(f"{path} {cause}; make one with apc build")
                return _unpack(_mapping(file) if mapped else _copy(file), path)
        except MemoryError:
            raise ModelError(f"there is not enough memory to read {path}") from None
        except OSError as error:
            raise ModelError(f"cannot read {path}: {error.strerror}") from error

    def __reduce__(self) -> tuple[Callable[[bytes], "Artifact"], tuple[bytes]]:
        """As its file, so that the other side checks the version."""
        file = io.BytesIO()
        self._write(file)
        return from_bytes, (file.getvalue(),)

    def _write(self, file: BinaryIO) -> None:
        arrays = [array for variant in self.variants for array in variant.weights.arrays()]
        extents, distinct = lay_out(arrays)
        remaining = iter(extents)
        described: list[object] = []
        members: dict[str, bytes] = {}
        for variant in self.variants:
            own_extents = list(islice(remaining, len(variant.weights.extents)))
            described.append(_describe(variant, own_extents))
            members |= _members(variant)
        manifest = {
            "format": "apc",
            "version": VERSION,
            "compiler_version": self.compiler_version,
            "source_hash": self.source_hash,
            "variants": described,
        }
        members = {_MANIFEST: json.dumps(manifest).encode(), **members}
        write_archive(file, _WEIGHTS, _padded(distinct), members)


def from_bytes(data: bytes) -> Artifact:
    """Pickles name this function."""
    return _unpack(memoryview(data), "the pickled model")


def _interface_member(processor: Processor) -> str:
    return f"{processor.name}/interface.json"


def _image_member(processor: Processor, architecture: str) -> str:
    return f"{processor.name}/{architecture}.bin"


def _ptx_member(processor: Processor) -> str:
    return f"{processor.name}/kernels.ptx"


def _describe(variant: Variant, extents: Sequence[Extent]) -> dict[str, object]:
    images = [
        {"architecture": image.architecture, "exports": image.exports, "imports": image.imports}
        for image in variant.images
    ]
    return {"target": variant.processor._asdict(), "images": images, "weights": extents}


def _members(variant: Variant) -> dict[str, bytes]:
    processor = variant.processor
    members = {_interface_member(processor): variant.interface.encode()}
    for image in variant.images:
        members[_image_member(processor, image.architecture)] = image.code
    if processor.is_gpu:
        members[_ptx_member(processor)] = variant.ptx.encode()
    return members


def _padded(weights: Mapping[Extent, Array]) -> Iterator[bytes | memoryview]:
    for extent, array in weights.items():
        yield array.data
        yield bytes(-extent.size % ALIGNMENT)


def _mapping(file: BinaryIO) -> memoryview:
    return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))


def _copy(file: io.BufferedReader) -> memoryview:
    """It starts at a page, so the weights are aligned where they land."""
    pages = memoryview(new_pages(os.fstat(file.fileno()).st_size))
    file.seek(0)
    return pages[: file.readinto(pages)].toreadonly()


def _unpack(data: memoryview, name: object) -> Artifact:
    try:
        archive = Archive(data)
        if _MANIFEST not in archive:
            raise ModelError(f"{name} is damaged or is not an .apc file: it has no {_MANIFEST}")
        manifest = json.loads(bytes(archive.read(_MANIFEST)))
        if manifest["format"] != "apc":
            raise ModelError(f"{name} is not an .apc file")
        if manifest["version"] not in (1, VERSION):
            raise UnsupportedError(
                f"{name} has format version {manifest['version']}, and this release reads up to "
                f"version {VERSION}; upgrade ap-dialects, or build the file again"
            )
        block = as_aligned(np.frombuffer(archive.read(_WEIGHTS), np.uint8))
        if manifest["version"] == 1:
            return _migrated(archive, manifest, block, name)
        variants = [_variant(archive, entry, block) for entry in manifest["variants"]]
        if not variants:
            raise Damaged("it has no code")
        return Artifact(variants, manifest["source_hash"], manifest["compiler_version"])
    except Damaged as error:
        raise ModelError(f"{name} is damaged: {error}") from None
    except (AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        raise ModelError(f"{name} is damaged: its description is malformed ({error!r})") from None


def _migrated(archive: Archive, manifest: Any, block: Array, name: object) -> Artifact:
    try:
        from apc.driver.migration import from_version_1

        return Artifact([from_version_1(archive, manifest, block)], compiler_version=None)
    except ImportError as error:
        raise UnsupportedError(
            f"{name} has format version 1, which needs {error.name}; install ap-dialects with its "
            "dependencies. Saving the model there gives a file that needs only NumPy"
        ) from None
    except Error as error:
        raise type(error)(f"{name}: {error}") from None


def _variant(archive: Archive, entry: Any, block: Array) -> Variant:
    target = entry["target"]
    features = tuple(map(str, target["features"]))
    processor = Processor(
        str(target["name"]), str(target["architecture"]), features, target["system"]
    )
    extents = tuple(Extent(int(offset), int(size)) for offset, size in entry["weights"])
    for offset, size in extents:
        if offset % ALIGNMENT or not 0 <= offset <= offset + size <= block.size:
            raise Damaged(f"a weight is misplaced in its {_WEIGHTS}")
    return Variant(
        processor,
        str(archive.read(_interface_member(processor)), "utf-8"),
        Weights(block, extents),
        [_image(archive, processor, image) for image in entry["images"]],
        str(archive.read(_ptx_member(processor)), "utf-8") if processor.is_gpu else "",
    )


def _image(archive: Archive, processor: Processor, entry: Any) -> Image:
    member = _image_member(processor, entry["architecture"])
    code = bytes(archive.read(member))
    exports = {str(name): int(offset) for name, offset in entry["exports"].items()}
    imports = tuple(map(str, entry["imports"]))
    functions = range(STUB_BYTES * len(imports), len(code))
    if not exports or not all(offset in functions for offset in exports.values()):
        raise Damaged(f"its {member} does not hold the functions that it should")
    return Image(entry["architecture"], code, exports, imports)
