"""Blocks from other files and from the library."""

import pytest

from pipeline.compiler.checker import check
from pipeline.compiler.library import library_blocks, library_files
from pipeline.compiler.schema.document import Block
from pipeline.compiler.spec import load_spec, parse_spec
from pipeline.layers import all_layers
from pipeline.store.portable import resolved_text, written_text
from pipeline.syntax.diagnostics import PipelineError

INPUTS = "inputs: {x: {type: dense, size: 4}}\n"
FILES = {
    "spec.yaml": "imports: parts/tower.yaml\nvars: {width: 99}\n" + INPUTS + "layers: {y: {op: tower, input: x}}",
    "parts/tower.yaml": """imports: [dense.yaml]
vars: {width: 3}
blocks:
  tower:
    args: {input: null}
    layers:
      first: {op: dense, input: $input}
      second: {op: fc, input: first, size: $width}
""",
    "parts/dense.yaml": "blocks: {dense: {args: {input: null}, layers: {out: {op: fc, input: $input, size: 5}}}}",
}
LAYERS = {"y.first": {"op": "fc", "input": "x", "size": 5}, "y": {"op": "fc", "input": "y.first", "size": 3}}


def load(folder, changes=()):
    (folder / "parts").mkdir()
    for name, text in (FILES | dict(changes)).items():
        (folder / name).write_text(text)
    return load_spec(folder / "spec.yaml")


def test_a_block_sees_the_variables_and_imports_of_its_own_file(tmp_path):
    assert load(tmp_path).resolved()["layers"] == LAYERS


def test_a_stored_spec_needs_no_imported_file(tmp_path):
    spec = load(tmp_path)
    assert parse_spec(written_text(spec, ""), folder="elsewhere").resolved()["layers"] == LAYERS
    (tmp_path / "parts/tower.yaml").unlink()
    assert parse_spec(resolved_text(spec)).resolved()["layers"] == LAYERS


@pytest.mark.parametrize(
    ("name", "old", "new", "place", "message"),
    [
        ("parts/tower.yaml", "size: $width", "size: 0", "tower.yaml:8", "size"),
        ("parts/tower.yaml", "dense.yaml", "dence.yaml", "tower.yaml:1", "there is no file"),
        ("parts/tower.yaml", "dense.yaml", "../spec.yaml", "tower.yaml:1", "spec.yaml -> tower.yaml -> spec.yaml"),
        ("parts/tower.yaml", "blocks:", "block:", "tower.yaml:3", "Did you mean `blocks`"),
        ("parts/tower.yaml", "  tower:", "  dense:", "tower.yaml:1", "defined twice"),
        ("parts/dense.yaml", "blocks:", "vars:", "tower.yaml:1", "has no `blocks`"),
        ("spec.yaml", "parts/tower.yaml", "{a: 1}", "spec.yaml:1", "a list of YAML files"),
        ("spec.yaml", "op: tower", "op: towre", "spec.yaml:4", "Did you mean `tower`"),
    ],
)
def test_a_mistake_is_located_in_its_file(tmp_path, name, old, new, place, message):
    with pytest.raises(PipelineError, match=message) as error:
        check(load(tmp_path, {name: FILES[name].replace(old, new)}))
    assert f"{place}:" in str(error.value.diagnostics[0].at)


@pytest.mark.parametrize(
    ("arguments", "line"), [("size: 4\n    act: rulu", 7), ("size: 4\n    depth: two", 3), ("size: wide", 3)]
)
def test_a_mistake_in_the_use_of_a_library_block_is_located_in_the_spec(arguments, line):
    with pytest.raises(PipelineError) as error:
        check(parse_spec(f"{INPUTS}layers:\n  y:\n    op: residual_mlp\n    input: x\n    {arguments}"))
    assert {(each.at.source.name, each.at.line) for each in error.value.diagnostics} == {("spec.yaml", line)}


def test_an_own_block_comes_before_the_library():
    blocks = "blocks: {residual_mlp: {layers: {out: {op: fc, input: x, size: 2}}}}\n"
    assert list(parse_spec(INPUTS + blocks + "layers: {y: {op: residual_mlp}}").resolved()["layers"]) == ["y"]


def test_every_library_block_has_its_own_name_and_is_documented():
    assert sum(len(file.value["blocks"].value) for file in library_files()) == len(library_blocks())
    assert not library_blocks().keys() & all_layers().keys()
    for block in library_blocks().values():
        assert Block.model_validate(block.plain()).description
        for argument in block.value["args"].value.values():
            assert "  # " in argument.head.source.lines[argument.head.line - 1]
