"""The trained PP-OCR models, and the examples that use them."""

import itertools
import json
import runpy
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageDraw, ImageFont

import apc
from support import ROOT, need_model, need_module

pytestmark = pytest.mark.slow  # for compiling the models; test_ocr_pages.py needs none

EXAMPLE = ROOT / "examples" / "ocr.py"
ROWS = ["Invoice 2027 Page 7", "Three boxes of green paper", "Total due 408.50 on 12 March", "6"]


def render(text, width, height=48):
    image = Image.new("RGB", (width, height), "white")
    ImageDraw.Draw(image).text((8, 6), text, "black", ImageFont.load_default(30))
    return np.asarray(image, np.float32).transpose(2, 0, 1)[None] / 127.5 - 1


def test_recognition_reads_back_rendered_text_at_any_width():
    folder = need_model("ocr_rec")
    alphabet = ["", *(folder / "characters.txt").read_text("utf-8").split("\n")[:6623], " "]
    model = apc.compile(folder)
    for text, width in (("Compiled 2027", 230), ("Total due 408.50 on 12 March", 437)):
        [scores] = model.run({"x": render(text, width)})
        assert "".join(alphabet[i] for i, _ in itertools.groupby(scores[0].argmax(-1))) == text


def test_detection_finds_the_text_and_explains_a_size_that_it_cannot_take():
    model = apc.compile(need_model("ocr_det"))
    [heat] = model.run({"x": render("Invoice 37", 320, 128)})
    assert heat[0, 0, 20:28, 30:120].mean() > 0.9
    assert heat[0, 0, 64:].max() < 0.1
    with pytest.raises(
        apc.InputError, match=r"\(1, 3, 100, 320\).*elementwise_add.*96 or 125 would do"
    ):
        model.run({"x": render("", 320, 100)})


@pytest.fixture(scope="module")
def models():
    [folder] = {need_model(f"ocr_{stage}").parent for stage in ("det", "cls", "rec")}
    return folder


@pytest.fixture(scope="module")
def reader(models):
    return runpy.run_path(EXAMPLE)["Reader"](models)


def page():
    image = Image.new("L", (620, 300), "white")
    places = {"Invoice 2027": (30, 25), "Page 7": (400, 25)}
    places |= {text: (30, 100 + 73 * row) for row, text in enumerate(ROWS[1:])}
    for text, place in places.items():
        ImageDraw.Draw(image).text(place, text, "black", ImageFont.load_default(30))
    return image


def turned(degrees):
    return page().rotate(degrees, Image.Resampling.BICUBIC, expand=True, fillcolor="white")


def ink_on_glass(grey):
    return Image.merge("LA", [Image.new("L", page().size, grey), page().point(lambda x: 255 - x)])


def letters(rows):
    """The model was trained mostly on Chinese, and is unsure of spaces."""
    return [row.replace(" ", "") for row in rows]


PAGES = {
    **{f"turned_{degrees}.png": turned(degrees) for degrees in (7, 90, 180, 200, 270)},
    "bilevel.tiff": page().convert("1", dither=Image.Dither.NONE),
    "palette.gif": page().convert("P"),
    "print.jpg": page().convert("CMYK"),
    "16_bits.png": Image.fromarray(np.asarray(page(), np.uint16) * 200 + 9000),
    "black_on_glass.png": ink_on_glass(0).convert("RGBA"),
    "white_on_glass.png": ink_on_glass(255),
    "large.png": page().resize((3100, 1500)),
}


@pytest.mark.parametrize("name", PAGES)
def test_the_example_reads_a_page_in_order(reader, tmp_path, name):
    PAGES[name].save(tmp_path / name)
    assert letters(reader.read(tmp_path / name)) == letters(ROWS)


WORDS = "green paper total March boxes 408 window garden 2027 number seven".split()


def words(count, seed):
    return " ".join(np.random.default_rng(seed).choice(WORDS, count))


def paragraph(left, top, rows):
    return [((left, top + 28 * row), 20, words(5, top + row)) for row in range(rows)]


LONG_PAGES = [
    pytest.param(
        (600, 9000),
        [*paragraph(20, 10, 3), *paragraph(20, 1760, 5), *paragraph(20, 8965, 1)],
        id="tall",
    ),
    pytest.param((9000, 100), [((20, 40), 20, words(145, 0))], id="wide"),
    pytest.param(
        (4000, 3000),
        [((100, 100), 500, "Big Title 27"), *paragraph(1650, 1740, 6)],
        id="large",
    ),
]


@pytest.mark.parametrize(("size", "lines"), LONG_PAGES)
def test_small_text_is_read_across_the_tiles_of_a_long_page(reader, tmp_path, size, lines):
    image = Image.new("L", size, "white")
    for place, height, text in lines:
        ImageDraw.Draw(image).text(place, text, "black", ImageFont.load_default(height))
    image.save(tmp_path / "page.png")
    assert letters(reader.read(tmp_path / "page.png")) == letters(text for *_, text in lines)


def test_the_example_follows_the_cameras_orientation(reader, tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 2  # mirrored, which no model would put right
    page().transpose(Image.Transpose.FLIP_LEFT_RIGHT).save(tmp_path / "photo.jpg", exif=exif)
    assert letters(reader.read(tmp_path / "photo.jpg")) == letters(ROWS)


@pytest.mark.parametrize("size", [(1, 1), (300, 200), (5000, 2)])
def test_a_blank_page_has_no_text(reader, tmp_path, size):
    Image.new("RGB", size, "white").save(tmp_path / "blank.png")
    assert reader.read(tmp_path / "blank.png") == []


def test_a_dictionary_may_come_from_any_editor(models, reader, tmp_path):
    shutil.copytree(models / "ocr_rec", tmp_path / "rec", ignore=shutil.ignore_patterns("*.txt"))
    (tmp_path / "rec").chmod(0o700)
    for stage in ("det", "cls"):
        (tmp_path / stage).symlink_to(models / f"ocr_{stage}")
    text = "".join(f"{character} \r\n" for character in reader.alphabet[1:-1])
    (tmp_path / "rec" / "characters.txt").write_bytes(f"{text}\r\n".encode("utf-8-sig"))
    assert type(reader)(tmp_path).alphabet == reader.alphabet
    (tmp_path / "rec" / "characters.txt").write_text("a\nb\n")
    with pytest.raises(apc.ModelError, match=r"has 6625 classes, but characters\.txt gives 4"):
        type(reader)(tmp_path)


def run_example(name, *arguments, folder):
    command = [sys.executable, EXAMPLE.with_name(name), *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=600)


def test_the_example_as_a_command(models, tmp_path):
    page().save(tmp_path / "page.png")
    done = run_example("ocr.py", "page.png", models, folder=tmp_path)
    assert (done.returncode, letters(done.stdout.splitlines())) == (0, letters(ROWS))
    Image.new("L", (40, 40), "white").save(tmp_path / "blank.png")
    done = run_example("ocr.py", "blank.png", models, folder=tmp_path)
    assert (done.returncode, done.stderr) == (1, "ocr: found no text in blank.png\n")
    done = run_example("ocr.py", "page.png", ".", folder=tmp_path)
    assert done.stderr == "ocr: error: . needs one folder named like *det*, not 0\n"


def test_a_batch_on_a_local_dask_cluster(models, reader, tmp_path):
    need_module("distributed")
    names = ["turned_7.png", "broken.png", "palette.gif", "turned_180.png"]
    (tmp_path / "broken.png").write_text("not an image")
    for name in PAGES.keys() & names:
        PAGES[name].save(tmp_path / name)
    done = run_example("ocr_on_dask.py", models, *names, folder=tmp_path)
    results = [json.loads(line) for line in done.stdout.splitlines()]
    assert [result["image"] for result in results] == names, done.stderr
    assert done.returncode == 1
    assert results.pop(1)["error"].startswith("cannot identify image file")
    for result in results:
        assert result["lines"] == reader.read(tmp_path / result["image"])
