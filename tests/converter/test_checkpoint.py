"""Reading the files that legacy itself wrote, and the ways in which such files arrive damaged."""

import gzip
import json
import shutil
import struct
import tarfile
from pathlib import Path

import numpy as np
import pytest

from converters.core.notes import ConversionError, Notes
from converters.paddle import checkpoint
from tests.converter.projects import CONFORMANCE

FOLDER = CONFORMANCE / "checkpoints/two_towers-pass-00002"
ARCHIVE = CONFORMANCE / "checkpoints/sparse_concat_fm.tar.gz"


def weights_of(case):
    return json.loads((CONFORMANCE / f"cases/core/{case}.json").read_text())["weights"]


def sizes_of(case):
    return {name: len(values) for name, values in weights_of(case).items()}


def read(path, sizes):
    notes = Notes()
    found = checkpoint.read(path, sizes, notes)
    assert not notes
    return found


@pytest.fixture
def folder(tmp_path):
    return Path(shutil.copytree(FOLDER, tmp_path / "pass-00002", copy_function=shutil.copyfile))


def test_a_pass_folder_gives_its_parameters_and_none_of_its_other_files():
    found = read(FOLDER, sizes_of("two_towers"))
    assert {name: values.size for name, values in found.items()} == sizes_of("two_towers")


@pytest.mark.parametrize("compressed", [True, False])
def test_an_archive_gives_the_recorded_weights(compressed, tmp_path):
    path = tmp_path / "model.tar"
    path.write_bytes(ARCHIVE.read_bytes() if compressed else gzip.decompress(ARCHIVE.read_bytes()))
    found, wanted = read(path, sizes_of("sparse_concat_fm")), weights_of("sparse_concat_fm")
    assert found.keys() == wanted.keys()
    for name, values in wanted.items():
        np.testing.assert_allclose(found[name], values, rtol=1e-6)
    assert list(tmp_path.iterdir()) == [path]


def test_a_pass_folder_inside_an_archive(tmp_path):
    with tarfile.open(tmp_path / "pass.tgz", "w:gz") as archive:
        archive.add(FOLDER, "output/pass-00002")
    sizes = sizes_of("two_towers")
    np.testing.assert_equal(read(tmp_path / "pass.tgz", sizes), read(FOLDER, sizes))


def test_double_precision(tmp_path):
    (tmp_path / "w").write_bytes(struct.pack("<iIQ2d", 0, 8, 2, 0.5, -3))
    assert read(tmp_path, {"w": 2})["w"].tolist() == [0.5, -3]


def test_every_damaged_parameter_is_named(folder):
    (folder / "_guess.w0").write_bytes((FOLDER / "_guess.w0").read_bytes()[:-6])
    (folder / "_guess.w1").write_bytes(b"")
    (folder / "_guess.wbias").write_text("version https://git-lfs.github.com/spec/v1")
    notes = Notes()
    found = checkpoint.read(folder, sizes_of("two_towers"), notes)
    assert [name for name, values in found.items() if values is None] == ["_guess.w0", "_guess.w1", "_guess.wbias"]
    assert [note.message.replace(f" in {folder}", "") for note in notes] == [
        "parameter `_guess.w0` is truncated: it holds 8 of its 10 values",
        "parameter `_guess.w1` is truncated: its 0 bytes do not even hold a header",
        "parameter `_guess.wbias` does not start with a parameter's header",
    ]


def test_a_cut_archive_is_refused(tmp_path):
    (tmp_path / "cut.tar.gz").write_bytes(ARCHIVE.read_bytes()[:900])
    with pytest.raises(ConversionError, match="truncated") as refusal:
        read(tmp_path / "cut.tar.gz", sizes_of("sparse_concat_fm"))
    with tarfile.open(ARCHIVE) as archive:
        assert f"`{archive.getnames()[-2]}`" in refusal.value.note.hints[0]


def test_an_archive_whose_checksum_differs_is_refused(tmp_path):
    stored = bytearray(gzip.compress(gzip.decompress(ARCHIVE.read_bytes()) + bytes(2**17), compresslevel=0))
    stored[560] ^= 1  # among the first parameter's values
    (tmp_path / "flipped.tar.gz").write_bytes(stored)
    with pytest.raises(ConversionError, match="damaged"):
        read(tmp_path / "flipped.tar.gz", sizes_of("sparse_concat_fm"))


def test_a_folder_of_passes_points_at_the_last(folder):
    with pytest.raises(ConversionError) as refusal:
        read(folder.parent, sizes_of("two_towers"))
    assert refusal.value.note.hints == (f"Choose one: --weights {folder}",)
