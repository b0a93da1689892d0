"""The atomic file writer."""

import errno
import os
from pathlib import Path

import pytest

from pipeline import PipelineError, load
from pipeline.store.files import staged, write_text
from pipeline.store.model import source_files
from tests.training.project import write_project


@pytest.fixture
def data(tmp_path):
    path = tmp_path / "orders [old]" / "2024" / "march.csv"
    path.parent.mkdir(parents=True)
    path.write_text("rows")
    return path


@pytest.mark.parametrize("given", ["2024/march.csv", "2024/../2024/march.csv", ".", "2024/*.csv", "**/m*", "link"])
def test_an_input_is_never_replaced(data, given):
    (data.parents[1] / "link").symlink_to(data)
    with pytest.raises(PipelineError, match=r"march\.csv: it is an input"):
        write_text(data, "answers", [data.parents[1] / given])
    assert data.read_text() == "rows"


def test_a_companion_file_cannot_replace_an_input(data):
    with pytest.raises(PipelineError, match="is an input"), staged(data.with_name("model"), [data]) as draft:
        draft.write_text("model")
        draft.with_name(data.name).write_text("companion")
    assert list(data.parent.iterdir()) == [data] and data.read_text() == "rows"


def test_a_failed_write_names_the_file_and_keeps_the_old_one(data):
    with pytest.raises(OSError) as raised, staged(data) as draft:
        draft.write_text("half")
        raise OSError(errno.ENOSPC, "No space left on device")
    assert (raised.value.filename, raised.value.errno) == (str(data), errno.ENOSPC)
    assert list(data.parent.iterdir()) == [data] and data.read_text() == "rows"


def test_a_link_a_mode_and_a_device_survive(data):
    data.chmod(0o600)
    (link := data.with_name("link")).symlink_to(data)
    write_text(link, "new", [data.with_name("*.parquet")])
    assert link.is_symlink() and data.read_text() == "new" and data.stat().st_mode & 0o777 == 0o600
    write_text(Path(os.devnull), "gone")
    assert Path(os.devnull).is_char_device()


def test_a_spec_lists_the_files_that_it_reads(tmp_path):
    write_project(tmp_path)
    spec = load(tmp_path / "spec.yaml", overrides=[f"data.train={tmp_path}/tr*.jsonl", "data.test=gone.csv"])
    assert set(source_files(spec)) == {tmp_path / name for name in ("spec.yaml", "train.jsonl", "validation.jsonl")}
