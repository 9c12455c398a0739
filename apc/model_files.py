"""Which files make up a model. Imports no xDSL, so that a cache hit stays quick."""

from pathlib import Path

from apc.runtime.errors import ModelError

_GRAPH_SUFFIXES = (".json", ".pdmodel")
_OLD_GRAPH, _OLD_WEIGHTS = "__model__", "__params__"


def find_graph(path: Path) -> Path:
    """The graph file of a model that is given as a folder, a prefix or that file."""
    if path.is_dir():
        return _graph_in(path)
    if path.suffix == ".pdparams":
        raise ModelError(f"{path} is a training checkpoint; export a model with paddle.jit.save")
    prefix = path.with_suffix("") if path.suffix == ".pdiparams" else path
    for candidate in (prefix, *(prefix.with_name(prefix.name + s) for s in _GRAPH_SUFFIXES)):
        if candidate.is_file():
            return candidate
    raise ModelError(f"there is no model at {path}")


def _graph_in(folder: Path) -> Path:
    graphs = [
        file
        for file in sorted(folder.iterdir())
        if (file.suffix in _GRAPH_SUFFIXES or file.name == _OLD_GRAPH) and file.name[:2] != "._"
    ]
    # Other JSON files, such as a tokenizer's, often lie beside a model.
    graphs = [graph for graph in graphs if combined_weights(graph)] or graphs
    if not graphs:
        raise ModelError(f"{folder} holds no .json, .pdmodel or {_OLD_GRAPH} file")
    if len({graph.stem for graph in graphs}) > 1:
        names = ", ".join(graph.name for graph in graphs)
        raise ModelError(f"{folder} holds several models ({names}); name the one to use")
    return graphs[0]


def combined_weights(graph: Path) -> Path | None:
    """The file with all the weights, if there is one."""
    old = graph.name == _OLD_GRAPH
    path = graph.with_name(_OLD_WEIGHTS) if old else graph.with_suffix(".pdiparams")
    return path if path.is_file() else None


def has_separate_weights(graph: Path) -> bool:
    """Whether each weight is a file beside the graph, under its own name."""
    return graph.name == _OLD_GRAPH and combined_weights(graph) is None


def files_of(graph: Path) -> list[Path]:
    """Every file that the model may be read from."""
    if has_separate_weights(graph):
        return sorted(file for file in graph.parent.rglob("*") if file.is_file())
    return [file for file in (graph, combined_weights(graph)) if file]
