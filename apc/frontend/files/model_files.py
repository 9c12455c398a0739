"""Which files make up a model. Imports no xDSL, so that a cache hit stays quick."""

import glob
import json
import os
from pathlib import Path

from apc.runtime.errors import ModelError

_GRAPH_SUFFIXES = (".json", ".pdmodel")
_OLD_LAYOUTS = {
    "__model__": ("__params__", "__variables__", "params"),
    "model": ("params", "__params__"),
}
"""Paddle 1's names for a graph, and for its combined weights."""
_METADATA_PREFIX = "._"
"""macOS puts such a file beside each one that it copies to another file system."""
_ARCHIVE_SUFFIXES = (".tar", ".tgz", ".gz", ".zip")

MAX_GRAPH_BYTES = 512 << 20


def find_graph(path: Path) -> Path:
    """The graph file of a model that is given as a folder, a prefix or one of its files."""
    graph = _locate(path)
    if (size := graph.stat().st_size) > MAX_GRAPH_BYTES:
        raise ModelError(
            f"{graph} has {size} bytes, and the limit for a graph is {MAX_GRAPH_BYTES}; "
            "if it is an archive, unpack it first"
        )
    return graph


def is_pir(graph: Path) -> bool:
    """Whether a graph file is in Paddle 3's JSON format, and not in the legacy one."""
    return graph.suffix.lower() == ".json"


def _locate(path: Path) -> Path:
    if path.is_dir():
        return _graph_in(path)
    for name, weights in _OLD_LAYOUTS.items():
        if path.name in weights and path.is_file() and path.with_name(name).is_file():
            return path.with_name(name)
    if path.is_file() and path.suffix.lower() not in (".pdiparams", ".pdparams"):
        return path
    prefix = path.with_suffix("") if path.suffix.lower() == ".pdiparams" else path
    named = [_suffixed(prefix, suffix) for suffix in _GRAPH_SUFFIXES]
    if graphs := _graphs_among([file for file in named if file.is_file()]):
        return graphs[0]
    _refuse_checkpoints([path, _suffixed(path, ".pdparams")])
    if path.is_file():
        raise ModelError(f"{path} holds only weights, and {_listed(named, ' or ')} is missing")
    raise ModelError(f"there is no model at {path}")


def _suffixed(prefix: Path, suffix: str) -> Path:
    """With the suffix in capitals or mixed case, if only such a file is there."""
    usual = prefix.with_name(prefix.name + suffix)
    if is_file(usual):
        return usual
    any_case = "".join(f"[{letter}{letter.upper()}]" for letter in suffix)
    return min(prefix.parent.glob(glob.escape(prefix.name) + any_case), default=usual)


def entries_of(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if not path.name.startswith(_METADATA_PREFIX))


def _graph_in(folder: Path) -> Path:
    entries = entries_of(folder)
    graphs = _graphs_among([entry for entry in entries if _is_named_as_graph(entry)])
    if len({graph.with_suffix("") for graph in graphs}) > 1:
        raise ModelError(f"{folder} holds several models ({_listed(graphs)}); name the one to use")
    if graphs:
        return next(filter(is_pir, graphs), graphs[0])
    _refuse_checkpoints(entries)
    raise ModelError(
        f"{folder} holds no Paddle graph (a .json, .pdmodel or __model__ file){_hint(entries)}"
    )


def _hint(entries: list[Path]) -> str:
    """Where the model may be, in a folder that has no graph."""
    if inner := [entry for entry in entries if any(map(_is_named_as_graph, entry.glob("*")))]:
        return f"; try one of the folders in it ({_listed(inner)})"
    if archives := [entry for entry in entries if entry.suffix.lower() in _ARCHIVE_SUFFIXES]:
        return f"; unpack {_listed(archives, ' or ')} first"
    return ""


def _is_named_as_graph(path: Path) -> bool:
    return (path.suffix.lower() in _GRAPH_SUFFIXES or path.name in _OLD_LAYOUTS) and path.is_file()


def _graphs_among(files: list[Path]) -> list[Path]:
    """Other JSON files, such as a tokenizer's, often lie beside a model. A lone one that is not
    JSON at all is kept, so that its reader can say what is wrong with it."""

    def is_graph(file: Path) -> bool:
        if not is_pir(file):
            return True
        if combined_weights(file) and _suffixed(file.with_suffix(""), ".pdmodel") not in files:
            return True
        if file.stat().st_size > MAX_GRAPH_BYTES:
            return len(files) == 1
        try:
            return json.loads(file.read_bytes())["base_code"]["magic"] == "pir"
        except (LookupError, TypeError):
            return False
        except (RecursionError, ValueError):
            return len(files) == 1

    return list(filter(is_graph, files))


def _refuse_checkpoints(paths: list[Path]) -> None:
    for path in paths:
        if path.suffix.lower() == ".pdparams" and path.is_file():
            raise ModelError(
                f"{path} is a training checkpoint; export a model with paddle.jit.save"
            )


def _listed(paths: list[Path], separator: str = ", ") -> str:
    return separator.join(path.name for path in paths)


def weights_path(graph: Path) -> Path:
    """Where the file with all the weights belongs."""
    if graph.name in _OLD_LAYOUTS:
        paths = [graph.with_name(name) for name in _OLD_LAYOUTS[graph.name]]
        return next(filter(Path.is_file, paths), paths[0])
    return _suffixed(graph.with_suffix(""), ".pdiparams")


def combined_weights(graph: Path) -> Path | None:
    path = weights_path(graph)
    return path if path.is_file() else None


def has_separate_weights(graph: Path) -> bool:
    """Whether each weight is a file beside the graph, under its own name."""
    return graph.name in _OLD_LAYOUTS and combined_weights(graph) is None


def separate_weight(graph: Path, name: str) -> Path | None:
    """None if the name leads out of the model's folder."""
    return None if Path(name).anchor or ".." in Path(name).parts else graph.parent / name


def is_file(path: Path) -> bool:
    """Unlike `Path.is_file`, false for a name that is too long."""
    return os.path.isfile(path)  # noqa: PTH113


def files_of(graph: Path) -> list[Path]:
    """Every file that the model is read from."""
    if not has_separate_weights(graph):
        return [file for file in (graph, combined_weights(graph)) if file]
    from apc.frontend import schema  # protobuf takes long to import, and few models need it here

    try:
        blocks = schema.parse("Program", graph.read_bytes()).blocks
    except schema.DecodeError:
        return [graph]
    names = schema.weights(blocks[0]) if blocks else {}
    # protobuf gives bytes for a name that is not UTF-8.
    paths = [separate_weight(graph, name) for name in names if type(name) is str]
    return [graph, *(path for path in paths if path and is_file(path))]
