"""Whatever works on a path works in a bucket, against a real MinIO."""

import json
import os
import pickle
import subprocess

import fsspec
import numpy as np
import pytest
import s3fs
import safetensors.numpy
import servers
import torch
import torch.distributed.checkpoint as dcp
from support import assert_same, noise, raises, run_python

import tensorkeg
from tensorkeg.dcp import StorageReader, StorageWriter

PART = 8 << 20
STATE = {"w": noise(3_000_000).reshape(3000, 1000), "b": noise(7), "empty": np.zeros((0, 2))}


def fetch(boto, bucket, key):
    return boto.get_object(Bucket=bucket, Key=key)["Body"].read()


def keys_in(boto, bucket):
    return [entry["Key"] for entry in boto.list_objects_v2(Bucket=bucket).get("Contents", [])]


@pytest.mark.parametrize("format", ["keg", "safetensors", "torch", "npz", "gguf"])
def test_other_clients_read_what_we_write_and_the_reverse(minio, boto, bucket, format):
    other = s3fs.S3FileSystem(endpoint_url=minio, skip_instance_cache=True)
    tensorkeg.save(STATE, f"s3://{bucket}/ours", format=format)
    data = tensorkeg.dumps(STATE, format=format)
    assert fetch(boto, bucket, "ours") == data == other.cat_file(f"{bucket}/ours")
    boto.put_object(Bucket=bucket, Key="boto", Body=data)
    other.pipe_file(f"{bucket}/s3fs", data, chunksize=5 << 20)
    for key in ("boto", "s3fs"):
        assert_same(tensorkeg.load(f"s3://{bucket}/{key}", framework="numpy"), STATE)


@pytest.mark.parametrize(
    ("size", "parts"), [(200, 0), (PART, 0), (PART + 1, 2), (2 * PART, 2), (2 * PART + 1, 3)]
)
@pytest.mark.parametrize("memory_budget", [None, 16 << 20])
def test_one_put_or_parts(proxy, boto, bucket, size, parts, memory_budget):
    array = np.random.default_rng(0).integers(0, 256, size, "u1")
    array = array[: 2 * size - len(tensorkeg.dumps(array, format="tvm-tensor"))]
    tensorkeg.save(array, f"s3://{bucket}/a.tvm", memory_budget=memory_budget)
    assert [request.method for request in proxy.requests] == (
        ["POST", *parts * ["PUT"], "POST"] if parts else ["PUT"]
    )
    assert not any("chunked" in str(request.headers) for request in proxy.requests)
    assert fetch(boto, bucket, "a.tvm") == tensorkeg.dumps(array, format="tvm-tensor")
    assert_same(tensorkeg.load(f"s3://{bucket}/a.tvm", memory_budget=memory_budget), array)


@pytest.mark.parametrize("size", [65_535, 65_536, 65_537, 131_073])
def test_sizes_around_the_first_request(boto, bucket, size):
    array = np.arange(size - len(tensorkeg.dumps(np.zeros(0, "u1"), format="tvm-tensor"))).astype("u1")
    boto.put_object(Bucket=bucket, Key="a", Body=tensorkeg.dumps(array, format="tvm-tensor"))
    assert_same(tensorkeg.load(f"s3://{bucket}/a"), array)


@pytest.mark.parametrize(
    "name", ["a b", "a+b", "100%", "%41", "a?b=c", "a&b#c", "größe/模型", "<a>\"'", "a@b:c=~*"]
)
def test_keys_stay_text(boto, bucket, name):
    url = f"s3://{bucket}/{name}/step-1 {name.replace('/', '')}.safetensors"
    tensorkeg.save(STATE, url)
    assert keys_in(boto, bucket) == [url.split("/", 3)[3]]
    assert tensorkeg.latest_checkpoint(f"s3://{bucket}/{name}") == url
    assert tensorkeg.open(f"s3://{bucket}/{name}").format == "safetensors"


def test_each_call_takes_a_url(bucket):
    url = f"s3://{bucket}/a.keg"
    tensorkeg.save_async(STATE, url, compression="auto")
    file = pickle.loads(pickle.dumps(tensorkeg.open(url)))
    assert_same(file["w"][1000:1003, ::7], STATE["w"][1000:1003, ::7])
    assert file.verify().unchecked_tensors == 0
    seen, live = [], {name: np.zeros_like(array) for name, array in STATE.items()}
    tensorkeg.load_into(url, live, progress=lambda done, total: seen.append(done / total))
    assert_same(live, STATE)
    assert seen[-1] == 1
    with tensorkeg.Writer(f"s3://{bucket}/pieces") as writer:
        for name in STATE:
            writer.add(name, file[name])
    tensorkeg.save(tensorkeg.open(f"s3://{bucket}/pieces"), f"s3://{bucket}/a.pt")
    tensorkeg.save(tensorkeg.open(f"s3://{bucket}/a.pt"), f"s3://{bucket}/a.npz", compression="auto")
    assert_same(tensorkeg.load(f"s3://{bucket}/a.npz"), STATE)


def test_an_object_keeps_its_format_and_a_base_is_kept(minio, boto, bucket):
    url = f"s3://{bucket}/pytorch_model.bin"
    tensorkeg.save(STATE, url, format="torch")
    tensorkeg.save(STATE, url)
    assert tensorkeg.open(url).format == "torch"
    signed = boto.generate_presigned_url("get_object", {"Bucket": bucket, "Key": "pytorch_model.bin"})
    for base in (url, signed, tensorkeg.load(url)):
        with raises("base", "its own base"):
            tensorkeg.save({**STATE, "b": noise(7, seed=1)}, url, format="keg", base=base)


def test_what_is_missing(boto, bucket):
    with pytest.raises(FileNotFoundError, match=f"s3://{bucket}/none.keg"):
        tensorkeg.load(f"s3://{bucket}/none.keg")
    assert tensorkeg.latest_checkpoint(f"s3://{bucket}/run") is None
    for call in (tensorkeg.load, tensorkeg.latest_checkpoint):
        with raises("io", "NoSuchBucket"):
            call("s3://no-such-bucket/run")
    boto.put_object(Bucket=bucket, Key="empty", Body=b"")
    with raises("unknown_format", "empty"):
        tensorkeg.load(f"s3://{bucket}/empty")
    with raises("invalid_argument", "a folder"):
        tensorkeg.save(1, f"s3://{bucket}/", format="keg")


@pytest.mark.parametrize("through_fsspec", [False, True])
def test_a_model_folder(minio, boto, bucket, through_fsspec):
    names = {"w": "model-00001-of-00002.safetensors", "b": "model-00002-of-00002.safetensors"}
    for tensor, name in names.items():
        boto.put_object(Bucket=bucket, Key=f"m/{name}", Body=safetensors.numpy.save({tensor: STATE[tensor]}))
    boto.put_object(
        Bucket=bucket, Key="m/model.safetensors.index.json", Body=json.dumps({"weight_map": names})
    )
    options = {"endpoint_url": minio} if through_fsspec else None
    for end in ("m", "m/", "m/model.safetensors.index.json"):
        assert_same(
            tensorkeg.load(f"s3://{bucket}/{end}", storage_options=options),
            {key: STATE[key] for key in names},
        )
    boto.delete_object(Bucket=bucket, Key=f"m/{names['b']}")
    with raises("not_found", names["b"]):
        tensorkeg.load(f"s3://{bucket}/m", storage_options=options)


@pytest.mark.filterwarnings("ignore:torch.distributed is", "ignore:skipped a checkpoint")
@pytest.mark.parametrize("scheme", ["s3", "s3a", "memory", "local"])
def test_distributed_checkpoints(boto, bucket, tmp_path, scheme):
    run = f"local://{tmp_path}" if scheme == "local" else f"{scheme}://{bucket}/run"
    for step, value in [(9, 0), (10, 1), (10, 2)]:
        dcp.save(
            {"w": torch.full((9,), value), "step": step}, storage_writer=StorageWriter(f"{run}/step-{step}")
        )
    system, path = fsspec.core.url_to_fs(run, skip_instance_cache=True)
    assert len(system.ls(f"{path}/step-10")) == 2
    system.pipe_file(f"{path}/step-11.keg", b"cut off")
    latest = tensorkeg.latest_checkpoint(run)
    assert latest == f"{run}/step-10"
    dcp.load(state := {"w": torch.full((9,), 7), "step": 0}, storage_reader=StorageReader(latest))
    assert_same(state, {"w": torch.full((9,), 2), "step": 10})
    assert_same(tensorkeg.load(latest), state)


def test_listings_are_paged(proxy, bucket):
    def three_at_a_time(number, request, forward):
        if "list-type" not in request.path:
            return forward(request)
        return forward(servers.signed_again(request._replace(path=request.path + "&max-keys=3")))

    for step in range(11):
        tensorkeg.save(step, f"s3://{bucket}/a+b/step {step}.keg")
    proxy.start_over(three_at_a_time)
    assert tensorkeg.latest_checkpoint(f"s3://{bucket}/a+b") == f"s3://{bucket}/a+b/step 10.keg"
    assert sum("list-type" in request.path for request in proxy.requests) == 4


def test_the_command(keg, bucket, path):
    def run(*arguments, status=0):
        done = subprocess.run([keg, *arguments], capture_output=True, text=True)
        assert done.returncode == status, done.stderr
        return done.stdout

    tensorkeg.save(STATE, path)
    one, delta = f"s3://{bucket}/a.safetensors", f"s3://{bucket}/delta.keg"
    run("convert", path, one)
    run("convert", path, delta, "--base", one)
    assert "3000, 1000" in run("ls", one) and ": ok" in run("verify", one, delta, "--base", one)
    assert "are equal" in run("diff", one, delta, "--base", one)
    assert run("show", one, "w[5, :3]") == run("show", path, "w[5, :3]")
    assert run("stats", one).split("\n")[1:] == run("stats", path).split("\n")[1:]
    run("ls", f"s3://{bucket}/none", status=2)


@pytest.mark.needs_real_sizes
@pytest.mark.parametrize("extension", ["keg", "safetensors"])
def test_one_tensor_of_many_takes_four_requests(proxy, bucket, extension):
    values = noise(100_000 * 4).reshape(-1, 4)
    url = f"s3://{bucket}/many.{extension}"
    tensorkeg.save({f"model.layers.{i}.self_attn.weight": row for i, row in enumerate(values)}, url)
    proxy.start_over()
    assert_same(tensorkeg.open(url)["model.layers.54321.self_attn.weight"][...], values[54321])
    assert len(proxy.requests) <= 4


@pytest.mark.needs_real_sizes
def test_a_chain_of_deltas_takes_large_requests(proxy, bucket):
    steps, urls = [{"w": noise(8 << 20)}], [f"s3://{bucket}/{i}.keg" for i in range(3)]
    tensorkeg.save(steps[0], urls[0])
    for i in (1, 2):
        steps.append({"w": steps[-1]["w"].copy()})
        steps[i]["w"][i::100] += 1
        proxy.start_over()
        tensorkeg.save(steps[i], urls[i], base=urls[:i])
        assert len(proxy.requests) < 25
    proxy.start_over()
    assert_same(tensorkeg.load(urls[2], base=urls[:2]), steps[2])
    assert len(proxy.requests) < 60
    proxy.start_over()
    tensorkeg.save(tensorkeg.open(urls[2], base=urls[:2]), os.devnull)
    assert len(proxy.requests) < 35


@pytest.mark.parametrize("through_fsspec", [False, True])
def test_a_forked_child_reads(minio, bucket, through_fsspec):
    tensorkeg.save(STATE, f"s3://{bucket}/a.keg")
    script = f"""
        import os
        options = {{"endpoint_url": {minio!r}}} if {through_fsspec} else None
        file = tensorkeg.open(sys.argv[1], storage_options=options)
        expected = file["w"][...]
        child = os.fork()
        is_right = all((file["w"][...] == expected).all() for _ in range(3))
        print(is_right and os.waitpid(child, 0)[1] == 0) if child else os._exit(not is_right)
    """
    assert run_python(script, f"s3://{bucket}/a.keg") == "True"


def test_a_forked_child_leaves_an_upload_alone(bucket):
    script = """
        import os
        with tensorkeg.Writer(sys.argv[1]) as writer:
            writer.add("a", np.ones(3 << 20))
            os.waitpid(os.fork() or sys.exit(), 0)
            writer.add("b", np.ones(3 << 20))
        print(tensorkeg.open(sys.argv[1]).verify().tensors)
    """
    assert run_python(script, f"s3://{bucket}/a.keg") == "2"


def test_tls(tmp_path, monkeypatch):
    import boto3

    certificate = servers.make_certificate(tmp_path / "certs")
    with servers.minio(tmp_path) as endpoint:
        boto3.client("s3", endpoint_url=endpoint, verify=str(certificate)).create_bucket(Bucket="safe")
        monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
        with raises("io", "certificate"):
            tensorkeg.save(STATE, "s3://safe/a.keg")
        monkeypatch.setenv("AWS_CA_BUNDLE", str(certificate))
        tensorkeg.save(STATE, "s3://safe/a.keg")
        assert_same(tensorkeg.load("s3://safe/a.keg"), STATE)
        monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint.replace("127.0.0.1", "localhost"))
        with raises("io", "certificate"):
            tensorkeg.load("s3://safe/a.keg")
        monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
        monkeypatch.delenv("AWS_CA_BUNDLE")
        with raises("io", "certificate"):
            tensorkeg.load("s3://safe/a.keg")


@pytest.mark.not_under_asan
@pytest.mark.needs_real_sizes
def test_memory_keeps_to_the_budget(bucket):
    script = """
        peak = lambda: int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) >> 10
        tensorkeg.save(1, sys.argv[1])
        before = peak()
        tensorkeg.save(np.broadcast_to(np.arange(1000), (40_000, 1000)), sys.argv[1], memory_budget=64 << 20)
        tensorkeg.open(sys.argv[1], memory_budget=64 << 20).verify()
        print(peak() - before)
    """
    assert int(run_python(script, f"s3://{bucket}/a.keg")) < 100


def test_a_program_with_no_url_loads_nothing_for_them(path):
    script = """
        tensorkeg.save(1, sys.argv[1]), tensorkeg.load(sys.argv[1])
        print("libcurl" in open("/proc/self/maps").read(), "fsspec" in sys.modules)
    """
    assert run_python(script, path) == "False False"
