"""Data, run folders and models on a real S3 server. These need SeaweedFS's `weed` on the PATH."""

import gzip
import itertools
import json
import os
import shutil
import uuid
from pathlib import Path

import numpy as np
import pyarrow.json
import pyarrow.parquet
import pytest
from pyarrow.fs import S3FileSystem

from pipeline.api.engines import open_session
from pipeline.data.files import find_files
from pipeline.syntax.diagnostics import PipelineError
from pipeline.syntax.urls import as_path
from tests.support.object_store import KEY, SECRET, Proxy, seaweed
from tests.training.project import after_steps, assert_close_weights, assert_same_run

pytestmark = pytest.mark.s3


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    if not (program := shutil.which("weed")):
        pytest.skip("needs SeaweedFS")
    with seaweed(program, tmp_path_factory.mktemp("store")) as port:
        yield port


@pytest.fixture
def proxy(server, monkeypatch):
    for name in [name for name in os.environ if name.startswith("AWS_") or name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    with Proxy(server) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{proxy.server_port}")
        monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", KEY)
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
        monkeypatch.setenv("AWS_MAX_ATTEMPTS", "3")
        yield proxy
        proxy.shutdown()


@pytest.fixture
def url(proxy):
    """An empty prefix."""
    store = S3FileSystem(
        endpoint_override=os.environ["AWS_ENDPOINT_URL"], region="us-east-1", allow_bucket_creation=True
    )
    store.create_dir("bucket")
    return as_path(f"s3://bucket/{uuid.uuid4().hex}")


def put(url, content):
    Path("upload").write_bytes(content)
    url.upload(Path("upload"))


def fetched(url, folder):
    for each in url.objects():
        each.download(Path(folder, each.relative_to(url)))
    return Path(folder)


def data_in(url):
    """The small project's files in three formats, as arguments of `run`."""
    lines = Path("train.jsonl").read_bytes().splitlines(keepends=True)
    put(url / "train/part-2.jsonl.gz", gzip.compress(b"".join(lines[:40])))
    put(url / "train/part-10.jsonl", b"".join(lines[40:]))
    put(url / "train/_temporary/part-0.jsonl", b"not data")
    pyarrow.parquet.write_table(pyarrow.json.read_json("validation.jsonl"), "validation.parquet")
    put(url / "validation.parquet", Path("validation.parquet").read_bytes())
    put(url / "test.jsonl", Path("test.jsonl").read_bytes())
    return f"data.train={url}/train", f"data.validation={url}/*.parquet", f"data.test={url}/test.jsonl"


def test_a_run_in_the_store_is_the_run_on_disk(run, cli, url):
    run("local")
    told = run(url / "run", *data_in(url))
    assert f"Run folder: {url}/run" in told.out
    copy = fetched(url / "run", "copy")
    assert_same_run(copy, "local")
    assert f"{url}/train" in (copy / "spec.yaml").read_text()
    written = b"".join(each.read_bytes() for each in copy.rglob("*") if each.is_file()) + (told.out + told.err).encode()
    assert KEY.encode() not in written and SECRET.encode() not in written
    assert not Path("s3:").exists()

    assert cli("evaluate", url / "run", "--json").out == cli("evaluate", "local", "--json").out
    for model in ("", "model.onnx"):
        want = cli("predict", Path("local", model), "--data", "test.jsonl").out
        cli("predict", url / "run" / model, "--data", url / "test.jsonl", "-o", url / "answers.jsonl")
        assert (url / "answers.jsonl").read_text() == want
    assert open_session(Path(url / "run"), "cpu").signature.name == "spec"  # as `serve` opens it
    refused = cli("predict", url / "run", "--data", url / "*.jsonl", "-o", url / "test.jsonl", code=1)
    assert "is an input of this command" in refused.err

    assert f"{url}/run already holds a run" in run(url / "run", code=1).err
    run(url / "run", "--overwrite", "train.epochs=1")
    run("shorter", "train.epochs=1")
    assert_same_run(fetched(url / "run", "again"), "shorter")
    assert not (url / "run/.next").objects()


def test_dropped_connections_are_retried(run, url, proxy):
    data, requests = data_in(url), itertools.count()
    proxy.drops = lambda method, path: next(requests) % 5 == 0
    run(url / "run", *data)
    run("local")
    assert_same_run(fetched(url / "run", "copy"), "local")


def test_a_store_that_stays_away_is_an_error_and_the_run_resumes(run, url, proxy, monkeypatch):
    def go_away(trainer):
        if trainer.done.steps == 10:
            proxy.drops = lambda method, path: True

    run("local")
    with monkeypatch.context() as patch:
        after_steps(patch, go_away)
        told = run(url, "train.checkpoint_every=4", code=1).err
    assert f"cannot write {url}/" in told and "AWS_ENDPOINT_URL" in told and SECRET not in told
    proxy.drops = lambda method, path: False
    assert "Resuming after step 8." in run(url, "--resume").err
    assert_same_run(fetched(url, "copy"), "local")


def test_an_upload_that_loses_a_part_leaves_the_old_object(cli, url, proxy):
    put(url, b"old")
    proxy.drops = lambda method, path: "partNumber=2" in path
    with pytest.raises(PipelineError, match="cannot write"):
        put(url, bytes(25 << 20))
    assert url.read_bytes() == b"old"


def test_patterns_match_as_on_disk(cli, url):
    for name in ("a.csv", "b.tsv", ".c.csv", "x/d.csv", "x/y/e.csv", "x/.z/f.csv"):
        put(url / name, b"a\n1\n")
    fetched(url, "copy")
    for pattern in ("", "*.csv", "*/*.csv", "**/*.csv", "x/**", "[ab].?sv", "x/y/e.csv"):
        found = [each.relative_to(url).parts for each in find_files(url / pattern)]
        assert found == [each.relative_to("copy").parts for each in find_files(Path("copy", pattern))]


def test_mistakes_are_named_without_the_keys(run, cli, url, monkeypatch):
    data = data_in(url)
    told = run("a", f"data.train={url}/tesst.jsonl", code=1).err
    assert f"there is no data file at `{url}/tesst.jsonl`" in told and "test.jsonl" in told
    assert "cannot be in an object store" in run("a", f"data.cache={url}/cache", code=1).err
    told = run("a", f"data.train=s3://{KEY}:{SECRET}@bucket/train", code=1).err
    assert "no keys or options" in told and SECRET not in told
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "a-wrong-secret")
    told = run("a", *data, code=1).err
    assert f"cannot read {url}/train" in told and "ACCESS_DENIED" in told and "a-wrong-secret" not in told
    assert not Path("a").exists() and not Path("s3:").exists()


@pytest.mark.parametrize("layout", ["files", "byte ranges", "row groups"])
def test_two_processes_read_the_data_once_between_them(run, url, proxy, layout):
    rng = np.random.default_rng(0)
    rows = [{"x": x, "bag": [1], "label": int(x[0] > 0)} for x in rng.normal(size=(8000, 3)).tolist()]
    if layout == "row groups":  # only the columns in use are fetched, so one of those has the bulk
        table = pyarrow.table(pyarrow.array(rows)).drop_columns("bag")
        table = table.append_column("bag", pyarrow.array(rng.integers(30, size=(8000, 400)).tolist()))
        pyarrow.parquet.write_table(table, "rows", 500, use_dictionary=False, compression="none")
        put(url / "rows.parquet", Path("rows").read_bytes())
    else:
        lines = [json.dumps(row | {"note": "." * 4000}) + "\n" for row in rows]
        count = 1000 if layout == "files" else len(lines)
        for start in range(0, len(lines), count):
            put(url / f"{start}.jsonl", "".join(lines[start : start + count]).encode())
    read, size = {}, sum(each.stat().st_size for each in url.objects())
    for processes in (1, 2):
        proxy.sent.clear()
        options = f"data.train={url}", "data.validation=0.1", "train.epochs=1", "train.batch_size=1000"
        run(processes, "--processes", processes, *options)
        read[processes] = sum(size for _, size in proxy.sent)
    print(read, size)
    assert size > 16 << 20 and read[2] <= 1.25 * read[1]
    assert_close_weights("2", "1", atol=1e-5)
