import os
import stat

import pytest

from schedopt.errors import SchedoptError
from schedopt.files import replacing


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
