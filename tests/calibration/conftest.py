import numpy as np
import pytest


@pytest.fixture(scope="session")
def agrees():
    """Asserts that draws have this mean, within four Monte Carlo errors of an ESS of 2,000, and this sd."""

    def check(draws, mean, sd, shift=0.09, sd_error=0.07):
        assert abs(np.mean(draws) - mean) <= shift * sd
        assert np.std(draws) == pytest.approx(sd, rel=sd_error)

    return check
