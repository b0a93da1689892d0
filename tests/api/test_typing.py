"""mypy finds the mistakes that are planted in a layer."""

from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SOURCE = (ROOT / "tests/api/plugin/residual_layer.py").read_text()
MISTAKES = [
    ("input: Type) -> Type", "input: Type) -> Value", 'Signature of "infer" incompatible'),
    ("weights: Weights, input: Value", "input: Value", 'Signature of "forward" incompatible'),
    ("input: Value", "input: Type", '"Residual.forward" should take "input: Value"'),
    ("input: Ref\n", "input: Refs\n", '"Residual.infer" should take "input: list[Type]"'),
    ("input: Ref\n", "input: Ref\n    gate: Ref\n", '"Residual.infer" does not take the field "gate"'),
    ("input: Ref\n", "source: Ref\n", '"Residual.infer" takes "input", which is not a Ref field'),
]


@pytest.mark.slow
def test_planted_mistakes_are_found(tmp_path):
    from mypy import api

    (tmp_path / "right.py").write_text(SOURCE)
    for number, (old, new, _) in enumerate(MISTAKES):
        (tmp_path / f"wrong{number}.py").write_text(SOURCE.replace(old, new) + "from pipeline.extend import Refs\n")
    report, _, _ = api.run(["--config-file", str(ROOT / "pyproject.toml"), *map(str, tmp_path.glob("*.py"))])
    assert "right.py" not in report
    for number, (_, _, message) in enumerate(MISTAKES):
        assert any(f"wrong{number}.py" in line and message in line for line in report.splitlines()), report
