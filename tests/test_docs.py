"""The manual's examples run, and so do the released manual's. Its links lead somewhere, and its lists are whole."""

import os
import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

from schedopt.images import Image, read_image, resized, write_image
from schedopt.schedule.directives import SIGNATURES
from schedopt_pipelines import EXAMPLES, PHOTO

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(\w+) ?(\S*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


class Example(NamedTuple):
    page: str
    language: str
    blocks: tuple[str, ...]
    files: frozenset[tuple[str, str]]

    def is_part_of(self, other):
        return set(self.blocks) <= set(other.blocks) and self.files <= other.files and self.language == other.language


def examples_in(page, text):
    """Yields the Python of a page as one program, and each shell block alone. Each gets the page's files."""
    found = BLOCK.findall(text)
    files = frozenset((mark, code) for _, mark, code in found if "." in mark)
    python, shell = (tuple(code for *info, code in found if info == [kind, ""]) for kind in ("python", "sh"))
    yield from [Example(page, "python", python, files)] if python else []
    yield from (Example(page, "sh", (code,), files) for code in shell)


def all_examples():
    """Returns today's examples, and the released ones that are not among them."""
    current = [example for page in PAGES for example in examples_in(page.name, page.read_text())]
    _, *parts = re.split(r"^## (.*)", (ROOT / "tests/released/examples.md").read_text(), flags=re.MULTILINE)
    pages = zip(parts[::2], parts[1::2], strict=True)
    released = [example for page, text in pages for example in examples_in(f"released {page}", text)]
    return current + [old for old in released if not any(map(old.is_part_of, current))]


@pytest.mark.parametrize("example", all_examples(), ids=lambda example: f"{example.page}-{example.language}")
def test_examples_run(example, tmp_path):
    script = "\n".join(example.blocks)
    for name, code in example.files:
        (tmp_path / name).write_text(code)
    (tmp_path / "apps").symlink_to(ROOT / "apps")
    for name in set(re.findall(r"\w+\.jpg", script)):
        write_image(tmp_path / name, Image(resized(read_image(PHOTO).pixels, (48, 32))))
    program = [sys.executable, "-c"] if example.language == "python" else ["bash", "-ec"]
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    done = subprocess.run([*program, script], cwd=tmp_path, env={**os.environ, "PATH": path}, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()[-3000:]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    prose = re.sub("`[^`]*`", "", BLOCK.sub("", page.read_text()))
    for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize(("page", "names"), [("language.md", SIGNATURES), ("pipelines.md", EXAMPLES)])
def test_lists_are_whole(page, names):
    text = (ROOT / "docs" / page).read_text()
    assert [name for name in names if not re.search(rf"[`.]{name}[`(]", text)] == []
