"""Compares a model's outputs with a judge's, and searches for the first op that differs."""

import bisect
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Unpack, get_args

from numpy.typing import ArrayLike
from xdsl.dialects.builtin import ModuleOp
from xdsl.utils.exceptions import InterpretationError

from ap_dialects.program import main_of, state_results
from ap_dialects.tensors import Array
from apc.driver import api
from apc.driver.compiler import public_errors
from apc.frontend.files.model_files import combined_weights, find_graph, has_separate_weights
from apc.model import Model
from apc.modules import load_module
from apc.reference import Reference
from apc.runtime.errors import Error, InputError, UnsupportedError
from apc.verify.inputs import run_on_some_input
from apc.verify.paddle_process import PaddleFailure, run_paddle
from apc.verify.probes import Probe, probe_files, probe_module, with_outputs
from apc.verify.report import Difference, Divergence, Judge, Output, Report, difference

RUNS = 3
"""State that is lost shows in the second run, or in the third if it passes through other state."""
TOLERANCE = 1e-4
_COARSER = {"tf32": 5e-3, "float16": 5e-3, "bfloat16": 4e-2}
"""For results of these types, and for models that are run in these precisions."""


def verify(
    model: api.Source,
    feed: Mapping[str, ArrayLike] | None = None,
    *,
    shapes: Mapping[str, Sequence[int]] | None = None,
    against: Judge | None = None,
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
    if against is not None and against not in get_args(Judge):
        raise UnsupportedError(f"the judge '{against}' is not one of {', '.join(get_args(Judge))}")
    if tolerance is not None and not tolerance >= 0:
        raise InputError(f"the tolerance is {tolerance}, but must not be negative")
    compile = partial(api.compile, target=target, threads=threads, **options)
    compiled = compile(model)
    inputs, results = run_on_some_input(compiled, feed or {}, shapes or {}, RUNS)
    source = model if isinstance(model, ModuleOp) else find_graph(Path(model))
    judge, wanted, notes = _first_opinion(source, inputs, against)
    check = _Check(judge, inputs, compile, tolerance, options.get("precision", "float32"))

    def report_on(run: int) -> Report:
        outputs = [
            Output(spec.name, found := difference(x, y), found.error <= check.limit(y))
            for spec, x, y in zip(compiled.outputs, results[run], wanted[run], strict=True)
        ]
        return Report(judge, inputs, outputs, notes=notes, run=run + 1)

    reports = list(map(report_on, range(RUNS)))
    report = next((report for report in reports if not report.agrees), reports[-1])
    if report.agrees:
        return report
    try:
        with tempfile.TemporaryDirectory() as folder:
            # State carries a fault into later runs, so the op may differ before an output does.
            searches = (
                check.first_divergence(source, Path(folder, str(n)), n)
                for n in range(1, report.run + 1)
            )
            found = next(filter(None, searches), None)
        cause = "each op agrees once the model is changed to show its results"
    except Error as error:
        found, cause = None, str(error)
    notes += (f"No op can be named: {cause}.",) * (found is None)
    return replace(report, divergence=found, notes=notes)


def _is_paddle_model(source: Path | ModuleOp) -> bool:
    return isinstance(source, Path) and source.suffix.lower() != ".mlir"


def _first_opinion(
    source: Path | ModuleOp, inputs: dict[str, Array], against: Judge | None
) -> tuple[Judge, list[list[Array]], tuple[str, ...]]:
    notes: tuple[str, ...] = ()
    if against == "paddle" or (not against and _is_paddle_model(source) and find_spec("paddle")):
        try:
            return "paddle", _answers("paddle", source, inputs, RUNS), ()
        except UnsupportedError as error:
            if against:
                raise
            notes = (str(error),)
    return "interpreter", _answers("interpreter", source, inputs, RUNS), notes


def _answers(
    judge: Judge, source: Path | ModuleOp, inputs: dict[str, Array], runs: int
) -> list[list[Array]]:
    """The outputs of each run."""
    if judge == "interpreter":
        reference = Reference(source)
        try:
            if not state_results(main_of(reference.module)):
                return [reference.run(inputs)] * runs  # it is slow, and gives the same each time
            return [reference.run(inputs) for _ in range(runs)]
        except InterpretationError as error:
            raise UnsupportedError(f"the interpreter cannot run the model: {error}") from None
    if not isinstance(source, Path) or not _is_paddle_model(source):
        raise UnsupportedError("Paddle cannot run IR, so compare it with the interpreter")
    if not find_spec("paddle"):
        raise UnsupportedError("Paddle is not installed; its package is paddlepaddle")
    files = [source.parent] if has_separate_weights(source) else [source, combined_weights(source)]
    try:
        return run_paddle([str(file or "") for file in files], inputs, runs)
    except PaddleFailure as failure:
        raise UnsupportedError(f"Paddle cannot run the model: {failure}") from None


@dataclass(frozen=True)
class _Check:
    judge: Judge
    inputs: dict[str, Array]
    compile: Callable[[ModuleOp], Model]
    tolerance: float | None
    precision: str

    def limit(self, wanted: Array) -> float:
        if self.tolerance is not None:
            return self.tolerance
        return max(_COARSER.get(name, TOLERANCE) for name in (wanted.dtype.name, self.precision))

    def first_divergence(
        self, source: Path | ModuleOp, folder: Path, runs: int
    ) -> Divergence | None:
        """One compile that keeps every result finds most faults. One that takes a fusion or a fold
        is gone by that, so then the model is cut short, at a point that is found by bisection.
        Results are those of the last of `runs` runs."""
        with public_errors():
            if isinstance(source, Path) and _is_paddle_model(source):
                source, probes = probe_files(source, folder)
                module = load_module(source)
            else:
                probes = probe_module(source := (module := load_module(source)))
        wanted = _answers(self.judge, source, self.inputs, runs)[-1]

        def compare(picks: Sequence[int], results: list[Array]) -> dict[int, Difference]:
            return {p: _loosely(x, wanted[p]) for p, x in zip(picks, results, strict=True)}

        def compiled(picks: Sequence[int]) -> dict[int, Difference]:
            model = self.compile(with_outputs(module, picks))
            for _ in range(runs - 1):
                model.run(self.inputs)
            return compare(picks, model.run(self.inputs))

        def first_wrong(found: dict[int, Difference]) -> int | None:
            return next((p for p in found if found[p].error > self.limit(wanted[p])), None)

        def before(found: dict[int, Difference], end: int) -> float:
            return max((found[pick].error for pick in range(end)), default=0)

        apart = compiled(range(len(probes))) if probes else {}
        if (first := first_wrong(apart)) is not None:
            is_shared = self.judge == "paddle" and first == first_wrong(
                compare(
                    [first],
                    _answers("interpreter", with_outputs(module, [first]), self.inputs, runs)[-1],
                )
            )
            cause = "decomposition" if is_shared else "code"
            return Divergence(probes[first].op, apart[first], before(apart, first), cause)

        cuts: dict[int, Difference] = {}

        def is_wrong(last: int) -> bool:
            found = compiled(_alive_after(probes, probes[last].made))
            if (wrong := first_wrong(found)) is not None:
                cuts[last] = found[wrong]
            return wrong is not None

        first = bisect.bisect_left(range(len(probes)), True, key=is_wrong)
        if first == len(probes):
            return None
        return Divergence(probes[first].op, cuts[first], before(apart, first), "fusion")


def _alive_after(probes: Sequence[Probe], position: int) -> list[int]:
    return [n for n, probe in enumerate(probes) if probe.made <= position < probe.last_read]


def _loosely(result: Array, wanted: Array) -> Difference:
    """Within a model, a size may be a scalar or a list of one, and of either width."""
    if result.size == wanted.size == 1:
        result = result.reshape(wanted.shape)
    if result.dtype.kind == wanted.dtype.kind == "i":
        result, wanted = result.astype("int64"), wanted.astype("int64")
    return difference(result, wanted)
