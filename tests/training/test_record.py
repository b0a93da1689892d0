"""The hash of a split's files in a run's record."""

import pytest

from pipeline.store import record


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [
        ([3, 0, 5, 8], range(16)),
        ([10] * 4, [*range(4), *range(12, 16), *range(24, 28), *range(36, 40)]),
        ([1, 13, 26], [*range(4), *range(12, 16), *range(24, 28), *range(36, 40)]),
    ],
)
def test_the_budget_is_for_the_whole_split(tmp_path, monkeypatch, sizes, expected):
    monkeypatch.setattr(record, "BLOCK_BYTES", 4)
    monkeypatch.setattr(record, "DISK_BLOCKS", 4)

    def fingerprint(sizes, changed=None):
        stream = iter(int(at == changed) for at in range(sum(sizes)))
        paths = [tmp_path / f"{number}.csv" for number in range(len(sizes))]
        for path, size in zip(paths, sizes, strict=True):
            path.write_bytes(bytes(next(stream) for _ in range(size)))
        return record.fingerprint(paths)

    intact = fingerprint(sizes)
    assert [at for at in range(sum(sizes)) if fingerprint(sizes, at) != intact] == list(expected)
    assert fingerprint([sizes[0] + 1, *sizes[1:-1], sizes[-1] - 1]) != intact
