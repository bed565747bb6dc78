"""What users expect of any command."""

import importlib.metadata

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
