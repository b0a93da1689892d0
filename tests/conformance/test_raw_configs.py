"""Recorded cases, rewritten in config_parser's raw API. Each gives the outputs that legacy computed."""

from pathlib import Path

import pytest

from tests.conformance import recordings
from tests.conformance.legacy_files import lay_out
from tests.conformance.test_recorded import HERE, SPEC, assert_predicts


@pytest.mark.parametrize("raw", sorted(HERE.glob("raw/*.conf")), ids=lambda path: path.stem)
def test_raw_config(raw, cli):
    (config,) = HERE.glob(f"cases/*/{raw.stem}.py")
    case = recordings.load(config)
    lay_out(str(raw), case, ".")
    Path("rows.jsonl").rename("given.jsonl")
    cli("convert", "config.py", "--weights", "pass-00000", "--no-data", "-o", "new")
    assert_predicts(cli, SPEC, "torch", case["expected"], recordings.FORWARD)


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("Layer(name='y', type='fc', size=2, inputs='xx')", "Did you mean `x`?"),
        ("Layer(name='y', type='fc', size=2, inputs='x', active_type='tan')", "there is no activation 'tan'"),
        ("Layer(name='y', type='seqlastins', inputs='x', bias=True)", "`y` has a bias, which is not converted"),
        ("Layer(name='y', type='mixed', size=2, inputs='x')", "`y` takes projections"),
        ("Layer(name='y', type='addto', size=2, inputs='x')", "declared with size 2, but its inputs give it size 4"),
        ("Layer(name='y', type='maxid', inputs='x', beam_size=2)", "a 'maxid' layer that gives several ids"),
        ("Layer(name='y', type='sum_cost', inputs='x', coeff=2.)", "the coeff of `y` is not converted"),
        ("RecurrentLayerGroupEnd('group')", "outside a recurrent layer group"),
    ],
)
def test_a_mistake_is_reported_at_its_line(line, said, cli):
    Path("config.py").write_text(f"Layer(name='x', type='data', size=4)\n{line}\n")
    error = cli("convert", "config.py", "-o", "new", code=1).err
    assert said in error
    assert "config.py:2: " in error
