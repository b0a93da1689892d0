"""`pipeline convert` as a user meets it: arguments, failures of the config, and the output folder."""

import multiprocessing
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from pipeline.cli import main
from tests.converter.projects import CONFORMANCE, NETWORK, SOURCES, V1, provider, spec, write

CONVERT = ("convert", "config.py", "-o", "new")


def test_help_says_that_code_is_run(cli):
    assert "runs the config's code" in " ".join(cli("convert", "--help").out.split())


def test_the_next_commands_work(cli):
    write("config.py", V1, SOURCES, "settings(batch_size=2)\nprint 'chatter'\n", NETWORK)
    provider("for i in xrange(6): yield [i, 1], i / 2")
    out = cli("convert", "config.py", "-o", "new folder").out
    assert "chatter" not in out
    assert "train.parquet (6 rows)" in out
    commands = [shlex.split(line)[1:] for line in out.partition("Next:\n")[2].splitlines()]
    assert [command[0] for command in commands] == ["check", "run"]
    for command in commands:
        cli(*command)


def test_config_arguments(cli):
    sized = NETWORK.replace(
        "'x', 2", "'x', get_config_arg('width', int, 2) * (2 if get_config_arg('wide', bool) else 1)"
    )
    write("config.py", V1, sized)
    said = cli(*CONVERT, "--config-args", "width=5, wide=true,widht=1").err
    assert spec()["inputs"]["x"]["size"] == 10
    assert "never reads the argument `widht`" in said
    assert (
        "config.py:2: error: the config argument `width` is 'x'"
        in cli(*CONVERT, "--config-args", "width=x", code=1).err
    )
    assert "NAME=VALUE" in cli(*CONVERT, "--config-args", "width", code=2).err


def test_input_type_overrides(cli):
    write("config.py", V1, NETWORK)
    cli(*CONVERT, "--input-type", "x=sparse_binary_vector(2)")
    assert spec()["inputs"]["x"]["type"] == "sparse"
    cli(*CONVERT, "--input-type", "x=sparse_float_vector")
    assert spec()["inputs"]["x"] == {"type": "sparse", "size": 2, "values": True}
    assert "The inputs are x, y" in cli(*CONVERT, "--input-type", "z=dense_vector(2)", code=1).err
    cli(*CONVERT, "--input-type", "x=floats", code=2)


def test_files_and_imports_are_found_from_the_configs_folder_too(cli):
    write(
        "job/config.py", V1, "import sizes\nassert len(open('dict.txt').readlines()) == sizes.WORDS\n", SOURCES, NETWORK
    )
    write("job/dict.txt", "a\nb\n")
    write("sizes.py", "WORDS = 5 / 2")
    provider("yield [0, 1], 2", folder="job")
    assert "(1 row)" in cli("convert", "job/config.py", "-o", "new").out
    assert not list(Path().rglob("__pycache__"))


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("size = = 3", "config.py:2: error: syntax error"),
        ("fc_layr(input=1)", "Did you mean `fc_layer`?"),
        ("open('dict.txt')", "config.py:2: error: there is no file dict.txt"),
        ("import blocks; blocks.tower(data_layer('z', 2))", "config.py:2: error: `blocks.tower` is needed here"),
        ("import sizes; data_layer('z', sizes.WIDTH)", "there is no module `sizes`"),
        ("from blocks import *; tower()", "there is no module `blocks`"),
        ("import helper; helper.fail()", "helper.py:2: error: ZeroDivisionError"),
        ("import sys; sys.exit('no GPU')", "config.py:2: error: the script exited saying: no GPU"),
        ("import os; os._exit(3)", "config.py ended its process with exit code 3"),
        ("def f(): f()\nf()", "config.py:2: error: RecursionError"),
        ("while True: pass", "config.py:2: error: stopped here, still running after 1 second"),
        ("settings(batch_size=2, learning_method=AdamOptimizer)", "cannot be the class AdamOptimizer"),
        ("import paddle.fluid as fluid; fluid.layers.data('x') + 1", "config.py:2: unsupported: Fluid programs"),
        ("import paddle.v2.master as master; master.client('a') / 255", "Write this step without it"),
        ("Layer(name='raw', type='mdlstmemory')", "config.py:2: unsupported: `raw` is a layer of type 'mdlstmemory'"),
    ],
)
def test_a_config_that_does_not_run(line, said, cli):
    write("config.py", V1, line + "\n", NETWORK)
    write("helper.py", "def fail():\n    return 1 / 0\n")
    error = cli(*CONVERT, "--time-limit", "1", code=1).err
    assert said in error
    assert "Traceback" not in error
    assert "converters/" not in error


def test_a_config_that_swallows_its_time_limit_is_ended(cli, monkeypatch):
    monkeypatch.setattr("converters.paddle.child._GRACE_SECONDS", 0.1)
    write("config.py", "import time\nwhile True:\n    try: time.sleep(9)\n    except: pass\n")
    assert "config.py was stopped" in cli(*CONVERT, "--time-limit", "1", code=1).err
    assert not Path("new").exists()


def test_converting_loads_neither_torch_nor_a_paddle_into_the_caller(cli):
    write("config.py", V1, SOURCES, "import sys\nassert 'torch' not in sys.modules\n", NETWORK)
    provider("yield [0, 1], 2")
    program = f"from pipeline.cli import main; import sys; print(main({list(CONVERT)}), *sys.modules)"
    said = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    code, *modules = said.splitlines()[-1].split()
    assert code == "0"
    assert not {"torch", "paddle"} & set(modules)


def test_converting_in_a_pools_worker(cli):
    write("config.py", V1, NETWORK)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply(main, [list(CONVERT)]) == 0
    assert spec()["outputs"] == ["guess"]


@pytest.mark.slow
def test_converting_without_fork_as_on_windows(cli, monkeypatch):
    monkeypatch.delattr("os.fork")
    write("config.py", V1, SOURCES, NETWORK)
    provider("yield [0, 1], 2")
    assert "(1 row)" in cli(*CONVERT).out


def test_missing_modules_that_the_network_does_without(cli):
    imports = "import plotting.pyplot as plt\nfrom py_paddle import swig_paddle\nimport paddle.utils.plotcurve\n"
    write("config.py", V1, imports, "plt.use('Agg')\n", NETWORK)
    said = cli(*CONVERT).err
    for line, module in enumerate(("plotting", "py_paddle", "paddle.utils.plotcurve"), 2):
        assert f"config.py:{line}: warning: there is no module `{module}`" in said


def test_missing_paths(cli):
    assert "config.py does not exist" in cli(*CONVERT, code=1).err
    write("config.py", V1, NETWORK)
    assert "pass-9 does not exist" in cli(*CONVERT, "--weights", "pass-9", code=1).err
    assert "is not a tar archive" in cli(*CONVERT, "--weights", "config.py", code=1).err
    assert "cannot write into config.py" in cli("convert", "config.py", "-o", "config.py", code=1).err
    assert [path.name for path in Path().iterdir()] == ["config.py"]


def test_all_faults_of_a_checkpoint_are_listed_once_each(cli):
    folder = Path(
        shutil.copytree(CONFORMANCE / "checkpoints/two_towers-pass-00002", "pass", copy_function=shutil.copyfile)
    )
    folder.chmod(0o700)
    shutil.copyfile(folder / "config.py", "config.py")
    shutil.copyfile(folder / "_guess.wbias", folder / "_spare.w0")
    assert "_spare.w0" in cli(*CONVERT, "--weights", "pass").err
    (folder / "_guess.w0").unlink()
    (folder / "_guess.w1").write_bytes((folder / "_guess.w1").read_bytes()[:30])
    shutil.copyfile(folder / "_guess.wbias", folder / "___fc_layer_0__.w0")
    said = cli("convert", "config.py", "-o", "second", "--weights", "pass", code=1).err
    assert [said.count(name) for name in ("_guess.w0", "_guess.w1", "___fc_layer_0__.w0")] == [1, 1, 1]


def test_converting_again_replaces_only_its_own_unchanged_files(cli):
    write("config.py", V1, NETWORK)
    write("new/notes.txt", "mine")
    cli(*CONVERT)
    write("config.py", V1, NETWORK.replace("'x', 2", "'x', 7"))
    cli(*CONVERT)
    assert spec()["inputs"]["x"]["size"] == 7
    edited = Path("new/spec.yaml").read_text() + "# edited\n"
    write("new/spec.yaml", edited)
    assert "has been changed since it was converted" in cli(*CONVERT, code=1).err
    assert Path("new/spec.yaml").read_text() == edited
    assert Path("new/notes.txt").read_text() == "mine"


def test_a_users_data_file_in_the_way_stops_everything(cli):
    write("config.py", V1, SOURCES, NETWORK)
    provider("yield [0, 1], 2")
    write("new/data/train.parquet", "mine")
    assert "new/data/train.parquet is already there" in cli(*CONVERT, code=1).err
    assert [path.name for path in Path("new").rglob("*")] == ["data", "train.parquet"]


def test_names_beyond_ascii(cli):
    write("config.py", "# coding: utf-8\n", V1, SOURCES, NETWORK.replace("'x'", "'词'"))
    provider("yield {'词': [0, 1], 'y': 2}", "input_types={'词': dense_vector(2), 'y': integer_value(3)}")
    cli(*CONVERT)
    assert "词" in spec()["inputs"]
    cli("run", "new/spec.yaml", "--set", "train.epochs=1")
