"""Models in every layout that people have them in, and the files that are not models."""

import gzip
import io
import json
import os
import pickle
import tarfile

import numpy as np
import pytest

import apc
from support import assert_same, need_model
from tiny_models import (
    BIAS,
    WEIGHT,
    Pir,
    X,
    dense_layer,
    legacy_program,
    tensor_header,
    weight_bytes,
    write_legacy,
    write_pir,
    write_pir_loop,
)


def assert_runs(path):
    assert_same(apc.compile(path).run({"x": X}), [dense_layer(X)])


def refusal(path, kind=apc.ModelError):
    with pytest.raises(kind) as caught:
        apc.compile(path)
    return str(caught.value)


@pytest.mark.parametrize("given", ["", "net.v2", "net.v2.json", "net.v2.pdiparams"])
def test_a_model_is_named_by_its_folder_its_prefix_or_a_file(tmp_path, given):
    folder = write_pir(tmp_path / "识别 模型 [1]", "net.v2").parent
    assert_runs(str(folder / given))


def test_a_path_need_not_be_utf_8(tmp_path):
    assert_runs(write_pir(tmp_path / os.fsdecode("模型".encode("gbk")), "net"))


@pytest.mark.parametrize(
    ("graph", "weights"),
    [
        ("model.pdmodel", "model.pdiparams"),
        ("__model__", "__params__"),
        ("__model__", "__variables__"),
        ("__model__", "params"),
        ("__model__", None),
        ("model", "params"),
    ],
)
def test_legacy_layouts(tmp_path, graph, weights):
    assert_runs(write_legacy(tmp_path, graph, weights))
    assert_runs(tmp_path)
    assert_runs(tmp_path / (weights or graph))


def test_a_weight_may_have_lod_levels(tmp_path):
    weights = write_legacy(tmp_path).with_suffix(".pdiparams")
    header = tensor_header(WEIGHT.shape, lod=[(0, 2), (0, 1, 3)])
    weights.write_bytes(weight_bytes(BIAS) + header + WEIGHT.tobytes())
    assert_runs(tmp_path)


def test_a_weight_may_be_declared_with_unknown_sizes(tmp_path):
    program = legacy_program()
    program.blocks[0].vars[1].type.dense.tensor.dims[:] = [-1, 4]
    assert_runs(write_legacy(tmp_path, program=program))


def test_weights_may_be_stored_as_the_quantiser_leaves_them(tmp_path):
    """int8 that is declared float32, and a scalar that is declared [1]."""
    program = legacy_program()
    block = program.blocks[0]
    for name in ("scale", "zero"):
        declared = block.vars.add()
        declared.CopyFrom(block.vars[1])
        declared.name, declared.type.dense.tensor.dims[:] = name, [1]
    dequantise = type(block.ops[0])(type="dequantize_linear")
    for slot, name in {"X": "w", "Scale": "scale", "ZeroPoint": "zero"}.items():
        dequantise.inputs.add(parameter=slot, arguments=[name])
    dequantise.outputs.add(parameter="Y", arguments=["real"])
    dequantise.attrs.add(name="quant_axis", type=0, i=-1)
    block.ops[1].inputs[1].arguments[:] = ["real"]
    block.ops.insert(1, dequantise)
    stored = BIAS, np.float32(254), WEIGHT.astype(np.int8), np.float32([0])
    write_legacy(tmp_path, program=program).with_suffix(".pdiparams").write_bytes(
        weight_bytes(*stored)
    )
    assert_same(apc.compile(tmp_path).run({"x": X}), [dense_layer(X, WEIGHT * 2)])


def test_a_separate_weight_may_be_in_a_subfolder(tmp_path):
    write_legacy(tmp_path, "__model__", None, legacy_program("@HUB@/w"))
    (tmp_path / "@HUB@").mkdir()
    (tmp_path / "w").rename(tmp_path / "@HUB@" / "w")
    assert_runs(tmp_path)


@pytest.mark.parametrize("write", [write_pir, write_legacy])
def test_stray_files_are_passed_over(tmp_path, write):
    graph = write(tmp_path)
    (tmp_path / f"._{graph.name}").write_bytes(b"\0\5\x16\7")
    (tmp_path / "config.json").write_text('{"size": 3}')
    (tmp_path / "labels.json").write_text("[1, 2] not JSON")
    (tmp_path / "folder.json").mkdir()
    if write is write_legacy:
        (tmp_path / "inference.json").write_text('{"mean": 0.5}')
    assert_runs(tmp_path)
    assert_runs(tmp_path / "inference")


@pytest.mark.parametrize("empty_file", [False, True])
def test_a_model_may_have_no_weights(tmp_path, empty_file):
    g = Pir()
    g.save(tmp_path, y=g.op("relu", g.input("x", -1, 3)))
    (tmp_path / "config.json").write_text("{}")
    if empty_file:
        (tmp_path / "inference.pdiparams").touch()
    assert_same(apc.compile(tmp_path).run({"x": X}), [np.maximum(X, 0)])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json_may_be_pretty_printed_and_saved_on_windows(tmp_path, encoding):
    graph = write_pir(tmp_path)
    text = json.dumps(json.loads(graph.read_text()), indent=4, sort_keys=True)
    graph.write_text(text, encoding, newline="\r\n")
    assert_runs(tmp_path)


def test_one_model_in_both_formats_is_one_model(tmp_path):
    write_pir(tmp_path), write_legacy(tmp_path)
    assert_runs(tmp_path)


def test_several_models_are_named_even_if_one_lacks_its_weights(tmp_path):
    write_pir(tmp_path, "det"), write_pir(tmp_path, "rec")
    (tmp_path / "rec.pdiparams").unlink()
    assert "several models (det.json, rec.json)" in refusal(tmp_path)


def test_wrong_paths(tmp_path):
    assert refusal(tmp_path / "absent") == f"there is no model at {tmp_path / 'absent'}"
    assert "File name too long" in refusal(tmp_path / ("x" * 300))
    assert f"{tmp_path} holds no Paddle graph" in refusal(tmp_path)
    (tmp_path / "det.tar").write_bytes(tar_archive())
    assert refusal(tmp_path).endswith("unpack det.tar first")
    write_pir(tmp_path / "det"), write_pir(tmp_path / "rec").unlink()
    assert refusal(tmp_path).endswith("try one of the folders in it (det)")
    assert "holds only weights" in refusal(tmp_path / "rec" / "inference.pdiparams")


@pytest.mark.parametrize("given", ["", "best", "best.pdparams"])
def test_a_checkpoint_is_recognised_by_its_name(tmp_path, given):
    (tmp_path / "best.pdparams").write_bytes(pickle.dumps({"w": [1.0]}))
    (tmp_path / "config.json").write_text('{"layers": 2}')
    assert "best.pdparams is a training checkpoint" in refusal(tmp_path / given)


def tar_archive():
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as archive:
        archive.addfile(tarfile.TarInfo("model/inference.json"))
    return file.getvalue()


NON_MODELS = {
    "is empty": b"",
    "is a Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n",
    "is macOS metadata": b"\0\5\x16\7\0\2\0\0Mac OS X        ",
    "is a tar archive": tar_archive(),
    "is a compressed archive": gzip.compress(tar_archive()),
    "is a pickle": pickle.dumps({"w": [1.0]}),
    "is a git-annex pointer": b"/annex/objects/SHA256E-s9--00.pdmodel\n",
    "is an ONNX model": b"\x08\x08\x12\x06paddle",
    "is a safetensors checkpoint": b"\x08\0\0\0\0\0\0\0" + b'{"w":{}}',
    "is a web page": b"\n\n<!DOCTYPE html>\n<html>",
}


@pytest.mark.parametrize("cause", NON_MODELS)
@pytest.mark.parametrize("suffix", [".json", ".pdmodel", ".pdiparams"])
def test_a_non_model_is_named_with_what_it_is(tmp_path, suffix, cause):
    file = (write_pir if suffix == ".json" else write_legacy)(tmp_path).with_suffix(suffix)
    file.write_bytes(NON_MODELS[cause])
    message = refusal(tmp_path)
    assert str(file) in message
    assert cause in message


@pytest.mark.parametrize(
    ("write", "damage", "cause"),
    [
        (write_pir, lambda data: data[:-20], "it is damaged, or not JSON"),
        (write_pir, lambda data: b"[" * 100_000, "it is damaged, or not JSON"),
        (write_pir, lambda data: b"7", "it is JSON, but not a Paddle graph"),
        (
            write_pir,
            lambda data: data.replace(b'"%": 1}', b'"%": 99}'),
            "it is damaged: op 2 reads",
        ),
        (write_pir, lambda data: data.replace(b'"TT"', b'"T"'), "it is damaged: a field"),
        (write_legacy, lambda data: data[:-3], "it is cut short"),
        (write_legacy, lambda data: data.replace(b"\n", b"\r\n"), "it is cut short, damaged"),
        (
            write_legacy,
            lambda data: data.decode(errors="replace").encode(),
            "it was damaged by being saved as text",
        ),
    ],
)
def test_a_damaged_graph(tmp_path, write, damage, cause):
    graph = write(tmp_path)
    graph.write_bytes(damage(graph.read_bytes()))
    assert refusal(tmp_path).startswith(f"{graph}: {cause}")


def test_a_pir_graph_under_the_legacy_suffix_is_recognised(tmp_path):
    write_pir(tmp_path).rename(tmp_path / "inference.pdmodel")
    assert refusal(tmp_path).endswith("it is a PIR graph, so its name must end in .json")


def test_a_loop_must_have_a_result_for_each_argument(tmp_path):
    document = json.loads((graph := write_pir_loop(tmp_path)).read_text())
    document["program"]["regions"][0]["blocks"][0]["ops"][5]["O"] = []
    graph.write_text(json.dumps(document))
    assert refusal(graph).endswith("the arguments and results of op 5 differ")


def test_a_newer_format_is_refused(tmp_path):
    graph = write_pir(tmp_path)
    graph.write_text(graph.read_text().replace('"version": 4', '"version": 5'))
    assert "PIR version 5" in refusal(graph, apc.UnsupportedError)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (weight_bytes(BIAS, WEIGHT)[:-1], "is cut short, at the weight 'w'"),
        (weight_bytes(BIAS), "is cut short or from another model, at the weight 'w'"),
        (weight_bytes(BIAS)[:22], "is cut short or from another model, at the weight 'b'"),
        (weight_bytes(BIAS, WEIGHT) + bytes(7), "is from another model: it has 7 bytes too many"),
        (weight_bytes(BIAS, WEIGHT.T), "'w' should be float32 [3, 4], and is float32 [4, 3]"),
        (weight_bytes(BIAS, WEIGHT.astype("int8")), "should be float32 [3, 4], and is int8"),
        (bytes(4) + b"\1" + bytes(7) + b"\xff" * 40, "is cut short or from another model"),
        (b"Not Found" * 9, "is damaged or not weights, at the weight 'b'"),
    ],
)
def test_wrong_weights(tmp_path, content, cause):
    weights = write_pir(tmp_path).with_suffix(".pdiparams")
    weights.write_bytes(content)
    message = refusal(tmp_path)
    assert str(weights) in message
    assert cause in message


@pytest.mark.parametrize(
    ("graph", "weights"), [("a.pdmodel", "a.pdiparams"), ("__model__", "__params__")]
)
def test_missing_weights(tmp_path, graph, weights):
    write_legacy(tmp_path, graph, weights)
    (tmp_path / weights).unlink()
    message = refusal(tmp_path)
    assert str(tmp_path / weights) in message
    assert "missing" in message


@pytest.mark.parametrize(
    ("other", "hint"),
    [("b.pdiparams", "if they are b.pdiparams, rename"), ("a.pdparams", "a training checkpoint")],
)
def test_missing_weights_may_be_under_another_name(tmp_path, other, hint):
    assert hint in refusal(write_legacy(tmp_path, "a.pdmodel", other))


def test_a_weight_of_an_unsupported_type_is_named(tmp_path):
    program = legacy_program()
    program.blocks[0].vars[1].type.dense.tensor.data_type = 1
    weights = write_legacy(tmp_path, program=program).with_suffix(".pdiparams")
    weights.write_bytes(weight_bytes(BIAS, WEIGHT.astype("int16")))
    assert "the weight 'w': the element type int16" in refusal(tmp_path, apc.UnsupportedError)


@pytest.mark.parametrize("name", ["w" * 300, "w\0", "", "b/w"])
def test_a_weight_may_have_a_name_that_no_file_can(tmp_path, name):
    graph = write_legacy(tmp_path, "__model__", None, legacy_program(name))
    assert refusal(graph).startswith(f"{graph}: its weights are missing")


@pytest.mark.parametrize("name", ["inference.json", "inference.pdmodel"])
def test_a_huge_graph_is_refused_unread(tmp_path, name):
    with (tmp_path / name).open("wb") as file:
        file.truncate(2**40)
    assert "the limit for a graph" in refusal(tmp_path)


def test_a_declared_size_is_checked_against_the_file(tmp_path):
    program, petabytes = legacy_program(), [3, 2**47]
    program.blocks[0].vars[1].type.dense.tensor.dims[:] = petabytes
    weights = write_legacy(tmp_path, program=program).with_suffix(".pdiparams")
    weights.write_bytes(weight_bytes(BIAS) + tensor_header(petabytes) + bytes(64))
    assert "is cut short, at the weight 'w'" in refusal(tmp_path)


def test_a_weight_cannot_be_outside_the_folder(tmp_path):
    (tmp_path / "w").write_bytes(weight_bytes(WEIGHT))
    for name in ("../w", str(tmp_path / "w")):
        graph = write_legacy(tmp_path / "net", "__model__", None, legacy_program(name))
        assert f"the weight '{name}' names a file outside" in refusal(graph)


def test_training_programs_are_refused(tmp_path):
    without_fetch, with_gradients = legacy_program(), legacy_program()
    del without_fetch.blocks[0].ops[-1]
    with_gradients.blocks[0].ops.add(type="matmul_v2_grad")
    for program in (without_fetch, with_gradients):
        graph = write_legacy(tmp_path, program=program)
        assert "it is a training program" in refusal(graph, apc.UnsupportedError)


def test_lod_inputs_are_refused():
    message = refusal(need_model("unusual/lac-seg-lod-gru-crf"), apc.UnsupportedError)
    assert "the input 'words' is a LoD sequence" in message


def test_all_unsupported_ops_are_listed_at_once(tmp_path):
    g = Pir()
    graph = g.save(tmp_path, y=g.op("twirl", g.op("warp", g.op("twirl", g.input("x", 3)))))
    *listing, way_out = refusal(graph, apc.UnsupportedError).splitlines()
    assert listing == [
        f"{graph}: these ops are not supported:",
        "  twirl (op 1, output '%2') and 1 more",
        "  warp (op 2, output '%3')",
    ]
    assert way_out.startswith("To add an op")
