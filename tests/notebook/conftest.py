import pytest

import pipeline
from tests.notebook.rooms import CALIBRATED, SPEC, rooms


@pytest.fixture(scope="session")
def run(tmp_path_factory):
    """A calibrated model, trained on a DataFrame."""
    spec = pipeline.parse(SPEC, overrides=CALIBRATED | {"report.segments": "city"})
    return pipeline.train(spec, tmp_path_factory.mktemp("rooms") / "run", data=rooms(), device="cpu", quiet=True)
