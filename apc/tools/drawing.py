"""A fused program for Graphviz: a box for each fusion, and an arrow for each tensor in memory."""

import html
import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

from xdsl.dialects.builtin import ModuleOp, TensorType
from xdsl.ir import Block, Operation, SSAValue
from xdsl.traits import IsTerminator

from ap_dialects import ap
from ap_dialects.program import input_names, main_of, output_names, return_of
from ap_dialects.shape_manager import ShapeManager
from ap_dialects.support.locations import origins
from ap_dialects.tensors import FLOAT32, dtype_of, shape_of
from apc.runtime.interface import Interface, Launch
from apc.tools.names import printable
from apc.tools.summary import kernel_type, op_type

_COLOURS = ["#cfe2f3", "#d9ead3", "#fce5cd", "#e4d7f0", "#fff2cc", "#f4cccc", "#d0ece8", "#e6e0d4"]
_EDGE_OF_MODEL = "#444444"
_PLAIN = "#e4e4e4"
_LINE_LENGTH = 44
_MOST_LINES = 5
_LONGEST_SIZE = 6
"""A longer expression gets a number, which the legend explains."""

_STYLE = """\
graph [fontname=Helvetica, fontsize=11, ranksep=0.25, nodesep=0.3, labeljust=l, pad=0.2]
node [fontname=Helvetica, fontsize=11, shape=plain]
edge [color="#666666", arrowsize=0.6]"""
_TABLE = 'color="#888888" cellborder="0" cellspacing="0" cellpadding="3"'


def graphviz(module: ModuleOp, interface: Interface) -> str:
    lines = _Drawing(module, interface).lines()
    return "\n".join(["digraph model {", _STYLE, *lines, "}\n"])


def _text(text: str) -> str:
    """For an HTML-like label, in which Graphviz also expands backslashes."""
    lines = textwrap.wrap(printable(text), _LINE_LENGTH, max_lines=_MOST_LINES, placeholder=" ...")
    return "<br/>".join(html.escape(line).replace("\\", "\\\\") for line in lines) or " "


def _box(title: str, colour: str, body: str, notes: Iterable[str]) -> str:
    ink = "white" if colour == _EDGE_OF_MODEL else "black"
    rows = [f'<td bgcolor="{colour}"><font color="{ink}"><b>{_text(title)}</b></font></td>']
    if body:
        rows.append(f"<td>{_text(body)}</td>")
    rows += [f'<td><font point-size="9" color="#555555">{_text(n)}</font></td>' for n in notes]
    cells = "".join(f"<tr>{row}</tr>" for row in rows)
    return f"[label=<<table {_TABLE}>{cells}</table>>]"


def _launches(main: Operation, interface: Interface) -> dict[ap.FusionOp, list[Launch]]:
    """A launch names the Paddle ops of its fusion, but several fusions may share those."""
    fusions = defaultdict[tuple[str, ...], list[ap.FusionOp]](list)
    launches = defaultdict[tuple[str, ...], list[Launch]](list)
    for op in main.walk():
        if isinstance(op, ap.FusionOp):
            fusions[tuple(origins(op.location))].append(op)
    for launch in interface.launches:
        launches[tuple(launch.ops)].append(launch)
    matched: dict[ap.FusionOp, list[Launch]] = {}
    for ops, sharing in fusions.items():
        shared = launches[ops]
        ends = [end for end, launch in enumerate(shared, 1) if launch.ends_fusion]
        if len(ends) != len(sharing):  # the work is 0 where it depends on data
            ends = [len(shared)] if len(sharing) == 1 else range(1, len(shared) + 1)
        if len(ends) == len(sharing):
            parts = (shared[start:end] for start, end in pairwise([0, *ends]))
            matched.update(zip(sharing, parts, strict=True))
    return matched


class _Drawing:
    def __init__(self, module: ModuleOp, interface: Interface) -> None:
        self.main = main_of(module)
        self.names = ShapeManager.load(module).names
        self.launches = _launches(self.main, interface)
        kinds = Counter(map(kernel_type, interface.launches)).most_common(len(_COLOURS))
        self.colours = {kind: colour for (kind, _), colour in zip(kinds, _COLOURS, strict=False)}
        self.sources: dict[SSAValue, str] = {}
        self.edges: dict[tuple[str, str], None] = {}
        self.legend: dict[str, str] = {}
        self.count = 0

    def lines(self) -> Iterator[str]:
        for name, value in zip(input_names(self.main), self.main.args, strict=True):
            yield self.node(name, _EDGE_OF_MODEL, makes=[value])
        yield from self.block(self.main.body.block)
        for name, value in zip(output_names(self.main), return_of(self.main).operands, strict=True):
            yield self.node(name, _EDGE_OF_MODEL, reads=[value])
        if self.legend:
            legend = (f"{number} = {size}" for size, number in self.legend.items())
            yield f"legend {_box('Sizes', _PLAIN, '', legend)}"
        yield from (f"{source} -> {user}" for source, user in self.edges)

    def block(self, block: Block) -> Iterator[str]:
        """Weights, and whatever else is made from nothing, are left out."""
        for op in block.ops:
            if isinstance(op, ap.FusionOp):
                yield self.fusion(op)
            elif isinstance(op, ap.ControlOp):
                yield from self.control_flow(op)
            elif op.operands and not op.has_trait(IsTerminator):
                yield self.node(op.name, _PLAIN, _ops(op), op.operands, op.results)

    def fusion(self, op: ap.FusionOp) -> str:
        launches = self.launches.get(op, [])
        title = " + ".join(launch.kernel for launch in launches) or op.name
        colour = self.colours.get(kernel_type(launches[-1]), _PLAIN) if launches else _PLAIN
        return self.node(title, colour, _ops(op), op.operands, op.results)

    def control_flow(self, op: ap.ControlOp) -> Iterator[str]:
        """A frame with a node where it starts, a frame for each block, and a node for its results.
        What a block only reads comes straight from where it is made."""
        yield f'subgraph cluster{self.count} {{ style=rounded; color="#888888"; label=""'
        yield self.node(op.name, _PLAIN, reads=op.operands[: op.TESTS + op.carried])
        start = f"n{self.count}"
        titles = ["then", "else"] if len(op.blocks) > 1 else ["body"]
        for title, block in zip(titles, op.blocks, strict=True):
            self.sources |= dict.fromkeys(block.args[: op.carried], start)
            self.sources |= {a: self.sources[v] for a, v in op.captures(block) if v in self.sources}
            yield f"subgraph cluster_{start}_{title} {{ style=dashed; label={title}"
            yield from self.block(block)
            yield "}"
        yielded = [
            value for block in op.blocks if block.last_op for value in block.last_op.operands
        ]
        yield self.node(f"end of {op.name}", _PLAIN, reads=yielded, makes=op.results)
        self.edges[start, f"n{self.count}"] = None
        yield "}"

    def node(
        self,
        title: str,
        colour: str,
        body: str = "",
        reads: Sequence[SSAValue] = (),
        makes: Sequence[SSAValue] = (),
    ) -> str:
        self.count += 1
        name = f"n{self.count}"
        self.edges |= {(self.sources[v], name): None for v in reads if v in self.sources}
        self.sources |= dict.fromkeys(makes, name)
        tensors = [value for value in makes if isinstance(value.type, TensorType)]
        return f"{name} {_box(title, colour, body, map(self.type_of, tensors))}"

    def type_of(self, value: SSAValue) -> str:
        def brief(size: str) -> str:
            if len(size) <= _LONGEST_SIZE or size.isidentifier() or size.isdigit():
                return size
            return self.legend.setdefault(size, f"#{len(self.legend) + 1}")

        sizes = ", ".join(brief(size.python(self.names)) for size in shape_of(value))
        return f"[{sizes}]" if dtype_of(value) == FLOAT32 else f"{dtype_of(value)} [{sizes}]"


def _ops(op: Operation) -> str:
    counts = Counter(map(op_type, origins(op.location)))
    times = "\N{MULTIPLICATION SIGN}"
    return ", ".join(f"{kind}{times}{n}" if n > 1 else kind for kind, n in counts.items())
