"""The parts of `paddle` that scripts use besides the layers: inner paths, pictures, data sets and tools."""

import io
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.numpy import load_file

from converters.paddle.runtime import images
from tests.conformance.legacy_files import write_parameter
from tests.converter.projects import CONFORMANCE, NETWORK, SOURCES, V1, V2_NETWORK, provider, spec, stored, write

CONVERT = ("convert", "config.py", "-o", "new")
NAMES = Path(__file__).with_name("legacy_inner_names.txt")


def test_every_name_of_the_last_release_can_be_imported(cli):
    lines = [line.split() for line in NAMES.read_text().splitlines()[1:]]
    imports = "".join(f"from {module} import {', '.join(names)}\n" for module, *names in lines)
    write("names.py", imports)
    write("config.py", V1, "import names\n", NETWORK)
    cli(*CONVERT)


@pytest.mark.parametrize(
    ("line", "said"),
    [
        (
            "CRFLayer(name='a')",
            "`CRFLayer` is not converted\n    2 | CRFLayer(name='a')\n  Write Layer(name=..., type=",
        ),
        ("from paddle.trainer.recurrent_units import *; LstmRecurrentLayerGroup('a')", "copy legacy's recurrent_units"),
        ("from paddle.trainer.config_parser import g_layer_map; g_layer_map['x']", "`g_layer_map` is not converted"),
    ],
)
def test_a_refused_name_says_the_nearest_way(line, said, cli):
    write("config.py", V1, line + "\n", NETWORK)
    assert said in cli(*CONVERT, code=1).err


def test_input_types_through_an_inner_module(cli):
    inner = "paddle.data_type.pydp2.dense_vector(2, seq_type=paddle.data_type.pydp2.SequenceType.NO_SEQUENCE)"
    write("config.py", V2_NETWORK.replace("paddle.data_type.dense_vector(2)", inner))
    cli(*CONVERT)
    assert spec()["inputs"]["x"] == {"type": "dense", "size": 2}


def test_a_start_folder_with_only_an_embedding(cli):
    words = "embedding_layer(name='words', input=data_layer('x', 3), size=2, param_attr=ParamAttr(name='table'))"
    write("config.py", V1, NETWORK.replace("data_layer('x', 2)", words))
    Path("start").mkdir()
    write_parameter("start/table", range(6))
    assert "add --allow-missing" in cli(*CONVERT, "--weights", "start", code=1).err
    said = cli(*CONVERT, "--weights", "start", "--allow-missing").err
    assert "untrained, and get their usual random start: `_guess.w0`, `_guess.wbias`" in said
    weights = load_file("new/weights.safetensors")
    assert weights["table"].ravel().tolist() == list(range(6))
    assert weights["guess.weight"].std() > 0
    assert "--allow-missing has no effect" in cli(*CONVERT, "--allow-missing").err


def test_a_script_that_merges_a_model(cli):
    script = (CONFORMANCE / "cases/core/sparse_concat_fm.py").read_text().partition("if __name__")[0]
    archive = str(CONFORMANCE / "checkpoints/sparse_concat_fm.tar.gz")
    merge = (
        f"from paddle.utils.merge_model import merge_v2_model\nmerge_v2_model(network(), {archive!r}, 'out.paddle')\n"
    )
    write("config.py", script, merge)
    cli(*CONVERT)
    assert load_file("new/weights.safetensors")


def test_resizing_is_opencvs_bicubic():
    """torch's bicubic mode is documented to match OpenCV's."""
    picture = np.random.default_rng(0).random((9, 9, 3), np.float32)
    for size in (4, 20):
        wanted = torch.nn.functional.interpolate(torch.tensor(picture).permute(2, 0, 1)[None], size, mode="bicubic")
        np.testing.assert_allclose(images.to_chw(images.resize_short(picture, size)), wanted[0], atol=1e-5)


@pytest.mark.parametrize(
    ("row", "wanted"),
    [
        ("paddle.v2.image.load_and_transform('a.png', 3, 1, False, mean=[1, 2, 3])", [13, 11, 9]),
        ("preprocess_img(decode_jpeg(open('a.png').read()), 2, 1, False)", [10, 11, 12]),
    ],
    ids=["v2", "v1"],
)
def test_pictures_become_rows(row, wanted, cli):
    Image.fromarray(np.arange(27, dtype=np.uint8).reshape(3, 3, 3)).save("a.png")
    write("config.py", V1, SOURCES, NETWORK.replace("'x', 2", "'x', 3"))
    body = f"import paddle.v2\nfrom paddle.utils.image_util import *\nyield {row}.flatten(), 0"
    provider(body, "input_types=[dense_vector(3), integer_value(3)]")
    cli(*CONVERT)
    assert stored()["x"] == [wanted]


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """Writes a file of legacy's local copy: text, or an archive of the members given."""
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path))

    def add(name, content):
        path = tmp_path / ".cache/paddle/dataset" / name
        write(path, content if isinstance(content, str) else "")
        if name.endswith(".zip"):
            with zipfile.ZipFile(path, "w") as archive:
                for member, text in content.items():
                    archive.writestr(member, text)
        elif not isinstance(content, str):
            with tarfile.open(path, "w:gz") as archive:
                for member, text in content.items():
                    about = tarfile.TarInfo(member)
                    about.size = len(text)
                    archive.addfile(about, io.BytesIO(text.encode()))

    return add


def test_dictionaries_and_sizes_of_data_sets(cli, cache):
    reviews = {"aclImdb/train/pos/1.txt": "Fine, fine film. " * 151 + "rare", "aclImdb/train/unsup/1.txt": "no " * 200}
    cache("imdb/aclImdb_v1.tar.gz", reviews)
    cache("imikolov/simple-examples.tgz", {"./simple-examples/data/ptb.train.txt": "b a <unk> <unk>\nb c\n"})
    cache("wmt14/wmt14.tgz", {"wmt14/src.dict": "<s>\nle\nla\n", "wmt14/trg.dict": "<s>\nthe\na\n"})
    movies = "1::Toy Story (1995)::Animation|Comedy\n7::Heat (1995)::Action|Crime|Thriller\n"
    cache("movielens/ml-1m.zip", {"ml-1m/movies.dat": movies, "ml-1m/users.dat": "4::F::1::10::48067\n"})
    for name in ("word", "verb", "target"):
        cache(f"conll05st/{name}Dict.txt", f"x\n{name}\n")
    checks = """\
        from paddle.v2.dataset import *
        assert imdb.word_dict() == {'fine': 0, 'film': 1, '<unk>': 2}
        assert imikolov.build_dict(1) == {'<e>': 0, '<s>': 1, 'b': 2, '<unk>': 3}
        assert wmt14.get_dict(2)[1] == {0: '<s>', 1: 'the'} and wmt14.get_dict(2, False)[0]['le'] == 1
        assert conll05.get_dict()[1] == {'x': 0, 'verb': 1}
        assert (movielens.max_movie_id(), movielens.max_user_id(), movielens.max_job_id()) == (7, 4, 10)
        # As CPython 2.7 numbers them.
        assert movielens.movie_categories() == {'Comedy': 0, 'Action': 1, 'Animation': 2, 'Thriller': 3, 'Crime': 4}
        assert movielens.get_movie_title_dict() == {'story': 0, 'toy': 1, 'heat': 2}
    """
    write("config.py", V1, checks, NETWORK)
    cli(*CONVERT)


def test_a_data_sets_dictionary_is_saved(cli, cache):
    train = """\
        words = paddle.dataset.imdb.word_dict()
        cost, _ = network(len(words))
        trainer = paddle.trainer.SGD(cost, paddle.parameters.create(cost), paddle.optimizer.Adam())
        trainer.train(paddle.batch(paddle.dataset.imdb.train(words), 8))
    """
    write("config.py", V2_NETWORK, train)
    assert "no local copy at" in cli(*CONVERT, code=1).err
    cache("imdb/aclImdb_v1.tar.gz", {"aclImdb/test/neg/1.txt": "dull " * 151})
    cli(*CONVERT)
    assert Path("new/vocabularies/words.txt").read_text() == "dull\n<unk>\n"
