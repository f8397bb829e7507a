import os
from pathlib import Path

import pytest
from hypothesis import settings as hypothesis_settings

hypothesis_settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
hypothesis_settings.load_profile("seeded")

for name in [name for name in os.environ if name.startswith("NEARCASE_") and name != "NEARCASE_SHARED"]:
    del os.environ[name]  # no test may reach a real installation
os.environ.setdefault("OMP_NUM_THREADS", "1")  # the models here are tiny, and servers run beside the tests


@pytest.fixture(scope="session")
def needs():
    """`needs(found, what)` gives `found`. Without it a test is skipped, except in CI, where it fails."""

    def check(found, what):
        if not found:
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")
        return found

    return check


@pytest.fixture(scope="session")
def shared(needs):
    """The folder of public data sets and sample exports."""
    folder = Path(os.environ.get("NEARCASE_SHARED", Path(__file__).parents[2] / "shared"))
    needs(folder.is_dir(), f"the public data at {folder}, or at NEARCASE_SHARED")
    return folder
