from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def shared():
    """The folder of real datasets beside the checkout. Tests that need it skip without it."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("no ../shared/data")
    return folder
