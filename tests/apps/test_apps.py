import re
import runpy
import sys
import warnings
from pathlib import Path
from unittest import mock

import numpy as np
import PIL.Image
import pytest
from numpy.testing import assert_array_equal
from scipy.ndimage import gaussian_filter
from support.references import assert_close, reference

from schedopt.api.optimize import plan_for
from schedopt.images import Image, read_image, to_depth, write_image
from schedopt_pipelines import PHOTO

APPS = Path(__file__).parents[2] / "apps"
BADGE = read_image(PHOTO).pixels[320:365, 130:197]


def planar(pixels):
    return pixels.transpose(2, 0, 1)


@pytest.fixture
def run(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(APPS)
    write_image("in.png", Image(BADGE))

    def run(app, *arguments):
        monkeypatch.setattr(sys, "argv", [app, "-o", "out.png", *arguments])
        try:
            with warnings.catch_warnings():
                runpy.run_path(str(APPS / f"{app}.py"), run_name="__main__")
        except SystemExit as stopped:
            return stopped.code, *capfd.readouterr()
        return 0, *capfd.readouterr()

    return run


def assert_output_is(name, inputs, **options):
    expected = reference(name, {key: planar(pixels) for key, pixels in inputs.items()}, **options)
    assert_close(name, [planar(read_image("out.png").pixels)], expected)


@pytest.mark.parametrize(
    ("app", "name", "flags", "options"),
    [
        ("sharpen", "unsharp", ["--amount", "2", "--sigma", "1"], {"amount": 2, "sigma": 1}),
        ("denoise", "nl_means", ["--strength", "0.2", "--radius", "1"], {"strength": 0.2, "search_radius": 1}),
        (
            "tone_map",
            "local_laplacian",
            ["--detail", "2", "--contrast", "0.5", "--shadows", "0.9"],
            {"detail": 2, "contrast": 0.5, "shadows": 0.9},
        ),
        ("corners", "harris", ["--threshold", "1e-4"], {"marked": True, "threshold": 1e-4}),
    ],
)
def test_an_app_gives_what_numpy_gives(run, app, name, flags, options):
    status, out, _ = run(app, "in.png", *flags)
    assert status == 0
    assert re.search(r"peak .*B -> .*B: .*B saved", out)
    assert_output_is(name, {"input": BADGE}, **options)


def test_tone_mapping_lifts_shadows_by_default(run):
    write_image("photo.png", Image(photo := read_image(PHOTO).pixels[::3, ::3]))
    assert run("tone_map", "photo.png")[0] == 0
    before, after = photo.mean(2), read_image("out.png").pixels.mean(2)
    darkest = before <= np.quantile(before, 0.2)
    assert after[darkest].mean() > before[darkest].mean() + 10


def test_a_folder_is_planned_once_and_a_bad_file_does_not_stop_it(run, monkeypatch):
    Path("all").mkdir()
    write_image("all/a.png", Image(BADGE))
    Path("all/b.png").write_bytes(Path("in.png").read_bytes()[:900])
    write_image("all/c.TIF", Image(BADGE[::-1]))
    monkeypatch.setenv("SCHEDOPT_CACHE", "cache")
    monkeypatch.setattr("schedopt.compiling.planning.plan_for", plan := mock.Mock(wraps=plan_for))
    status, out, err = run("sharpen", "all", "-o", "done")
    assert (status, plan.call_count, "2 of 3" in out, "[3/3]" in err, "b.png: it is damaged" in err) == (
        1,
        1,
        *[True] * 3,
    )
    assert sorted(path.name for path in Path("done").iterdir()) == ["a.png", "c.TIF"]
    for name, pixels in {"a.png": BADGE, "c.TIF": BADGE[::-1]}.items():
        write_image("out.png", read_image(f"done/{name}"))
        assert_output_is("unsharp", {"input": pixels})


def test_exposures_of_mixed_formats_are_fused(run):
    dark = to_depth(BADGE[..., :1] // 3, np.dtype(np.uint16))
    write_image("dark.tif", Image(dark))
    assert run("fuse_exposures", "in.png", "--levels", "2", "dark.tif")[0] == 0
    frames = {"frame0": to_depth(BADGE, dark.dtype), "frame1": dark.repeat(3, axis=2)}
    assert_output_is("exposure_fusion", frames, levels=2)


@pytest.mark.parametrize("flags", [[], ["--memory-limit", "64KiB"]], ids=["in memory", "streamed"])
def test_deblurring_comes_closer_to_the_sharp_photograph(run, flags):
    soft = gaussian_filter(BADGE.astype(float), (0.85, 0.85, 0), mode="nearest").round().astype(np.uint8)
    write_image("soft.png", Image(soft))
    assert run("deblur", "soft.png", "--blur", "2", *flags)[0] == 0
    before, after = (np.std(pixels - BADGE.astype(float)) for pixels in (soft, read_image("out.png").pixels))
    assert after < 0.75 * before


def test_an_app_streams_under_a_limit_that_is_smaller_than_its_image(run):
    photo = to_depth(read_image(PHOTO).pixels[:200, :300], np.dtype(np.uint16))
    write_image("deep.tif", Image(photo, photo[..., 1]))
    status, out, _ = run("sharpen", "deep.tif", "--memory-limit", "256KiB")
    assert status == 0
    assert re.search(r"within the limit of 256.0 KiB: .*B saved.*\n.*at most .*B resident", out)
    assert_output_is("unsharp", {"input": photo})
    assert_array_equal(read_image("out.png").alpha, photo[..., 1])


def test_a_turned_photograph_keeps_its_alpha_and_profile(run):
    picture, tags = PIL.Image.fromarray(np.rot90(np.dstack([BADGE, BADGE[..., 1]]))), PIL.Image.Exif()
    tags[0x0112] = 6
    picture.save("on its side.PNG", exif=tags, icc_profile=b"wide gamut")
    assert run("sharpen", "on its side.PNG", "--schedule", "given")[0] == 0
    assert_output_is("unsharp", {"input": BADGE})
    assert_array_equal(read_image("out.png").alpha, BADGE[..., 1])
    assert PIL.Image.open("out.png").info["icc_profile"] == b"wide gamut"


def test_one_deep_grey_pixel_comes_through(run):
    write_image("dot.tif", Image(np.full((1, 1, 1), 12345, np.uint16)))
    assert run("sharpen", "dot.tif")[0] == 0
    assert read_image("out.png").pixels.tolist() == [[[12345]]]


def test_a_saved_schedule_gives_the_same_peak_and_picture(run):
    status, searched, _ = run("sharpen", "in.png", "--memory-limit", "50%", "--save-schedule", "a.sched")
    assert status == 0
    assert "within the limit" in searched
    first = read_image("out.png").pixels
    status, replayed, _ = run("sharpen", "in.png", "--schedule", "a.sched")
    assert status == 0
    assert re.findall(r"-> \S+", replayed) == re.findall(r"-> \S+", searched) != []
    assert_array_equal(read_image("out.png").pixels, first)


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["sharpen", "gone.png"], 2, "gone.png"),
        (["sharpen", "cut.png"], 2, "cut.png"),
        (["sharpen", "cut.png", "--memory-limit", "1MiB"], 2, "cut.png"),
        (["sharpen", "in.png", "--memory-limit", "4"], 3, "least memory"),
        (["sharpen", "in.png", "small.png"], 2, "Name a folder"),
        (["fuse_exposures", "in.png", "small.png", "in.png"], 2, "small.png is 67x9"),
        (["fuse_exposures", *["in.png"] * 17], 2, "limit of 16"),
        (["sharpen", "in.png", "-o", "out.xyz"], 2, "out.xyz"),
        (["sharpen", "in.png", "--amount", "nan"], 2, "from 0 to 20"),
        (["sharpen", "in.png", "--memory-limit", "lots"], 2, "'lots'"),
        (["sharpen", "in.png", "--target", "abacus"], 2, "'abacus'"),
        (["sharpen", "in.png", "--target", "wasm-32-wasmrt"], 1, "another kind of machine"),
        (["sharpen", "in.png", "--schedule", "best"], 2, "'best'"),
        (["sharpen", "in.png", "--schedule", "gone.sched"], 1, "gone.sched"),
        (["sharpen", "in.png", "--schedule", "reordered", "--memory-limit", "1KiB"], 3, "1.0 KiB"),
    ],
)
def test_bad_input_gets_a_message_and_leaves_the_output_alone(run, tmp_path, arguments, status, message):
    write_image("small.png", Image(BADGE[:9]))
    Path("cut.png").write_bytes(Path("in.png").read_bytes()[:900])
    Path("out.png").write_text("earlier work")
    found, out, err = run(*arguments)
    assert (found, out, err.count("error: ")) == (status, "", 1)
    assert message in err
    assert Path("out.png").read_text() == "earlier work"
    assert len(list(tmp_path.iterdir())) == 4
