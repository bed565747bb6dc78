"""The manual's examples run, its links lead somewhere, and its lists are whole."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from schedopt.images import Image, read_image, resized, write_image
from schedopt.schedule.directives import SIGNATURES
from schedopt_pipelines import EXAMPLES, PHOTO

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(\w+) ?(\S*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def blocks(page):
    return BLOCK.findall(page.read_text())


def script(page, language):
    return "\n".join(code for kind, mark, code in blocks(page) if kind == language and not mark)


@pytest.mark.parametrize(
    ("page", "language"),
    [(page, language) for page in PAGES for language in ("python", "sh") if script(page, language)],
    ids=lambda value: getattr(value, "name", value),
)
def test_examples_run(page, language, tmp_path):
    for _, mark, code in blocks(page):
        if "." in mark:
            (tmp_path / mark).write_text(code)
    (tmp_path / "apps").symlink_to(ROOT / "apps")
    for name in set(re.findall(r"\w+\.jpg", script(page, "sh"))):
        write_image(tmp_path / name, Image(resized(read_image(PHOTO).pixels, (48, 32))))
    program = [sys.executable, "-c"] if language == "python" else ["bash", "-ec"]
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    done = subprocess.run(
        [*program, script(page, language)], cwd=tmp_path, env={**os.environ, "PATH": path}, capture_output=True
    )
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
