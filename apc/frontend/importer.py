"""From a graph file to a module of `pd_op` ops.

Importing the packages `legacy`, `pir` and `control` registers their mappers.
"""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.utils.frontend import Frontend

from ap_dialects.errors import InvalidProgram, Unsupported
from apc.frontend.control.aliases import with_shared_writes
from apc.frontend.control.state import map_with_state
from apc.frontend.files.non_models import refuse_non_model
from apc.frontend.files.weight_files import locate_weights
from apc.frontend.legacy.reader import read_legacy
from apc.frontend.mappers import MAPPERS
from apc.frontend.pir.reader import read_pir
from apc.frontend.source import MAX_OPS, SourceOp, SourceProgram, every_op


def import_model(graph: Path, data: bytes | None = None) -> ModuleOp:
    """`data` is the content of the graph file, if it has been read already."""
    try:
        return import_program(_read(graph, graph.read_bytes() if data is None else data))
    except (InvalidProgram, Unsupported) as error:
        raise type(error)(f"{graph}: {error}") from error
    except (AttributeError, LookupError, OverflowError, TypeError, ValueError) as error:
        cause = "a field that Paddle always writes is absent or wrong"
        raise InvalidProgram(f"{graph}: it is damaged: {cause} ({error!r:.200})") from error
    except RecursionError:
        raise Unsupported(f"{graph}: it is nested too deeply") from None
    except MemoryError:
        raise Unsupported(f"{graph}: there is not enough memory for its constants") from None


def import_program(program: SourceProgram) -> ModuleOp:
    _refuse_unknown_ops(program)
    weights = locate_weights(program)
    return map_with_state(with_shared_writes(program), weights)


def _read(graph: Path, data: bytes) -> SourceProgram:
    refuse_non_model("it", data)
    program = (read_pir if graph.suffix.lower() == ".json" else read_legacy)(graph, data)
    backward = next((op for op in every_op(program.ops) if op.type.endswith("_grad")), None)
    if backward or not program.fetches:
        sign = f"it has the op {backward.type}" if backward else "it has no outputs"
        raise Unsupported(
            f"{sign}, so it is a training program, and those are not supported; "
            "export a model with paddle.jit.save"
        )
    count = sum(1 for _ in every_op(program.ops))
    if count > MAX_OPS:
        raise Unsupported(f"it has {count} ops, and the limit is {MAX_OPS}")
    return program


def _refuse_unknown_ops(program: SourceProgram) -> None:
    unknown = defaultdict[str, list[SourceOp]](list)
    for op in every_op(program.ops):
        if (program.format, op.type) not in MAPPERS:
            unknown[op.type].append(op)
    if unknown:
        lines = [
            f"  {first.label}" + (f" and {len(rest)} more" if rest else "")
            for first, *rest in unknown.values()
        ]
        way_out = "To add an op, register a mapper for it with `apc.frontend.mappers.maps`."
        raise Unsupported("\n".join(["these ops are not supported:", *lines, way_out]))


@dataclass(frozen=True)
class PaddleFrontend(Frontend):
    name = "pdmodel"

    def parse(self, ctx: Context, input: IO[bytes], input_name: str) -> ModuleOp:
        return import_model(Path(input_name), input.read())


@dataclass(frozen=True)
class PirFrontend(PaddleFrontend):
    name = "json"
