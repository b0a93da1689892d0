"""Runs that the first release stopped midway resume to the weights that it would have reached."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

from pipeline import train
from tests.training.project import weights_of

RELEASED = Path(__file__).parents[1] / "released" / "interrupted"
CASES = json.loads((RELEASED / "overrides.json").read_text())


@pytest.mark.parametrize("name", CASES)
def test_a_released_checkpoint_resumes(name, tmp_path, capsys):
    shutil.copytree(RELEASED / name, tmp_path / name)
    train(RELEASED / "spec.yaml", tmp_path / name, overrides=CASES[name], resume=True, device="cpu")
    assert "Resuming after step 7." in capsys.readouterr().err
    for key, values in load_file(RELEASED / f"{name}.safetensors").items():
        np.testing.assert_allclose(weights_of(tmp_path / name)[key], values, atol=2e-6, err_msg=key)
