"""The example specs that come with the package, and copying one."""

import shutil
from pathlib import Path

from pipeline.api.starter.writing import refuse_existing
from pipeline.compiler.spec import load_spec
from pipeline.store.files import files_matching, staged
from pipeline.store.portable import named_paths
from pipeline.syntax.diagnostics import Diagnostic, PipelineError, suggest

_PACKAGE = Path(__file__).parents[2]


def examples() -> dict[str, Path]:
    """The specs that come with the package, by name."""
    folder = _PACKAGE / "examples" if (_PACKAGE / "examples").is_dir() else _PACKAGE.parent / "specs"
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def copy_example(name: str, folder: str | Path = ".", force: bool = False) -> Path:
    """Copy an example, with its data and their credits. Gives the path of the copy of the spec."""
    if not (spec := examples().get(name.removesuffix(".yaml"))):
        raise PipelineError(Diagnostic(f"there is no example `{name}`", fix=suggest(name, examples(), most=100)))
    root = spec.parent
    named = [path for each in named_paths(load_spec(spec)) for path in root.glob(str(each.relative_to(root)))]
    credits = [path for path in root.glob("data/*.md") if any(each.name in path.read_text("utf-8") for each in named)]
    files = [spec, *credits, *(file for path in named for file in files_matching(path) if file.is_file())]
    copies = {file: Path(folder, file.relative_to(root)) for file in files}
    changed = {
        file: copy for file, copy in copies.items() if not copy.is_file() or copy.read_bytes() != file.read_bytes()
    }
    refuse_existing(list(changed.values()), force)
    for file, copy in changed.items():
        with staged(copy) as draft:
            shutil.copyfile(file, draft)
    return copies[spec]
