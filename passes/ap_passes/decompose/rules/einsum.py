"""Einstein summation, as views and matmuls."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ap_dialects import pd_op
from ap_dialects.errors import InvalidProgram
from ap_dialects.expr import Expr, expr, product
from ap_dialects.tensors import MAX_RANK
from ap_passes.decompose.registry import decomposes
from ap_passes.decompose.rules.linear_algebra import matmul
from ap_passes.tracing.tensor import Tensor

_ELLIPSIS_LABELS = "".join(map(chr, range(MAX_RANK)))
"""Labels for the axes that `...` stands for. They are aligned from the end."""


class _Term(NamedTuple):
    tensor: Tensor
    labels: str
    """One for each axis."""

    def arranged(self, labels: str) -> Tensor:
        """The tensor with these axes. Axes that share a label give their diagonal."""
        shape = [self.tensor.shape[self.labels.index(label)] for label in labels]
        return self.tensor.view(lambda i: [i[labels.index(label)] for label in self.labels], shape)

    def summed_to(self, kept: str) -> "_Term":
        """The sum over every label but these."""
        distinct = "".join(dict.fromkeys(self.labels))
        axes = [axis for axis, label in enumerate(distinct) if label not in kept]
        summed = self.arranged(distinct).reduce("add", axes).squeeze(axes)
        return _Term(summed, "".join(label for label in distinct if label in kept))


def _without_ellipsis(labels: str, ellipsis_rank: int) -> str:
    return labels.replace("...", _ELLIPSIS_LABELS[MAX_RANK - ellipsis_rank :])


def _parse(equation: str, xs: Sequence[Tensor]) -> tuple[list[_Term], str]:
    """The operands with their labels, and the result's labels."""
    operands, arrow, result = equation.replace(" ", "").partition("->")
    if not arrow:  # the result has the labels that occur once, in alphabetical order
        single = [label for label in operands if label.isalpha() and operands.count(label) == 1]
        result = "..." + "".join(sorted(single))
    terms: list[_Term] = []
    ellipsis_ranks: list[int] = []
    for labels, x in zip(operands.split(","), xs, strict=True):
        ellipsis_rank = x.rank - len(labels.replace("...", ""))
        ellipsis_ranks.append(ellipsis_rank)
        terms.append(_Term(x, _without_ellipsis(labels, ellipsis_rank)))
    if any(len(labels) != x.rank for x, labels in terms):
        raise InvalidProgram(f"the equation {equation} does not fit the ranks of its operands")
    return terms, _without_ellipsis(result, max(ellipsis_ranks))


def _label_sizes(terms: Sequence[_Term]) -> dict[str, Expr]:
    """A named axis broadcasts only where its size is the constant 1."""
    sizes: dict[str, Expr] = {}
    for x, labels in terms:
        for label, size in zip(labels, x.shape, strict=True):
            known = sizes.get(label, expr(1))
            if label in _ELLIPSIS_LABELS or 1 in (known, size):
                [sizes[label]] = x.tracer.broadcast((known,), (size,))
            else:
                sizes[label] = x.tracer.equal(known, size)
    return sizes


def _contract(left: _Term, right: _Term, kept: str, sizes: Mapping[str, Expr]) -> _Term:
    """The product of two terms, summed over the labels that are not kept, as a batched matmul."""
    left, right = left.summed_to(kept + right.labels), right.summed_to(kept + left.labels)
    shared = [label for label in left.labels if label in right.labels]
    batch = "".join(label for label in shared if label in kept)
    depth = "".join(label for label in shared if label not in kept)
    rows = "".join(label for label in left.labels if label not in shared)
    columns = "".join(label for label in right.labels if label not in shared)

    def shape(labels: str) -> list[Expr]:
        return [sizes[label] for label in labels]

    def as_matrices(term: _Term, outer: str, inner: str) -> Tensor:
        merged = [*shape(batch), product(shape(outer)), product(shape(inner))]
        return term.arranged(batch + outer + inner).reshape(merged)

    a = as_matrices(left, rows, depth)
    b = as_matrices(right, depth, columns)
    result = matmul(a, b) if depth else a * b
    labels = batch + rows + columns
    return _Term(result.reshape(shape(labels)), labels)


@decomposes(pd_op.EinsumOp)
def einsum(xs: Sequence[Tensor], *, equation: str) -> Tensor:
    """Contracts the operands from left to right."""
    terms, result_labels = _parse(equation, xs)
    sizes = _label_sizes(terms)
    result, *pending = (_Term(x.expand(sizes[c] for c in labels), labels) for x, labels in terms)
    while pending:
        term = pending.pop(0)
        still_needed = result_labels + "".join(later.labels for later in pending)
        result = _contract(result, term, still_needed, sizes)
    return result.summed_to(result_labels).arranged(result_labels)


@decomposes(pd_op.BilinearOp)
def bilinear(x: Tensor, y: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    forms = einsum([x, weight, y], equation="ni,oij,nj->no")
    return forms + bias if bias else forms
