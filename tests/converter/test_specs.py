"""Written specs read as if by hand, and mean what was recorded."""

import numpy as np
import pytest
from safetensors.numpy import load_file

from converters.core.document import SpecDraft
from pipeline.compiler.checker import check
from pipeline.compiler.spec import build_spec, load_spec
from tests.converter.fixtures import fixtures
from tests.converter.projects import V1, write


@pytest.mark.parametrize("fixture", fixtures("specs/*.txt"), ids=lambda each: each.title)
def test_written_spec(fixture, cli, monkeypatch, tmp_path):
    drafts, folded = [], SpecDraft.folded
    monkeypatch.setattr(SpecDraft, "folded", lambda draft: drafts.append(draft) or folded(draft))
    cli(*fixture.write())
    assert (tmp_path / "new/spec.yaml").read_text().strip() == fixture.expected
    written, flat = check(load_spec("new/spec.yaml")), check(build_spec(drafts[0].located(), (), tmp_path, "flat"))
    assert {name: node.reads for name, node in written.nodes.items()} == {
        name: node.reads for name, node in flat.nodes.items()
    }
    assert written.parameters == flat.parameters


def test_weights_start_as_in_legacy(cli):
    config = """\
        words = embedding_layer(name='words', input=data_layer('ids', 400), size=25)
        states = simple_lstm(name='states', input=words, size=4)
        outputs(batch_norm_layer(name='normed', input=mixed_layer(name='back', size=9,
            input=trans_full_matrix_projection(input=states), bias_attr=ParamAttr())))
    """
    write("config.py", V1, config)
    cli("convert", "config.py", "-o", "new")
    starts = {
        name: (each.init.mean, each.init.std) for name, each in check(load_spec("new/spec.yaml")).parameters.items()
    }
    spreads = {"words.weight": 1 / 20, "states.input_weight": 1 / 5, "states.weight": 1 / 2, "back.weight": 1 / 3}
    expected = dict.fromkeys(starts, (0, 0)) | {name: (0, spread) for name, spread in spreads.items()}
    assert starts == expected | {"back.bias": (0, 1), "normed.weight": (1, 0)}


def test_an_initializer_fills_the_weights_file(cli):
    config = """\
        import numpy
        table = ParamAttr(initializer=lambda name: numpy.arange(6).reshape(3, 2))
        outputs(embedding_layer(name='words', input=data_layer('ids', 3), size=2, param_attr=table))
    """
    write("config.py", V1, config)
    cli("convert", "config.py", "-o", "new")
    assert np.array_equal(load_file("new/weights.safetensors")["words.weight"], [[0, 1], [2, 3], [4, 5]])
