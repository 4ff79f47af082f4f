from pathlib import Path

import hypothesis
import pytest

import jaxuq  # noqa: F401  (float64 and the devices must be set before any test module starts JAX)

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=25)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data():
    """The project's own simulated runs and their exact posteriors."""
    return Path(__file__).parent / "data"


@pytest.fixture(scope="session")
def shared():
    """Other people's data and reference values, which lie beside the checkout and not in it."""
    folder = Path(__file__).parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("the public data sets are not part of the project, and ../shared is absent")
    return folder
