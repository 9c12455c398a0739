"""The manager's answers, against every small assignment of integers to its symbols."""

import itertools
import random

import numpy as np
import pytest
from xdsl.dialects.builtin import DYNAMIC_INDEX, ModuleOp, TensorType, f32
from xdsl.dialects.func import ReturnOp
from xdsl.ir import Block
from xdsl.utils.exceptions import InterpretationError

from ap_dialects.errors import InvalidProgram
from ap_dialects.expr import expr, product, symbol, varies
from ap_dialects.interpreter import interpret
from ap_dialects.program import main_of, make_main
from ap_dialects.shape_manager import MAX_BROADCAST, ShapeManager
from ap_dialects.tensors import shape_of, tensor_type

NAMES = ("S0", "S1", "S2", "S3")
S0, S1, S2, S3 = SYMBOLS = tuple(map(symbol, NAMES))
GRID = dict(zip(NAMES, np.array(list(itertools.product(range(7), repeat=4))).T, strict=True))
FUNCTIONS = {
    "floordiv": np.floor_divide,
    "broadcast": lambda a, b: np.where(a == 1, b, a),
    "varies": lambda size: (size != 1).astype(int),
}
RELATIONS = {
    "equals": np.equal,
    "at_least": np.greater_equal,
    "broadcasts_with": lambda a, b: (a == b) | (a == 1) | (b == 1),
}


def everywhere(size, grid=GRID):
    return size.evaluate(grid, FUNCTIONS) + np.zeros_like(GRID["S0"])


def holds(conditions, grid=GRID):
    met = np.ones(len(GRID["S0"]), bool)
    for left, relation, right in conditions:
        met &= RELATIONS[relation](everywhere(left, grid), everywhere(right, grid))
    return met


def random_size(rng):
    a, b, n = *rng.choices(SYMBOLS, k=2), rng.randrange(5)
    return rng.choice([a, a, a, expr(n), a * b, a * b, a * n, a * b * n, a + n, (a + 1) // 2])


def random_fact(rng):
    if rng.random() < 0.1:
        return varies(rng.choice(SYMBOLS)), "equals", expr(1)
    return random_size(rng), rng.choice([*RELATIONS, "equals"]), random_size(rng)


def manager_of(count=4):
    shapes = ShapeManager()
    for _ in range(count):
        shapes.fresh()
    return shapes


def module_of(sizes):
    block = Block(arg_types=[tensor_type([size], "float32") for size in sizes])
    block.add_op(ReturnOp(*block.args))
    names = [f"x{number}" for number in range(len(sizes))]
    return ModuleOp([make_main(block, names, names)])


def state(shapes):
    return {**shapes.conditions}, {**shapes.minimum}, {**shapes.merged}, {*shapes.not_one}


def random_manager(rng):
    """With the assignments that meet the facts that it accepted."""
    shapes, valid = manager_of(), holds([])
    for _ in range(rng.randint(1, 5)):
        fact, before = random_fact(rng), state(shapes)
        try:
            shapes.require(*fact, "an op")
            valid &= holds([fact])
        except InvalidProgram:
            assert not (valid & holds([fact])).any(), (before, fact)
            assert state(shapes) == before
    return shapes, valid


@pytest.mark.slow
def test_every_answer_holds_wherever_the_facts_do():
    answers = {True: 0, False: 0, None: 0}
    for seed in range(1200):
        shapes, valid = random_manager(rng := random.Random(seed))
        np.testing.assert_array_equal(holds(shapes.conditions), valid, f"{seed}")
        for _ in range(12):
            left, right = random_size(rng), random_size(rng)
            a, b = everywhere(left)[valid], everywhere(right)[valid]
            answers[answer := shapes.equal(left, right)] += left != right
            assert answer is None or ((a == b) == answer).all(), (seed, left, right)
            if (quotient := shapes.divide(left, right)) is not None:
                assert (everywhere(quotient)[valid] * b == a).all(), (seed, left, right)
            flagged = left * varies(rng.choice(SYMBOLS))
            assert (everywhere(shapes.simplify(flagged)) == everywhere(flagged))[valid].all(), seed
    assert min(answers.values()) > 200


def test_compacted_ir_accepts_exactly_the_same_inputs():
    for seed in range(500):
        shapes, valid = random_manager(random.Random(seed))
        try:
            shapes.compact(module := module_of(SYMBOLS))
        except InvalidProgram:
            assert not valid.any(), seed
            continue
        module.verify()
        grid, given = {}, [shape_of(argument)[0] for argument in main_of(module).args]
        for size, values in zip(given, GRID.values(), strict=True):
            grid.setdefault(str(size), values)
        accepted = holds(ShapeManager.load(module).conditions, grid)
        for size, values in zip(given, GRID.values(), strict=True):
            accepted &= everywhere(size, grid) == values
        np.testing.assert_array_equal(accepted, valid, f"{seed}")


def test_the_lesser_name_survives_and_facts_are_united():
    shapes, (s2, s10) = manager_of(11), map(symbol, ("S2", "S10"))
    shapes.require_at_least(s10, expr(3), "first")
    shapes.require_equal(s10, s2, "second")
    assert (shapes.root(s10), shapes.minimum["S2"]) == (s2, 3)
    shapes.require_equal(s10, expr(8), "third")
    assert shapes.root(s2) == shapes.root(s10) == 8


def test_a_shared_factor_cancels_only_if_it_is_not_zero():
    shapes = manager_of()
    shapes.require_equal(S0 * S1, S0 * S2, "reshape")
    assert shapes.equal(S1, S2) is None
    shapes.require_at_least(S0, expr(1), "pool")
    assert shapes.equal(S1, S2) is True


def test_products_are_compared_and_divided_transitively():
    shapes = manager_of()
    shapes.require_equal(S0 * S1, 4 * S2, "first")
    shapes.require_equal(4 * S2, S3 * S3, "second")
    assert shapes.equal(product([S0, S1, S2]), product([S2, S3, S3])) is True
    assert shapes.divide(S0 * S1, S3) == S3
    assert shapes.equal(S0 * S1, S3) is None


def test_a_contradiction_through_a_product_names_the_other_op():
    shapes = manager_of()
    shapes.require_equal(S0 * S1, expr(12), "the first reshape")
    with pytest.raises(InvalidProgram, match=r"S0 \* S1 and 10 differ.*the first reshape"):
        shapes.require_equal(S0 * S1, expr(10), "the second reshape")


def test_a_ranked_value_gets_a_symbol_for_each_unknown_size():
    [value] = Block(arg_types=[TensorType(f32, [DYNAMIC_INDEX, 3, DYNAMIC_INDEX])]).args
    assert manager_of(1).symbols_for(value) == (S1, 3, S2)


def test_a_long_broadcast_becomes_a_defined_symbol_that_survives_saving():
    shapes = ShapeManager()
    joint, *_ = sizes = [shapes.fresh() for _ in range(5 * MAX_BROADCAST)]
    for size in sizes:
        joint = shapes.require_broadcast(joint, size, "add")
    assert len(str(joint)) < 100
    shapes.save(module := module_of(sizes))
    assert ShapeManager.load(module).definitions == shapes.definitions != {}
    arrays = [np.zeros(1, "float32")] * (len(sizes) - 2)
    interpret(module, [np.zeros(3, "float32"), *arrays, np.zeros(3, "float32")])
    with pytest.raises(InterpretationError, match="add needs 3 broadcasts_with 2"):
        interpret(module, [np.zeros(3, "float32"), *arrays, np.zeros(2, "float32")])
