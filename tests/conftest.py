import os
from pathlib import Path

import pytest
from hypothesis import settings

from histotailor.phantom.cohort import write_cohort
from histotailor.phantom.settings import PhantomSettings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

# Test files run side by side, a core each, and none may call out.
os.environ.update(OMP_NUM_THREADS="1", HF_HUB_OFFLINE="1", DVC_NO_ANALYTICS="1")


def pytest_collection_modifyitems(items):
    """The longest files start first, so that both workers end together."""
    items.sort(
        key=lambda item: (
            item.path.stem not in ("test_dvc", "test_comparing"),
            item.path.parent.name != "pipeline",
        )
    )


@pytest.fixture(scope="session")
def real_data():
    if "HISTOTAILOR_TEST_DATA" not in os.environ:
        pytest.skip("needs real slides: set HISTOTAILOR_TEST_DATA")
    return Path(os.environ["HISTOTAILOR_TEST_DATA"])


@pytest.fixture(scope="session")
def phantom(tmp_path_factory):
    """Seven small synthetic slides. Copy the folder before changing it."""
    folder = tmp_path_factory.mktemp("phantom")
    write_cohort(folder, PhantomSettings(patients=7, size_um=1024), workers=1)
    return folder
