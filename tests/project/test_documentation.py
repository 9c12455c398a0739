"""The examples and the links of the README and of docs/."""

import re

import pytest
from markdown_it import MarkdownIt

from pages import Reader
from support import ROOT, slow

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
ELSEWHERE = ["tutorial.md"]
"""test_plugin.py follows it, and goes on from there."""
SLOW = "architecture drr extending gpu-schedules inspect ocr shapes verify".split()
FOLLOWED = [slow(p) if p.stem in SLOW else p for p in PAGES if p.name not in ELSEWHERE]


def name_of(page):
    return page.name


@pytest.mark.parametrize("page", FOLLOWED, ids=name_of)
def test_the_examples_run(page, tmp_path, own_registrations):
    Reader(tmp_path).follow(page)


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("```python\nx = 1\n```\n```python\nassert x == 2\n```", AssertionError),
        ("```python fragment\nx = = 1\n```", SyntaxError),
        ("- A list:\n\n  ```sh\n  false | true\n  true\n  ```", AssertionError),
        ("```console\n$ seq 2\n2\n1\n```", AssertionError),
        ("```sh fragmnet\ntrue\n```", AssertionError),
        ("```bash\ntrue\n```", AssertionError),
    ],
)
def test_a_wrong_example_is_noticed(tmp_path, text, error):
    (tmp_path / "page.md").write_text(text)
    with pytest.raises(error):
        Reader(tmp_path).follow(tmp_path / "page.md")


def anchors_of(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_the_links_lead_somewhere(page):
    tokens = [
        part for token in MarkdownIt().parse(page.read_text()) for part in token.children or ()
    ]
    targets = [token.attrs.get("href") or token.attrs.get("src") for token in tokens]
    for target in (target for target in targets if target and "://" not in target):
        file, _, anchor = target.partition("#")
        assert (path := page.parent / (file or page.name)).exists(), target
        assert not anchor or anchor in anchors_of(path), target
