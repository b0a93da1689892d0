from dataclasses import dataclass
from pathlib import Path

import orjson
import pytest

from pipeline.exporting.exporter import export_model
from pipeline.store.model import Model
from tests.serving import models


@dataclass
class Exported:
    model: Model
    path: Path
    data: Path

    @property
    def rows(self):
        return models.read_rows(self.data)

    @property
    def sample(self):
        return orjson.loads(self.path.with_suffix(".samples.json").read_bytes())

    @property
    def answers(self):
        """Torch's, for all the rows."""
        return models.torch_answers(self.model, self.data)


def exported(folder, text, rows=None):
    model = models.write_model(folder, text, rows)
    export_model(model, folder / "model.onnx", data=folder / "rows.jsonl")
    return Exported(model, folder / "model.onnx", folder / "rows.jsonl")


@pytest.fixture(scope="session")
def plain(tmp_path_factory):
    return exported(tmp_path_factory.mktemp("plain"), models.PLAIN)


@pytest.fixture(scope="session")
def raw(tmp_path_factory):
    return exported(tmp_path_factory.mktemp("raw"), models.RAW, models.raw_rows())
