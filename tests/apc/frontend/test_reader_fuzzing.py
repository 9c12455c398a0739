"""Whatever a model's files hold, importing gives a valid module or an `apc.Error`.

APC_FUZZ_RUNS sets the number of mutants for each file. Each has a cap on memory and on time.
"""

import json
import os
import random
import resource
import shutil
import signal
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import pytest

import apc
from apc.driver.compiler import public_errors
from apc.frontend import schema
from apc.frontend.files.model_files import files_of
from apc.frontend.importer import import_model
from support import DEMO, need_model, slow
from tiny_models import write_legacy, write_legacy_loop, write_pir, write_pir_loop

RUNS = int(os.environ.get("APC_FUZZ_RUNS", "100"))
INTEGERS = [0, 1, -1, 2, -2, 3, 7, 100, 2**31 - 1, -(2**31)]
JSON_VALUES = [*INTEGERS, 2**63, 10**400, 0.5, 1e300, None, True, "", "x", "\ud800", [], [[]], {}]


@contextmanager
def capped(more_bytes=1 << 30, seconds=30):
    """Of address space, and of this process's own time, so that a busy machine fails nothing."""
    pages = int(Path("/proc/self/statm").read_text().split()[0])
    limits = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (pages * resource.getpagesize() + more_bytes, limits[1]))
    handler = signal.signal(signal.SIGPROF, lambda *_: pytest.fail("the import does not end"))
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, handler)
        resource.setrlimit(resource.RLIMIT_AS, limits)


def mutate_bytes(data, rng):
    start = rng.randrange(len(data))
    end = rng.choice([start, start + 1, start + 1, start + 8, len(data)])
    return data[:start] + rng.choice([rng.randbytes(1), b"\xff" * 8, b""]) + data[end:]


def json_places(node):
    for key in list(node) if type(node) is dict else range(len(node)) if type(node) is list else ():
        if key not in ("OA", "DA", "QA"):  # never read
            yield node, key
            yield from json_places(node[key])


def mutate_json(data, rng):
    document = json.loads(data)
    places = list(json_places(document))
    node, key = rng.choice(places)
    alike = [other[k] for other, k in places if k == key and type(other[k]) in (int, str)]
    if rng.random() < 0.15:
        del node[key]
    else:
        node[key] = rng.choice(rng.choice([JSON_VALUES, alike or INTEGERS]))
    return json.dumps(document).encode()


def mutate_message(data, rng):
    program = schema.parse("Program", data)
    ops = [op for block in program.blocks for op in block.ops]
    op, other = rng.choice(ops), rng.choice(ops)
    attribute = rng.choice(op.attrs or [op.attrs.add()])
    match rng.randrange(7):
        case 0:
            op.type = other.type
        case 1:
            names = other.outputs[0].arguments[:] * rng.randrange(3)
            rng.choice([*op.inputs, *op.outputs]).arguments[:] = names
        case 2:
            attribute.type = rng.randrange(-1, 20)
        case 3:
            op.attrs.remove(attribute)
        case 4:
            attribute.i, attribute.b = rng.choice(INTEGERS), not attribute.b
            attribute.block = rng.randrange(-1, len(program.blocks) + 1)
            attribute.ints[:] = rng.choices(INTEGERS, k=len(attribute.ints) or 1)
        case 5:
            block = rng.choice(program.blocks).ops
            block.insert(rng.randrange(len(block) + 1), block.pop(rng.randrange(len(block))))
        case _:
            dims = rng.choice(program.blocks[0].vars).type.dense.tensor.dims
            dims[:] = rng.choices(INTEGERS, k=rng.randrange(5))
    return program.SerializeToString()


def copy_demo(folder):
    return shutil.copytree(DEMO, folder) / "inference.json"


def copy_published(folder):
    return shutil.copytree(need_model("published/mtcnn-pnet"), folder) / "inference.pdmodel"


@pytest.mark.parametrize(
    ("write", "suffix", "mutate"),
    [
        (write_pir, ".json", mutate_bytes),
        (write_pir, ".json", mutate_json),
        (write_pir_loop, ".json", mutate_json),
        slow(copy_demo, ".json", mutate_json),
        (write_pir, ".pdiparams", mutate_bytes),
        (write_legacy, ".pdmodel", mutate_bytes),
        (lambda folder: write_legacy(folder, "__model__", None), "", mutate_bytes),
        (write_legacy, ".pdmodel", mutate_message),
        (write_legacy_loop, ".pdmodel", mutate_message),
        slow(copy_published, ".pdmodel", mutate_message),
    ],
)
def test_a_mutant_is_a_model_or_an_error(tmp_path, write, suffix, mutate):
    graph, outcomes = write(tmp_path / "model"), Counter()
    file = graph.with_suffix(suffix)
    file.chmod(0o600)
    original = file.read_bytes()
    for seed in range(RUNS):
        file.write_bytes(mutate(original, random.Random(seed)))
        try:
            assert graph in files_of(graph)
            with capped(), public_errors():
                module = import_model(graph)
            module.verify()
        except apc.Error as error:
            assert str(graph) in str(error)
            outcomes["refused"] += 1
        except BaseException as error:
            error.add_note(f"with the seed {seed}")
            raise
    assert outcomes["refused"] > RUNS / 10
