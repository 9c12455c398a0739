"""Einstein summation, as views and matrix products."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ap_dialects import pd_op
from ap_dialects.errors import InvalidProgram
from ap_dialects.expr import Expr, expr, product
from ap_dialects.tensors import MAX_RANK
from ap_passes.decompose.registry import decomposes
from ap_passes.decompose.rules.products import matmul
from ap_passes.tracing.tensor import Tensor

_UNNAMED = "".join(map(chr, range(MAX_RANK)))
"""Labels for the axes that `...` stands for. They are aligned from the end."""


class _Term(NamedTuple):
    tensor: Tensor
    labels: str

    def arranged(self, labels: str) -> Tensor:
        """With one axis for each label. Axes that share a label give their diagonal."""
        shape = [self.tensor.shape[self.labels.index(label)] for label in labels]
        return self.tensor.view(lambda i: [i[labels.index(own)] for own in self.labels], shape)

    def keeping(self, wanted: str) -> "_Term":
        """Summed over every other label."""
        distinct = "".join(dict.fromkeys(self.labels))
        axes = [axis for axis, label in enumerate(distinct) if label not in wanted]
        summed = self.arranged(distinct).reduce("add", axes).squeeze(axes)
        return _Term(summed, "".join(label for label in distinct if label in wanted))


def _spelled_out(labels: str, unnamed: int) -> str:
    return labels.replace("...", _UNNAMED[MAX_RANK - unnamed :])


def _parse(equation: str, xs: Sequence[Tensor]) -> tuple[list[str], str]:
    operands, arrow, result = equation.replace(" ", "").partition("->")
    pairs = list(zip(operands.split(","), xs, strict=True))
    unnamed = [x.rank - len(labels.replace("...", "")) for labels, x in pairs]
    inputs = [_spelled_out(labels, n) for (labels, _), n in zip(pairs, unnamed, strict=True)]
    if not arrow:
        result = "..." + "".join(
            sorted(c for c in operands if c.isalpha() and operands.count(c) == 1)
        )
    if list(map(len, inputs)) != [x.rank for x in xs]:
        raise InvalidProgram(f"the equation {equation} does not fit the ranks of its operands")
    return inputs, _spelled_out(result, max(unnamed))


def _contract(left: _Term, right: _Term, wanted: str, sizes: Mapping[str, Expr]) -> _Term:
    left, right = left.keeping(wanted + right.labels), right.keeping(wanted + left.labels)
    batch = "".join(c for c in left.labels if c in right.labels and c in wanted)
    depth = "".join(c for c in left.labels if c in right.labels and c not in wanted)
    rows = "".join(c for c in left.labels if c not in right.labels)
    columns = "".join(c for c in right.labels if c not in left.labels)

    def matrices(term: _Term, first: str, second: str) -> Tensor:
        merged = [product(map(sizes.__getitem__, group)) for group in (*batch, first, second)]
        return term.arranged(batch + first + second).reshape(merged)

    a, b, labels = (
        matrices(left, rows, depth),
        matrices(right, depth, columns),
        batch + rows + columns,
    )
    return _Term((matmul(a, b) if depth else a * b).reshape(sizes[c] for c in labels), labels)


@decomposes(pd_op.EinsumOp)
def einsum(xs: Sequence[Tensor], *, equation: str) -> Tensor:
    """A named axis broadcasts only where its size is the constant 1."""
    (inputs, result), tracer = _parse(equation, xs), xs[0].tracer
    sizes: dict[str, Expr] = {}
    for x, labels in zip(xs, inputs, strict=True):
        for label, size in zip(labels, x.shape, strict=True):
            known = sizes.get(label, expr(1))
            if label in _UNNAMED or 1 in (known, size):
                [sizes[label]] = tracer.broadcast((known,), (size,))
            else:
                sizes[label] = tracer.equal(known, size)

    def term(x: Tensor, labels: str) -> _Term:
        return _Term(x.expand(sizes[label] for label in labels), labels)

    total, *rest = map(term, xs, inputs)
    for number, other in enumerate(rest, 2):
        total = _contract(total, other, result + "".join(inputs[number:]), sizes)
    return total.keeping(result).arranged(result)


@decomposes(pd_op.BilinearOp)
def bilinear(x: Tensor, y: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    forms = einsum([x, weight, y], equation="ni,oij,nj->no")
    return forms + bias if bias else forms
