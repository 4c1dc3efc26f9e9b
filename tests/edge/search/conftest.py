import pytest

from edge.search import descent, trials


@pytest.fixture(autouse=True)
def short_search(monkeypatch):
    """End trials by their step count, so that results do not depend on the machine's speed."""
    monkeypatch.setattr(trials, "_SHORT_STEPS", 100)
    monkeypatch.setattr(descent, "_MOST_SHORT_TRIALS", 3)
    monkeypatch.setattr(descent, "_MOST_LONG_TRIALS", 1)
