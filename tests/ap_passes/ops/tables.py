"""Turns tables of rows into tests against Paddle."""

import linecache
from dataclasses import dataclass

import numpy as np
import pytest
from exporting import feeds, paddle_answers, save_legacy, save_pir, save_translated

import apc
from apc.reference import Reference
from support import assert_same, slow

ROWS_PER_MODEL = 12


@dataclass(frozen=True)
class Twin:
    """For an op that Paddle cannot run on a CPU, or no longer has: the same in ops that it can."""

    row: object
    meaning: object


def describe(row):
    row = row.row if isinstance(row, Twin) else row
    code = row.__code__
    body = linecache.getline(code.co_filename, code.co_firstlineno).partition(":")[2]
    return f"{code.co_firstlineno}:{body.strip().rstrip(',')[:60] or row.__name__}"


def _check(rows, save, load, folder, tolerance):
    meanings = [row.meaning if isinstance(row, Twin) else row for row in rows]
    rows = [row.row if isinstance(row, Twin) else row for row in rows]
    (folder / "meaning").mkdir()
    model, judged = load(save(rows, folder)), save(meanings, folder / "meaning")
    for feed in feeds(meanings):
        results, answers = model.run(feed), paddle_answers(judged, feed)
        for number, (result, answer) in enumerate(zip(results, answers, strict=True)):
            try:
                assert_same([result], [answer], tolerance)
            except AssertionError:
                raise AssertionError(f"output {number}: {_difference(result, answer)}") from None


def _difference(result, answer):
    if (result.shape, result.dtype) != (answer.shape, answer.dtype):
        return f"{result.dtype}{result.shape}, but Paddle gives {answer.dtype}{answer.shape}"
    wrong = ~np.isclose(result, answer, rtol=0, atol=0, equal_nan=True)
    return f"{wrong.sum()} of {wrong.size} differ: {result[wrong][:4]} for {answer[wrong][:4]}"


def comparisons(both=(), legacy=(), pir=(), tolerance=1e-5):
    """Two tests. `both` and `legacy` hold legacy rows, and `both` are also translated to PIR.
    Every row is interpreted in each format. It is compiled in one, with others to save time.
    Of the compiled models, `make test` runs only the last."""
    tables = {save_legacy: [*both, *legacy], save_translated: both, save_pir: pir}

    def cases(saves, length):
        return [
            pytest.param(save, rows[i : i + length], id=f"{save.__name__[5:]}:{describe(rows[i])}")
            for save in saves
            for rows in [tables[save]]
            for i in range(0, len(rows), length)
        ]

    @pytest.mark.parametrize(("save", "rows"), cases(tables, 1))
    def interpreted(save, rows, tmp_path):
        _check(rows, save, Reference, tmp_path, tolerance)

    models = cases([save_legacy, save_pir], ROWS_PER_MODEL)
    models[:-1] = [slow(*model.values, id=model.id) for model in models[:-1]]

    @pytest.mark.parametrize(("save", "rows"), models)
    def compiled(save, rows, tmp_path):
        _check(rows, save, apc.compile, tmp_path, tolerance)

    return interpreted, compiled
