"""Compares a model's outputs with a reference's, over several runs."""

import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Unpack, get_args

from numpy.typing import ArrayLike
from xdsl.dialects.builtin import ModuleOp

from ap_dialects.tensors import Array
from apc.driver import api
from apc.driver.compiler import public_errors
from apc.frontend.files.model_files import find_graph
from apc.model import Model
from apc.runtime.errors import Error, InputError, UnsupportedError
from apc.verify.inputs import run_on_some_input
from apc.verify.probes import probe
from apc.verify.references import has_paddle, is_paddle_model, reference_outputs
from apc.verify.report import Output, ReferenceName, Report, Tolerance, difference
from apc.verify.search import Search

RUNS = 3
"""State that is lost shows in the second run, or in the third if it passes through other state."""


def verify(
    model: api.Source,
    feed: Mapping[str, ArrayLike] | None = None,
    *,
    shapes: Mapping[str, Sequence[int]] | None = None,
    against: ReferenceName | None = None,
    tolerance: float | None = None,
    target: str = "cpu",
    threads: int | None = None,
    **options: Unpack[api.Options],
) -> Report:
    """Compile a model as `apc.compile` does, and compare it with Paddle or the interpreter.

    An input that `feed` lacks is made up, with its entry in `shapes` if it has one. `against`
    defaults to Paddle if that is installed and can run the model. `tolerance` bounds the relative
    L2 error of each result.
    """
    references = get_args(ReferenceName)
    if against is not None and against not in references:
        raise UnsupportedError(f"the reference '{against}' is not one of {', '.join(references)}")
    if tolerance is not None and not tolerance >= 0:
        raise InputError(f"the tolerance is {tolerance}, but must not be negative")
    compile = partial(api.compile, target=target, threads=threads, **options)
    compiled = compile(model)
    inputs, results = run_on_some_input(compiled, feed or {}, shapes or {}, RUNS)
    source = model if isinstance(model, ModuleOp) else find_graph(Path(model))
    reference, expected, notes = _run_reference(source, inputs, against)
    limit = Tolerance(tolerance, options.get("precision", "float32"))

    def report_on(run: int) -> Report:
        outputs: list[Output] = []
        for spec, result, wanted in zip(compiled.outputs, results[run], expected[run], strict=True):
            distance = difference(result, wanted)
            outputs.append(Output(spec.name, distance, distance.error <= limit.of(wanted)))
        return Report(reference, inputs, outputs, notes=notes, run=run + 1)

    reports = list(map(report_on, range(RUNS)))
    report = next((report for report in reports if not report.agrees), reports[-1])
    if report.agrees:
        return report
    return _with_divergence(report, source, compile, limit)


def _run_reference(
    source: Path | ModuleOp, inputs: dict[str, Array], against: ReferenceName | None
) -> tuple[ReferenceName, list[list[Array]], tuple[str, ...]]:
    """The reference, the outputs of its runs, and a note if Paddle was tried and failed."""
    if against is not None:
        return against, reference_outputs(against, source, inputs, RUNS), ()
    notes: tuple[str, ...] = ()
    if is_paddle_model(source) and has_paddle():
        try:
            return "paddle", reference_outputs("paddle", source, inputs, RUNS), ()
        except UnsupportedError as error:
            notes = (str(error),)
    return "interpreter", reference_outputs("interpreter", source, inputs, RUNS), notes


def _with_divergence(
    report: Report,
    source: Path | ModuleOp,
    compile: Callable[[ModuleOp], Model],
    tolerance: Tolerance,
) -> Report:
    """The report with the first op that differs, or with a note on why none can be named."""
    reason = "each op agrees once the model is changed to show its results"
    try:
        with tempfile.TemporaryDirectory() as folder:
            with public_errors():
                probed = probe(source, Path(folder))
            # State carries a fault into later runs, so the op may differ before an output does.
            for runs in range(1, report.run + 1):
                search = Search(probed, report.reference, report.inputs, runs, compile, tolerance)
                if divergence := search.first_divergence():
                    return replace(report, divergence=divergence)
    except Error as error:
        reason = str(error)
    return replace(report, notes=(*report.notes, f"No op can be named: {reason}."))
