"""A spec: loaded, with overrides applied, and with variables, loops and blocks written out."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pipeline.compiler.blocks import Uses
from pipeline.compiler.imports import Importer, sections_of
from pipeline.compiler.schema.data import Data
from pipeline.compiler.schema.document import VERSION, Document
from pipeline.compiler.schema.inputs import Input
from pipeline.compiler.schema.train import Train
from pipeline.compiler.structure import parse_layers
from pipeline.compiler.validation import distinct, in_line_order, main_key, validate
from pipeline.layers import all_layers
from pipeline.syntax.diagnostics import Diagnostic, Location, PipelineError, Source
from pipeline.syntax.loader import parse_tree, read_tree
from pipeline.syntax.overrides import Overrides, assignments, is_override, override
from pipeline.syntax.templates import Expander, escaped
from pipeline.syntax.tree import Tree, refuse
from pipeline.syntax.urls import ObjectPath, as_path

UnusedKey = tuple[tuple[str, ...], str]  # the path of a key, and why it has no effect


@dataclass(frozen=True)
class Spec:
    document: Document
    tree: Tree  # expanded
    written: Tree  # with overrides, before expansion
    folder: Path  # what its paths are relative to
    name: str
    block_uses: Uses = field(default_factory=dict)
    imported: Sequence[Path] = ()  # the files that its own `imports` names
    left_behind: Mapping[str, Path] = field(default_factory=dict)  # by path as written: data that its run moved from

    @property
    def inputs(self) -> dict[str, Input]:
        return self.document.inputs

    @property
    def data(self) -> Data:
        return self.document.data

    @property
    def train(self) -> Train:
        return self.document.train

    def locate(self, *keys: str | int) -> Location:
        """Where a key, such as `"data", "train"`, is written; or else the nearest section."""
        return self.tree.nearest(keys).head

    def warn_unused(self, unused: Iterable[UnusedKey]) -> Iterator[Diagnostic]:
        """A warning for each key that has no effect."""
        for keys, reason in unused:
            message = f"`{'.'.join(keys)}` has no effect: {reason}"
            yield Diagnostic(message, self.locate(*keys), severity="warning", code="no-effect")

    def path(self, text: str, *keys: str | int) -> Path:
        """A URL or path at `keys`: relative to the spec or, if it came from `--set`, to the working directory."""
        path = as_path(text)
        if isinstance(path, ObjectPath):
            return path
        if is_override(self.tree.nearest(keys).at):
            return path.expanduser()
        return self.left_behind.get(text) or as_path(self.folder / path.expanduser())

    def resolved(self) -> dict[str, Any]:
        """Plain values that load as the same spec, with no variables, loops or blocks left. Paths are as written."""
        return {"version": VERSION} | escaped(self.tree.plain())


def load_spec(path: str | Path, overrides: Overrides = ()) -> Spec:
    """Read a spec file. Each override is `KEY=VALUE`."""
    path = as_path(path)
    return build_spec(read_tree(path), overrides, path.parent, path.stem)


def parse_spec(text: str, overrides: Overrides = (), folder: str | Path = ".", name: str = "spec.yaml") -> Spec:
    return build_spec(parse_tree(Source(name, text)), overrides, Path(folder), Path(name).stem)


def build_spec(written: Tree, overrides: Overrides, folder: Path, name: str) -> Spec:
    if not isinstance(written.value, dict):
        refuse("a spec is a mapping with `inputs` and `layers`", written.at)
    for assignment in assignments(overrides):
        written = override(written, assignment, lambda key: main_key([Document, *all_layers().values()], key))
    sections = sections_of(written)
    expander = Expander(sections.pop("vars", None))
    expander.variables()
    importer = Importer(folder / Path(written.at.source.name).name)
    blocks = importer.blocks(sections, expander, folder)
    own = {key: section for key, section in sections.items() if key not in ("blocks", "imports")}
    tree = Tree({key: expander.expand(section, {}) for key, section in own.items()}, written.at)
    uses: Uses = {}
    if layers := tree.entries_of("layers"):
        tree.value["layers"].value = blocks.expand(layers, tree.entries_of("inputs"), uses)
    try:
        document = validate(Document, tree, "the spec")
    except PipelineError as error:
        problems = error.diagnostics
        parse_layers(tree, {}, problems)  # adds the errors in the layers' own options
        raise PipelineError(*in_line_order(distinct(problems))) from None
    return Spec(document, tree, written, folder, name, uses, blocks.imported)
