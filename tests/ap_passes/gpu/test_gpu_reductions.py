import numpy as np
import pytest

from ap_dialects import ap
from ap_passes.gpu import reduction
from gpu.checking import assert_assembles, check, kinds, ptx_of, scheduled
from gpu.simulator import simulate
from graphs import Graph
from pages import blocks_of
from support import ROOT, slow


@pytest.mark.parametrize("axes", [[2], [1], [0, 1], [1, 2], [0, 2]])
@pytest.mark.parametrize("last", [slow(5), slow(76), None])
def test_softmax_is_one_kernel(axes, last):
    g = Graph()
    x = g.input(g.size(), g.size(), last or g.size())
    cases = [1, 1, 1], [3, 9, 41], [2, 23, 8], [0, 2, 2], [2, 0, 4]
    _, ran = check(g, [g.softmax(x, axes)], *(case[: len(g.shapes.minimum)] for case in cases))
    assert [kinds(names) for names in ran[:3]] == [["reduce"]] * 3


def normalised(g, x, axes):
    mean = x.mean(axes)
    return (x - mean) * (((x - mean) * (x - mean)).mean(axes) + 1e-5).apply(ap.SqrtOp), mean


@pytest.mark.parametrize(("length", "barriers"), [(24, 0), (768, 0), (1001, 0), (4100, 2)])
def test_a_row_of_known_length_is_read_once(length, barriers):
    g = Graph()
    x = g.input(g.size(), length) + g.weight(length)
    kernels, ran = check(g, normalised(g, x, [1]), [1], [11])
    assert ran == [["reduce_0"]] * 2
    ptx = assert_assembles(kernels)
    assert ptx.count("bar.sync") == barriers
    assert ptx.rindex("ld.global") < ptx.index("shfl.sync")


@pytest.mark.parametrize(
    ("axis", "few", "many"),
    [
        (1, [[3, 20000], [1, 33333]], [[2, 700], [40, 130]]),
        (0, [[2500, 12], [2111, 7]], [[90, 44]]),
    ],
)
def test_a_few_long_rows_are_split_among_blocks(axis, few, many):
    g = Graph()
    kernels, ran = check(g, normalised(g, g.input(g.size(), g.size()), [axis]), *few, *many)
    assert list(map(kinds, ran)) == [["reduce_parts"] * 3] * len(few) + [["reduce"]] * len(many)
    assert_assembles(kernels)


def test_long_rows_that_fill_the_device_get_a_whole_multiprocessor_each(monkeypatch):
    monkeypatch.setattr(reduction, "FULL_GRID", 4)
    g = Graph()
    x = g.input(2, channels := g.size(), g.size()) + g.input(channels, 1)
    kernels, ran = check(g, normalised(g, x, [1, 2]), [3, 8200], [5, 4099], [90, 200])
    assert ran == [["reduce_2"], ["reduce_3"], ["reduce_0"]]
    assert ptx_of(kernels).count(".reqntid 1024") == 2


def test_a_long_sum_stays_accurate():
    g = Graph()
    kernels = scheduled(g.module([g.input(g.size()).reduce("add", [0])]))
    [total] = simulate(kernels, [np.full(3_000_001, 0.1, np.float32)])
    assert total[0] == pytest.approx(3_000_001 * float(np.float32(0.1)), rel=2e-6)


def test_rows_of_no_elements_and_of_one():
    g = Graph()
    x = g.input(3, g.size())
    outputs = [x.reduce(combiner, [1]) for combiner in ("add", "mul", "max", "min")]
    check(
        g,
        [*outputs, g.input(3, 0).reduce("add", [1]), g.input(3, 1).reduce("max", [1])],
        [0],
        [1],
        [6],
    )


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_no_kernel_hides_a_value_that_is_not_finite(bad):
    g = Graph()
    x = g.input(1, 9, 9, 16)
    convolved = g.conv(x, 16, 3), g.conv(x, 16, 3, groups=16)
    others = (x * x).reduce("max", [3]), x.reduce("add", [1, 2]), (x * x).maximum(0)
    module, image = g.module([*convolved, *others]), np.ones((1, 9, 9, 16), np.float32)
    image[0, 4, 4, 7] = bad
    for precision in ("float32", "tf32"):
        for output in simulate(scheduled(module, precision=precision), [image]):
            assert np.isfinite(output).any() and not np.isfinite(output).all()


def test_the_documented_schedule_gets_its_epilogue(own_registrations):
    [block] = [
        b for b in blocks_of(ROOT / "docs/compiler/gpu-schedules.md") if b.language == "python"
    ]
    exec(block.text, {"__name__": "reader"})
    g = Graph()
    rows = g.size()
    y = (g.input(rows, g.size()) * 2).reduce("add", [1]) + g.input(rows, 1)
    _, ran = check(g, [y], [1, 0], [130, 7])
    assert ran == [["row_sums_0"]] * 2
