"""Reads the files that a spec names under `imports`, and those that they import."""

from pathlib import Path

from pipeline.compiler.blocks import Blocks
from pipeline.compiler.schema.document import VERSION, Document
from pipeline.compiler.validation import suggest_word
from pipeline.syntax.diagnostics import Location
from pipeline.syntax.loader import read_tree
from pipeline.syntax.overrides import is_override
from pipeline.syntax.templates import Expander
from pipeline.syntax.tree import Tree, refuse

MAX_CHAIN = 20


def sections_of(file: Tree) -> dict[str, Tree]:
    """The top level of a file. A section whose lines are all commented out is empty, not wrong."""
    if (version := file.get("version")) and isinstance(version.value, int) and version.value > VERSION:
        refuse(f"this release reads specs up to version {VERSION}", version.at, "Upgrade pipeline-nn.")
    return {key: tree for key, tree in file.value.items() if tree.value is not None}


class Importer:
    """Loads imported files. A block sees the variables, blocks and imports of its own file, and the library."""

    def __init__(self, spec: Path) -> None:
        self.chain = [spec.resolve()]  # the files being read, each imported by the one before it
        self.files: dict[Path, Blocks] = {}

    def blocks(self, sections: dict[str, Tree], expander: Expander, folder: Path) -> Blocks:
        """The blocks that a file defines and imports."""
        blocks = Blocks.of_section(sections.get("blocks"), expander)
        imports = expander.expand(sections["imports"], {}).as_list() if "imports" in sections else []
        for entry in imports:
            if not isinstance(entry.value, str):
                refuse("`imports` is a list of YAML files", entry.at, "For example:  imports: [towers.yaml]")
            path = (Path() if is_override(entry.at) else folder) / Path(entry.value).expanduser()
            blocks.add_imported(path, self.read(path, entry.at), entry.at)
        return blocks

    def read(self, path: Path, at: Location) -> Blocks:
        if not path.is_file():
            fix = "A path is relative to the file that imports it. The library's blocks need no import."
            refuse(f"there is no file {path} to import", at, fix, code="missing-file")
        key = path.resolve()
        if key in self.chain:
            circle = [each.name for each in [*self.chain[self.chain.index(key) :], key]]
            fix = "Move the blocks that they share to a file of their own."
            refuse(f"files import each other in a circle: {' -> '.join(circle)}", at, fix)
        if len(self.chain) > MAX_CHAIN:
            refuse(f"files import each other more than {MAX_CHAIN} deep", at)
        if key not in self.files:
            self.chain.append(key)
            self.files[key] = self.parse(read_tree(path), path, at)
            self.chain.pop()
        return self.files[key]

    def parse(self, file: Tree, path: Path, at: Location) -> Blocks:
        """The file may be a whole spec. Only its `vars`, `imports` and `blocks` are used."""
        sections = sections_of(file) if isinstance(file.value, dict) else {}
        for key, section in sections.items():
            if key not in Document.model_fields:
                fix = suggest_word(key, ["blocks", "imports", "vars"])
                refuse(f"an imported file has no key `{key}`", section.head, fix)
        if "blocks" not in sections:
            refuse(f"{path} has no `blocks` to import", at)
        return self.blocks(sections, Expander(sections.get("vars")), path.parent)
