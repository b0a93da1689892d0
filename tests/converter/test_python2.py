"""Python 2 keeps its meaning. Each python2/NAME.out is what CPython 2.7.15 printed for NAME.py2."""

import functools
import os
from pathlib import Path

import pytest

from converters.paddle import child, notes
from converters.paddle.python2.interpreter import Interpreter
from converters.paddle.runtime import failures

SAMPLES = sorted(Path(__file__).with_name("python2").glob("*.py2"))


def run_here(path, folder):
    os.chdir(folder)
    python = Interpreter([path.parent, folder], {}, {})
    python.install(folder)
    try:
        python.run(str(path), "__main__")
    except failures.FAILURES as error:
        return [failures.explain(error)]
    return list(notes.collected)


@pytest.fixture
def run(tmp_path, capfd):
    """Lay out files, run main.py among them, and give what it printed and the notes."""

    def run(main, **others):
        for name, text in {"main": main, **others}.items():
            path = tmp_path / (name.replace("__", "/", 1) + ".py")
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(text if isinstance(text, bytes) else text.encode())
        said = child.run(functools.partial(run_here, tmp_path / "main.py", tmp_path))
        return capfd.readouterr().err, said

    return run


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda path: path.stem)
def test_prints_what_python2_printed(sample, run):
    assert run(sample.read_bytes()) == (sample.with_suffix(".out").read_text(), [])


def test_future_imports_and_python3_calls_keep_their_meaning(run):
    printed, _ = run("from __future__ import division, print_function\nprint(1 / 2, 0755, sep='-')")
    assert printed == "0.5-493\n"


def test_numpy_divides_whole_numbers_as_it_did(run):
    main = (
        "import numpy as np\na = np.array([7, 9])\nb = a\na /= 2\nprint b.tolist(), (a / 2).tolist(), np.float(3) / 2"
    )
    assert run(main)[0] == "[3, 4] [1, 2] 1.5\n"


def test_sibling_modules_and_packages_are_python2_too(run):
    printed, _ = run(
        "import nets.tower, queue\nprint nets.tower.WIDTH, queue.NAME",
        nets____init__="",
        nets__tower="import sizes\nWIDTH = sizes.FULL / 2",
        nets__sizes="print 'loaded'\nFULL = 9",
        queue="NAME = 'mine'",
    )
    assert printed == "loaded\n4 mine\n"


@pytest.mark.parametrize(
    "source",
    [
        "# coding: gbk\nprint '中'.decode('gbk') == u'中'".encode("gbk"),
        "\ufeffprint len('中') == 3\r\n".encode(),
        "# 注释\rprint True".encode(),
    ],
    ids=["coding line", "byte order mark", "old line ends"],
)
def test_reads_source_as_editors_save_it(source, run):
    assert run(source) == ("True\n", [])


@pytest.mark.parametrize(
    ("source", "line", "cause"),
    [
        ("print 'fine'\nx = = 1\n", 2, "syntax error"),
        ("print 'fine'\nx = f(1,\ny = 2\n", 2, "never closed"),
        ("print 'fine'\nif 1:\n    a = 1\n  b = 2\n", 4, "unindent"),
        ("x = 1\n# é".encode("latin-1"), 2, "not utf-8 text"),
        ("print \\\n 1\nsize = 1\nprint sise\n", 4, "`sise` is not defined"),
        ("import nowhere\nsize = nowhere.SIZE * 2\n", 2, "no module `nowhere`"),
    ],
)
def test_failures_are_at_the_users_line(source, line, cause, run):
    _, (note,) = run(source)
    assert note.origin.line == line
    assert cause in note.message


def test_a_guarded_import_still_fails(run):
    assert run("try:\n    import nowhere\nexcept ImportError:\n    print 'absent'") == ("absent\n", [])


def test_walking_a_set_of_strings_warns(run):
    _, (note,) = run("ids = list(enumerate(set(['a', 'b'])))")
    assert note.severity == "warning"
    assert "set of strings" in note.message


def test_an_existing_file_is_never_overwritten(run, tmp_path):
    printed, _ = run("with open('model.py', 'w') as f: f.write('new')\nprint open('model.py').read()", model="trained")
    assert printed == "new\n"
    assert (tmp_path / "model.py").read_text() == "trained"
