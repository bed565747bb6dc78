"""What users expect of any command."""

import importlib.metadata

import halide as hl
import pytest
from support.commands import command

import schedopt


@pytest.mark.parametrize("words", [[], ["emit"]])
def test_short_help(words):
    assert command(*words, "-h") == command(*words, "--help")
    assert "Usage:" in command(*words, "-h").out


def test_the_version_is_the_installed_one():
    assert command("--version") == (0, f"schedopt {schedopt.__version__}\n", "")
    assert schedopt.__version__ == importlib.metadata.version("schedopt")


@pytest.mark.parametrize(
    ("given", "meant"),
    [("denoise", "nl_means"), ("Demosaic", "camera_pipe"), ("haris", "harris"), ("sharpen", "unsharp")],
)
def test_an_unknown_built_in_gets_a_hint_by_its_name_or_its_purpose(given, meant):
    assert f"did you mean {meant}" in command("show", given).err


@pytest.mark.parametrize("name", ["int", "restrict", "namespace", "class", "while"])
def test_a_keyword_cannot_name_a_function(name, tmp_path):
    done = command("emit", "blur", "--name", name, "-o", tmp_path / "blur.a")
    assert (done.status, "keyword" in done.err, list(tmp_path.iterdir())) == (2, True, [])


def brighter():
    image, out, x = hl.ImageParam(hl.UInt(8), 1, "image"), hl.Func("out"), hl.Var("x")
    out[x] = image[x] + 1
    return out


def test_a_header_has_a_usable_name_and_says_which_buffers_may_overlap(tmp_path):
    flags = "--size", "999", "--no-verify", "--target", "host-no_runtime"
    assert command("emit", f"{__file__}:brighter", *flags, "-o", tmp_path / "int.o").status == 0
    header = (tmp_path / "int.h").read_text()
    assert "int pipeline_int(" in header
    assert "'out' may be the very buffer of 'image'" in header.splitlines()[0]
