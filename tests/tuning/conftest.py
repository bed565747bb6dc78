import pytest


@pytest.fixture(autouse=True)
def _the_same_on_every_machine(monkeypatch):
    """Neither the clock nor the number of cores may change which plans are proposed."""
    monkeypatch.setenv("HL_NUM_THREADS", "2")
    monkeypatch.setattr("schedopt.tuning.proposals._MOST_NEW", 24)
    monkeypatch.setattr("schedopt.tuning.proposals._FEWEST_NEW", 24)
    monkeypatch.setattr("schedopt.tuning.proposals._LEAPING_SHARE", 0)
