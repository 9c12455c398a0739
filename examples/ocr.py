"""Prints the text in an image, with PP-OCR's detection, direction and recognition models.

    python examples/ocr.py page.jpg models/

`models/` holds three model folders, with `det`, `cls` and `rec` in their names. The last also holds
its dictionary as `characters.txt`. Beyond apc, this needs only Pillow.
"""

import argparse
import itertools
import math
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

import apc

Array: TypeAlias = NDArray[Any]

TILE = 1920
"""Detection sees at most this many pixels of each side at once."""
TILE_MARGIN = 96
"""The edge of a tile that is there only for context."""
ZOOM = 4
"""A large page is searched scaled down to one tile, for its large text, and then again, this many
times closer each time."""
LARGEST_FINAL_SCALE = 1.5
"""The search ends once the page is scaled down by no more than this."""
LEAST_COARSE_HEIGHT = 20
"""A line that is lower than this on a scaled-down page is left to the closer look."""
STRIDE = 32
"""Detection needs sizes that are multiples of this."""
TEXT_PIXEL = 0.3
TEXT_REGION = 0.5
LEGIBLE = 0.5
"""The least probabilities for a pixel of text, for a region's mean, and for a line's characters."""
GROWTH = 2.0
"""Detection marks a line's core, which grows on each side by this times area over perimeter."""
LINE_HEIGHT = 48
LONGEST_LINE = 32768
DIRECTION_WIDTH = 192
"""The width of the pieces that the direction classifier sees."""


@dataclass(frozen=True)
class Box:
    """A rectangle at any angle. Points are complex numbers: x + y * 1j, with y downwards."""

    centre: complex
    direction: complex
    """Of length 1, along the text."""
    width: float
    height: float

    def turned(self, quarters: int) -> "Box":
        """The same rectangle, read in another direction."""
        sides = (self.height, self.width) if quarters % 2 else (self.width, self.height)
        return Box(self.centre, self.direction * 1j**quarters, *sides)

    def facing(self, direction: complex) -> "Box":
        return max(map(self.turned, range(4)), key=lambda box: (box.direction / direction).real)

    def holds(self, point: complex) -> bool:
        offset = (point - self.centre) / self.direction
        return abs(offset.real) <= self.width / 2 and abs(offset.imag) <= self.height / 2

    def crop(self, page: Image.Image) -> Image.Image:
        """Upright, and as high as recognition expects."""
        corners = [
            self.centre + self.direction * complex(x * self.width, y * self.height) / 2
            for x, y in ((-1, -1), (-1, 1), (1, 1), (1, -1))
        ]
        quad = [part for corner in corners for part in (corner.real, corner.imag)]
        size = round(self.width), round(self.height)
        line = page.transform(size, Image.Transform.QUAD, quad, Image.Resampling.BICUBIC)
        width = min(math.ceil(LINE_HEIGHT * self.width / self.height), LONGEST_LINE)
        return line.resize((width, LINE_HEIGHT), Image.Resampling.BILINEAR)


@dataclass(frozen=True)
class Line:
    box: Box
    text: str
    worth: float
    """How many of its characters should be right, less how many should be wrong."""

    def overlaps(self, other: "Line") -> bool:
        return self.box.holds(other.box.centre) or other.box.holds(self.box.centre)


def open_page(path: Path) -> Image.Image:
    """As RGB, the way up that its camera recorded."""
    with Image.open(path) as file:
        image = ImageOps.exif_transpose(file)
    if image.mode.startswith(("I", "F")):  # converting these would clip them at 255
        levels = np.nan_to_num(np.asarray(image, np.float64))
        levels = 255 * (levels - levels.min()) / (np.ptp(levels) or 1)
        image = Image.fromarray(levels.astype(np.uint8))
    if not image.has_transparency_data:
        return image.convert("RGB")
    image = image.convert("RGBA")
    grey, opacity = np.asarray(image.convert("LA"), np.float32).transpose(2, 0, 1)
    ink = image.convert("RGB")
    paper = Image.new("RGB", image.size, "white")
    if opacity.mean() < 127.5 and ((grey - 127.5) * opacity).sum() > 0:
        ink = ImageOps.invert(ink)  # light letters with no background would vanish on paper
    return Image.composite(ink, paper, image.getchannel("A"))


def planes(image: Image.Image) -> Array:
    """Blue, green and red, from -1 to 1."""
    return np.asarray(image, np.float32).transpose(2, 0, 1)[::-1] / 127.5 - 1


def scales_for(page: Image.Image) -> list[float]:
    """What to scale it down by, the most first."""
    scales = [max(max(page.size) / TILE, 1)]
    while scales[-1] > LARGEST_FINAL_SCALE:
        scales.append(max(scales[-1] / ZOOM, 1))
    return scales


def tiles(length: int) -> Iterator[tuple[int, int, int]]:
    """Along one side: each tile's start, where its margin ends, and its stop."""
    yield 0, 0, min(length, TILE)
    for start in range(TILE - 2 * TILE_MARGIN, length - 2 * TILE_MARGIN, TILE - 2 * TILE_MARGIN):
        yield start, start + TILE_MARGIN, min(length, start + TILE)


def regions(mask: Array) -> list[Array]:
    """Each connected region as its horizontal runs: rows of (y, first x, last x + 1)."""
    ys, xs = np.nonzero(np.diff(mask, axis=1, prepend=False, append=False))
    runs: list[list[int]] = np.stack([ys[::2], xs[::2], xs[1::2]], axis=1).tolist()
    parents = list(range(len(runs)))

    def root(run: int) -> int:
        while parents[run] != run:
            parents[run] = parents[parents[run]]
            run = parents[run]
        return run

    rows = defaultdict[int, list[int]](list)
    for run, (y, start, stop) in enumerate(runs):
        rows[y].append(run)
        for above in rows[y - 1]:
            if runs[above][1] <= stop and start <= runs[above][2]:
                parents[root(above)] = root(run)
    members = defaultdict[int, list[list[int]]](list)
    for run, place in enumerate(runs):
        members[root(run)].append(place)
    return [np.array(region) for region in members.values()]


def tightest_box(runs: Array) -> Box:
    """Tries every quarter of a degree, and then finer angles, which a long line needs."""
    y, start, stop = runs.T
    points = np.concatenate([start, stop]) + (np.tile(y, 2) + 0.5) * 1j
    rough = _tightest_among(points, np.arange(-45, 45, 0.25))
    return _tightest_among(points, np.angle(rough.direction, deg=True) + np.arange(-25, 26) / 100)


def _tightest_among(points: Array, degrees: Array) -> Box:
    directions = np.exp(1j * np.radians(degrees))
    turned = points / directions[:, None]
    widths, heights = np.ptp(turned.real, axis=1), np.ptp(turned.imag, axis=1) + 1
    best = int(np.argmin(widths * heights))
    direction = complex(directions[best])
    width, height = float(widths[best]), float(heights[best])
    low = complex(turned[best].real.min(), turned[best].imag.min() - 0.5)
    return Box((low + complex(width, height) / 2) * direction, direction, width, height)


def merged(coarse: list[Line], fine: list[Line]) -> list[Line]:
    """Where two scales have read the same place, the better reading. From afar small lines run
    together, and from near a large one falls into pieces, which may repeat a letter or two."""
    kept: list[Line] = []
    for line in coarse:
        rivals = [other for other in fine if line.overlaps(other)]
        repeats = 2 * (len(rivals) - 1)
        if not rivals or line.worth > sum(rival.worth for rival in rivals) - repeats:
            kept.append(line)
    return [*kept, *(line for line in fine if not any(map(line.overlaps, kept)))]


def reading_order(lines: list[Line], along: complex) -> list[str]:
    """Row by row, on a page whose text runs in the direction `along`."""
    placed = [(line.box.centre / along * abs(along), line.box.height, line.text) for line in lines]
    rows: list[list[tuple[float, str]]] = []
    bottom = -np.inf
    for centre, height, text in sorted(placed, key=lambda line: line[0].imag):
        if centre.imag > bottom:
            rows.append([])
            bottom = centre.imag + height / 3
        rows[-1].append((centre.real, text))
    return [" ".join(text for _, text in sorted(row)) for row in rows]


class Reader:
    """Threads may share one, and it pickles with its compiled models."""

    def __init__(self, models: Path, threads: int | None = None) -> None:
        folders = [_folder_in(models, stage) for stage in ("det", "cls", "rec")]
        dictionary = (folders[2] / "characters.txt").read_text("utf-8-sig")
        characters = (line.rstrip(" ") or " " for line in dictionary.rstrip(" \n").split("\n"))
        self.alphabet = ["", *characters, " "]
        self.detector, self.classifier, self.recogniser = (
            apc.compile(folder, threads=threads) for folder in folders
        )
        classes = self.recogniser.outputs[0].shape[-1]
        if classes != len(self.alphabet):
            raise apc.ModelError(
                f"{folders[2]} has {classes} classes, but characters.txt gives {len(self.alphabet)}"
                " with the blank and the space"
            )

    def read(self, path: Path) -> list[str]:
        page = open_page(path)
        *coarse, final = scales_for(page)
        levels = [
            *(self.find_lines(page, scale, LEAST_COARSE_HEIGHT * scale) for scale in coarse),
            self.find_lines(page, final, least_height=0),
        ]
        along = sum(box.direction * box.width for long, _ in levels for box in long) or 1
        lines: list[Line] = []
        for long, short in levels:
            boxes = [*long, *(box.facing(along) for box in short)]
            readings = [self.recognise(page, box) for box in boxes]
            lines = merged(lines, [line for line in readings if line is not None])
        return reading_order(lines, along)

    def find_lines(
        self, page: Image.Image, scale: float, least_height: float
    ) -> tuple[list[Box], list[Box]]:
        """The long ones, each the right way up, and the short ones."""
        long: list[Box] = []
        short: list[Box] = []
        for box in self.detect(page, scale):
            wide = box.turned(1) if box.height > box.width else box
            if wide.height < least_height:
                continue
            if wide.width < 2 * wide.height:
                short.append(box)  # a 6 or a 9: only the rest of the page can tell
            elif self.is_upside_down(planes(wide.crop(page))):
                long.append(wide.turned(2))
            else:
                long.append(wide)
        return long, short

    def heat_map(self, page: Image.Image) -> Array:
        """How likely each pixel is to be in a line's core."""
        heat = np.empty((page.height, page.width), np.float32)
        for (top, y, bottom), (left, x, right) in itertools.product(*map(tiles, heat.shape)):
            pixels = planes(page.crop((left, top, right, bottom)))
            padding = [(0, 0), (0, (top - bottom) % STRIDE), (0, (left - right) % STRIDE)]
            tile = _run(self.detector, np.pad(pixels, padding, "edge")[None])[0, 0]
            heat[y:bottom, x:right] = tile[y - top : bottom - top, x - left : right - left]
        return heat

    def detect(self, page: Image.Image, scale: float) -> list[Box]:
        width, height = (max(round(side / scale), 1) for side in page.size)
        heat = self.heat_map(page.resize((width, height), Image.Resampling.BILINEAR))
        boxes: list[Box] = []
        for runs in regions(heat > TEXT_PIXEL):
            box = tightest_box(runs)
            score = np.concatenate([heat[y, start:stop] for y, start, stop in runs]).mean()
            if score >= TEXT_REGION and min(box.width, box.height) >= 3:
                margin = GROWTH * box.width * box.height / (box.width + box.height)
                sides = scale * (box.width + margin), scale * (box.height + margin)
                boxes.append(Box(scale * box.centre, box.direction, *sides))
        return boxes

    def is_upside_down(self, line: Array) -> bool:
        """The classifier sees a few letters at a time, so each piece votes, both ways up."""
        line = _padded_to(line, DIRECTION_WIDTH)
        last = line.shape[2] - DIRECTION_WIDTH
        starts = {last * third // 3 for third in range(4)}
        pieces = np.stack([line[:, :, start : start + DIRECTION_WIDTH] for start in starts])
        votes = _run(self.classifier, np.concatenate([pieces, pieces[:, :, ::-1, ::-1]]))[:, 1]
        return bool(votes[: len(pieces)].mean() > votes[len(pieces) :].mean() + 0.5)

    def recognise(self, page: Image.Image, box: Box) -> Line | None:
        """CTC: the best class at each step, without repeats and blanks."""
        [scores] = _run(self.recogniser, _padded_to(planes(box.crop(page)), LINE_HEIGHT)[None])
        best = scores.argmax(axis=1)
        if not best.any():
            return None
        certainty = scores.max(axis=1)[best > 0].mean()
        if certainty < LEGIBLE:
            return None
        steps: list[int] = best.tolist()
        text = "".join(self.alphabet[index] for index, _ in itertools.groupby(steps)).strip()
        worth = len(text.replace(" ", "")) * (2 * float(certainty) - 1)
        return Line(box, text, worth) if text else None


def _run(model: apc.Model, batch: Array) -> Array:
    return model.run({model.inputs[0].name: batch})[0]


def _padded_to(line: Array, width: int) -> Array:
    return np.pad(line, [(0, 0), (0, 0), (0, max(width - line.shape[2], 0))])


def _folder_in(models: Path, stage: str) -> Path:
    matches = [path for path in models.glob(f"*{stage}*") if path.is_dir()]
    if len(matches) != 1:
        raise apc.ModelError(f"{models} needs one folder named like *{stage}*, not {len(matches)}")
    return matches[0]


def main() -> None:
    parser = argparse.ArgumentParser(description="Print the text in an image.")
    parser.add_argument("image", type=Path)
    parser.add_argument("models", type=Path, help="a folder with *det*, *cls* and *rec* models")
    arguments = parser.parse_args()
    try:
        lines = Reader(arguments.models).read(arguments.image)
    except (apc.Error, OSError, UnicodeError, Image.DecompressionBombError) as error:
        sys.exit(f"ocr: error: {error}")
    if not lines:
        sys.exit(f"ocr: found no text in {arguments.image}")
    print(*lines, sep="\n")


if __name__ == "__main__":
    main()
