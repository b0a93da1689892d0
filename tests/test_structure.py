"""Rules about the source as a whole."""

import re
from collections import Counter
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_no_class_name_is_used_twice():
    files = [path for package in ("pipeline", "converters") for path in (ROOT / package).rglob("*.py")]
    names = Counter(name for path in files for name in re.findall(r"^class (\w+)", path.read_text("utf-8"), re.M))
    assert "Scope" in names
    assert [name for name, count in names.items() if count > 1] == []
