import os
import signal
import stat

import pytest

from schedopt.errors import SchedoptError
from schedopt.files import replacing, tidy_on_signals


def test_the_file_appears_only_when_the_block_ends(tmp_path):
    path = tmp_path / "a result.TXT"
    with replacing(path) as temporary:
        temporary.write_text("new")
        assert (temporary.parent, temporary.suffix) == (tmp_path, ".TXT")
        assert not path.exists()
    assert path.read_text() == "new"
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    ("failure", "raised"), [(KeyboardInterrupt(), KeyboardInterrupt), (OSError(28, "No space left"), SchedoptError)]
)
def test_a_failure_keeps_the_old_file_and_leaves_nothing_else(tmp_path, failure, raised):
    path = tmp_path / "plan.txt"
    path.write_text("old")
    with pytest.raises(raised), replacing(path) as temporary:
        temporary.write_text("half")
        raise failure
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    ("name", "cause"), [("missing/plan.txt", "no folder .*missing"), (".", "is a folder"), ("n" * 300, "too long")]
)
def test_a_path_that_cannot_be_a_file_is_explained(tmp_path, name, cause):
    with pytest.raises(SchedoptError, match=cause), replacing(tmp_path / name):
        pass
    assert not list(tmp_path.iterdir())


def test_links_and_permissions_survive(tmp_path):
    real, link = tmp_path / "real.txt", tmp_path / "link.txt"
    real.write_text("old")
    real.chmod(0o640)
    link.symlink_to(real)
    with replacing(link) as temporary:
        temporary.write_text("new")
    assert link.is_symlink()
    assert (real.read_text(), stat.S_IMODE(real.stat().st_mode)) == ("new", 0o640)


def test_a_pipe_is_not_replaced(tmp_path):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    with replacing(pipe) as destination:
        assert destination == pipe
    assert pipe.is_fifo()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_leaves_nothing_and_a_second_one_does_not_stop_the_tidying(tmp_path, number):
    before, tidied = signal.signal(number, signal.SIG_DFL), []
    with pytest.raises(SystemExit) as stopped, tidy_on_signals(), replacing(tmp_path / "plan.txt"):
        try:
            signal.raise_signal(number)
        finally:
            signal.raise_signal(number)
            tidied.append(True)
    assert signal.signal(number, before) == signal.SIG_DFL
    assert (stopped.value.code, tidied, list(tmp_path.iterdir())) == (128 + number, [True], [])


def test_an_ignored_signal_stays_ignored():
    before = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    with tidy_on_signals():
        assert signal.signal(signal.SIGHUP, before) == signal.SIG_IGN
