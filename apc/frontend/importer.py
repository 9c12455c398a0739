"""From a graph file to a module of `pd_op` ops."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.utils.frontend import Frontend

from ap_dialects.errors import InvalidProgram, Unsupported
from apc.frontend import legacy_mappers, pir_mappers
from apc.frontend.context import MappingContext
from apc.frontend.legacy_reader import read_legacy
from apc.frontend.mappers import MAPPERS
from apc.frontend.pir_reader import read_pir
from apc.frontend.source import SourceProgram
from apc.frontend.weight_files import locate_weights

_REGISTERING_MODULES = (legacy_mappers, pir_mappers)

MAX_OPS = 200_000


def import_model(graph: Path, data: bytes | None = None) -> ModuleOp:
    """`data` is the content of the graph file, if it has been read already."""
    try:
        program = _read(graph, graph.read_bytes() if data is None else data)
        _refuse_unknown_ops(program)
        context = MappingContext(program, locate_weights(program))
        for op in program.ops:
            MAPPERS[program.format, op.type].apply(context, op)
        return context.finish()
    except (InvalidProgram, Unsupported) as error:
        raise type(error)(f"{graph}: {error}") from error
    except (AttributeError, LookupError, OverflowError, TypeError, ValueError) as error:
        # The file parsed, but a field that Paddle always writes is absent or of another type.
        raise InvalidProgram(f"{graph}: it is damaged ({error!r})") from error


def _read(graph: Path, data: bytes) -> SourceProgram:
    if data.startswith(b"version https://git-lfs"):
        raise InvalidProgram("it is a Git LFS pointer; fetch the model with `git lfs pull`")
    program = (read_pir if graph.suffix == ".json" else read_legacy)(graph, data)
    if not program.fetches:
        raise InvalidProgram("it has no outputs, so it is not an inference model")
    if len(program.ops) > MAX_OPS:
        raise Unsupported(f"it has {len(program.ops)} ops, and the limit is {MAX_OPS}")
    return program


def _refuse_unknown_ops(program: SourceProgram) -> None:
    unknown = [op for op in program.ops if (program.format, op.type) not in MAPPERS]
    if unknown:
        counts, first = (
            Counter(op.type for op in unknown),
            {op.type: op for op in reversed(unknown)},
        )
        names = [
            first[kind].label + (f" and {n - 1} more" if n > 1 else "")
            for kind, n in counts.items()
        ]
        raise Unsupported(f"these ops are not supported: {'; '.join(names)}")


@dataclass(frozen=True)
class PaddleFrontend(Frontend):
    name = "pdmodel"

    def parse(self, ctx: Context, input: IO[bytes], input_name: str) -> ModuleOp:
        return import_model(Path(input_name), input.read())


@dataclass(frozen=True)
class PirFrontend(PaddleFrontend):
    name = "json"
