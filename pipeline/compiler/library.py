"""The block library: the YAML files of `pipeline/blocks/`, whose blocks every spec can use as ops."""

from functools import cache
from pathlib import Path

from pipeline.syntax.loader import read_tree
from pipeline.syntax.tree import Tree

FOLDER = Path(__file__).parents[1] / "blocks"


@cache
def library_files() -> list[Tree]:
    return [read_tree(path) for path in sorted(FOLDER.glob("*.yaml"))]


@cache
def library_blocks() -> dict[str, Tree]:
    return {name: block for file in library_files() for name, block in file.value["blocks"].value.items()}


def locate_at_use(tree: Tree, use: Tree) -> None:
    """Move what a library block wrote to the lines that the user can change: an argument's own, or else the use's."""
    argument = use.get(tree.at.text[1:]) if tree.at.text.startswith("$") else None
    tree.at, tree.key_at = (argument.at, argument.head) if argument else (use.head, None)
    if isinstance(tree.value, dict | list):
        for each in tree.value.values() if isinstance(tree.value, dict) else tree.value:
            locate_at_use(each, use)
