"""Random programs of branches and loops over a few variables, against running their ops in turn."""

import os

import numpy as np
import pytest

import apc
from apc.frontend.importer import import_program
from apc.reference import Reference
from graphs import run_guarded
from random_programs import Writer, execute
from support import slow_after

SEEDS = range(*map(int, os.environ.get("APC_RANDOM_PROGRAMS", "0:8").split(":")))


@pytest.mark.parametrize("seed", slow_after(2, SEEDS))
def test_random_program(seed):
    program, rng = Writer(seed).program(), np.random.default_rng(seed)
    reference, model = Reference(import_program(program)), apc.compile(import_program(program))
    for rows, others, steps in [(3, 2, 4), (1, 5, 0), (0, 1, 2), (9, 9, 1), (2, 0, 7)]:
        feed = {"a": rng.integers(-3, 4, (rows, 3)), "b": rng.integers(-3, 4, (others, 3))}
        feed["steps"] = np.array([steps])
        final = execute(program.ops, dict(feed))
        for results in (reference.run(feed), run_guarded(model, feed.values())):
            for result, (name, _) in zip(results, program.fetches, strict=True):
                np.testing.assert_array_equal(result, final[name], strict=True)
