"""HTTP and the Hugging Face Hub, on loopback."""

import contextlib
import functools
import http.server
import json
import pickle
import subprocess
import threading
import urllib.parse

import pytest
import safetensors.numpy
import servers
from servers import Answer, ranged
from support import assert_same, noise, raises

import tensorkeg

STATE = {"a": noise(1_500_000), "b": noise(50_000, seed=1)}
DATA = tensorkeg.dumps(STATE)
# With options, a URL goes through fsspec.
both_ways = pytest.mark.parametrize("options", [None, {"block_size": 1 << 20}], ids=["native", "fsspec"])


def sharded(state):
    names = {key: f"model {i}+.safetensors" for i, key in enumerate(state)}
    files = {name: safetensors.numpy.save({key: state[key]}) for key, name in names.items()}
    return {**files, "model.safetensors.index.json": json.dumps({"weight_map": names}).encode()}


@contextlib.contextmanager
def stock_server(folder, gets):
    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_request(self, status, *_):
            gets.extend([self.path] * (self.command == "GET" and status == 200))

        def log_error(self, *_):
            pass

    with http.server.ThreadingHTTPServer(
        ("127.0.0.1", 0), functools.partial(Handler, directory=folder)
    ) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@both_ways
def test_a_server_that_ignores_ranges_is_asked_once(tmp_path, options):
    (tmp_path / "a b.keg").write_bytes(DATA)
    with stock_server(tmp_path, gets := []) as url:
        assert_same(tensorkeg.load(f"{url}/a%20b.keg", storage_options=options), STATE)
        assert gets == ["/a%20b.keg"]
        with pytest.raises(FileNotFoundError):
            tensorkeg.load(f"{url}/none.keg", storage_options=options)


@pytest.mark.parametrize("end", ["", "/", "/model.safetensors.index.json"])
def test_a_folder(tmp_path, end):
    (tmp_path / "m").mkdir()
    for name, data in sharded(STATE).items():
        (tmp_path / "m" / name).write_bytes(data)
    with stock_server(tmp_path, []) as url:
        assert_same(tensorkeg.load(f"{url}/m{end}"), STATE)
        for call in (tensorkeg.latest_checkpoint, functools.partial(tensorkeg.save, 1)):
            with raises("unsupported", "HTTP"):
                call(f"{url}/m/a.keg")


def test_a_presigned_url_which_refuses_head(boto, bucket, keg):
    boto.put_object(Bucket=bucket, Key="a b+.keg", Body=DATA)
    url = boto.generate_presigned_url("get_object", {"Bucket": bucket, "Key": "a b+.keg"})
    assert_same(tensorkeg.load(url), STATE)
    with raises("unsupported", "pickled"):
        pickle.dumps(tensorkeg.open(url))
    for command in (
        ["ls"],
        ["ls", "--json"],
        ["stats", "--json"],
        ["verify", "--json"],
        ["diff", "--json", url],
    ):
        done = subprocess.run([keg, *command, url], capture_output=True, text=True, check=True)
        assert "?" not in done.stdout + done.stderr


def test_redirects_are_followed_once_and_carry_no_password():
    with (
        servers.Server(lambda request: ranged(request, DATA, etag='"1"')) as there,
        servers.Server(
            lambda request: Answer(302, {"location": "/b" if request.path == "/a" else there.url})
        ) as here,
    ):
        assert_same(tensorkeg.load(here.url.replace("://", "://me:secret@") + "/a"), STATE)
    assert ["authorization" in request.headers for request in here.requests] == [True, True]
    assert len(there.requests) > 1 and not any(
        "authorization" in request.headers for request in there.requests
    )


@pytest.mark.parametrize(
    ("to", "says"), [("/again", "more than 20"), ("file:///etc/passwd", "neither http nor https")]
)
def test_redirects_that_lead_astray(to, says):
    with (
        servers.Server(lambda request: Answer(302, {"location": to})) as server,
        pytest.raises(tensorkeg.Error, match=says),
    ):
        tensorkeg.load(server.url + "/a.keg")


def test_https_is_verified_and_never_left(tmp_path, monkeypatch):
    def answer(request):
        return (
            ranged(request, DATA)
            if request.path == "/a"
            else Answer(302, {"location": "http://127.0.0.1:1/"})
        )

    with servers.Server(answer, certificate := servers.make_certificate(tmp_path)) as server:
        with raises("io", "certificate"):
            tensorkeg.load(server.url + "/a")
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        assert_same(tensorkeg.load(server.url + "/a"), STATE)
        with raises("io", "from https"):
            tensorkeg.load(server.url + "/b")


@both_ways
@pytest.mark.parametrize("status", [401, 403, 429, 503])
def test_a_refusal_is_not_absence_and_shows_no_secret(monkeypatch, options, status):
    monkeypatch.setenv("TENSORKEG_ATTEMPTS", "2")
    with (
        servers.Server(lambda request: Answer(status, {}, f"no entry to {request.path}".encode())) as server,
        raises("io", f"{server.url}/a.keg:", f"HTTP {status}") as caught,
    ):
        tensorkeg.load(server.url + "/a.keg?signature=hidden%2Fvalue", storage_options=options)
    assert "hidden" not in str(caught.getrepr(style="native")).replace('signature=hidden%2Fvalue"', "")


@both_ways
def test_a_later_refusal_shows_no_secret(options):
    with servers.Server(lambda request: ranged(request, DATA, etag='"1"')) as server:
        file = tensorkeg.open(server.url + "/a.keg?signature=hidden", storage_options=options)
        server.answer = lambda request: (
            Answer(403) if "range" in request.headers else ranged(request, DATA, etag='"1"')
        )
        with raises("io", "HTTP 403") as caught:
            file.read()
    assert "hidden" not in str(caught.getrepr(style="native"))


@both_ways
def test_one_503_does_not_end_a_load(options):
    def answer(request):
        return Answer(503) if len(server.requests) == 3 else ranged(request, DATA, etag='"1"')

    with servers.Server(answer) as server:
        assert_same(tensorkeg.load(server.url + "/a.keg", storage_options=options), STATE)


@pytest.mark.parametrize(
    "validator", [{"etag": 'W/"{}"'}, {"last-modified": "Mon, 0{} Jan 2024 00:00:00 GMT"}]
)
def test_a_file_that_is_replaced(validator):
    def answer(request):
        return ranged(request, DATA, **{name: value.format(version) for name, value in validator.items()})

    version = 1
    with servers.Server(answer) as server:
        file = tensorkeg.open(server.url + "/a.keg")
        assert_same(file["a"][...], STATE["a"])
        version = 2
        with raises("io", "replaced"):
            file["a"][...]


@pytest.mark.parametrize("habit", ["short ranges", "early ranges", "whole after the first", "no total"])
def test_servers_with_odd_ranges(habit):
    def answer(request):
        if "range" not in request.headers or (habit == "whole after the first" and len(server.requests) > 1):
            return Answer(200, {}, DATA)
        first, last = map(int, request.headers["range"][6:].split("-"))
        first, last = (
            (max(first - 9, 0), last) if habit == "early ranges" else (first, min(last, first + 50_000))
        )
        found = ranged(request._replace(headers={"range": f"bytes={first}-{last}"}), DATA)
        return (
            found._replace(headers={"content-range": f"bytes {first}-{last}/*"})
            if habit == "no total"
            else found
        )

    with servers.Server(answer) as server:
        assert_same(tensorkeg.load(server.url + "/a.keg"), STATE)


class Hub:
    """Answers as huggingface_hub expects, and redirects large files to signed URLs on another host."""

    def __init__(self):
        self.commits, self.refs, self.signature = {}, {}, 0
        self.cdn = servers.Server(self.download)
        self.server = servers.Server(self.answer)

    def push(self, files, ref="main"):
        self.refs[ref] = f"{len(self.commits):040x}"
        self.commits[self.refs[ref]] = files

    def download(self, request):
        path, _, signature = request.path.partition("?signature=")
        commit, name = urllib.parse.unquote(path[1:]).split("/", 1)
        return (
            ranged(request, self.commits[commit][name]) if signature == str(self.signature) else Answer(403)
        )

    def answer(self, request):
        path, _, cursor = request.path.partition("?cursor=")
        path = path.partition("?")[0]
        before, found, rest = (path + "/revision/main" * path.endswith("/model")).partition("/org/model/")
        if not found or (before == "/datasets" and request.headers.get("authorization") != "Bearer hf_token"):
            return Answer(401, {"x-error-code": "RepoNotFound", "x-error-message": "Invalid credentials"})
        action, revision, name = map(urllib.parse.unquote, [*rest.split("/", 2), ""][:3])
        if (files := self.commits.get(commit := self.refs.get(revision, revision))) is None:
            return Answer(404, {"x-error-code": "RevisionNotFound"})
        if action == "revision":
            return Answer(200, {}, json.dumps({"id": "org/model", "sha": commit}).encode())
        entries = {
            one: {"type": "file", "path": one, "size": len(data), "oid": "0"} for one, data in files.items()
        }
        if action == "paths-info":
            asked = urllib.parse.parse_qs(request.body.decode())["paths"]
            return Answer(200, {}, json.dumps([entries[one] for one in asked if one in files]).encode())
        if action == "tree":
            paths = [one for one in files if one.startswith(name)][(at := int(cursor or 0)) :]
            link = {"link": f'<{self.server.url}{path}?cursor={at + 1}>; rel="next"'} if paths[1:] else {}
            return Answer(200, link, json.dumps([entries[one] for one in paths[:1]]).encode())
        if name not in files:
            return Answer(404, {"x-error-code": "EntryNotFound", "x-repo-commit": commit})
        if len(files[name]) < 1000:
            return ranged(request, files[name], **{"x-repo-commit": commit, "etag": '"small"'})
        signed = f"{self.cdn.url}/{commit}/{urllib.parse.quote(name)}?signature={self.signature}"
        linked = {"x-linked-etag": '"large"', "x-linked-size": len(files[name])}
        return Answer(302, {"location": signed, "x-repo-commit": commit, **linked})


@pytest.fixture
def hub(monkeypatch, tmp_path):
    running = Hub()
    for name in ("HF_TOKEN", "HF_TOKEN_PATH", "HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HF_HOME", str(tmp_path))
    monkeypatch.setenv("HF_ENDPOINT", running.server.url + "/")
    running.push(sharded(STATE))
    with running.cdn, running.server:
        yield running


def test_the_mock_serves_the_stock_client(hub, tmp_path):
    from huggingface_hub import hf_hub_download

    path = hf_hub_download(
        "org/model", "model 1+.safetensors", endpoint=hub.server.url, cache_dir=tmp_path, token=False
    )
    assert_same(tensorkeg.load(path), {"b": STATE["b"]})


@pytest.mark.parametrize(
    ("end", "ref"), [("", "main"), ("@refs/pr/3", "refs/pr/3"), ("@a%2Fb", "a/b"), (f"@{1:040x}", "unnamed")]
)
@pytest.mark.parametrize("inside", ["", "/", "/sub", "/sub/w.keg"])
def test_spellings(hub, end, ref, inside):
    from huggingface_hub.utils import parse_hf_uri

    hub.push(
        {
            "README.md": b"",
            "w.keg": tensorkeg.dumps(ref),
            "sub/a.txt": b"",
            "sub/w.keg": tensorkeg.dumps("sub"),
        },
        ref,
    )
    assert (parse_hf_uri(f"hf://org/model{end}/x").revision or "main") in (ref, hub.refs[ref])
    assert tensorkeg.load(f"hf://models/org/model{end}{inside}") == ("sub" if "sub" in inside else ref)


@pytest.mark.parametrize("through_fsspec", [False, True])
def test_all_shards_come_from_one_commit(hub, through_fsspec):
    def pushing(request):
        answer = hub.answer(request)
        if "resolve" in request.path:
            hub.push(sharded({name: array + 1 for name, array in STATE.items()}))
        return answer

    hub.server.answer = pushing
    options = {"endpoint": hub.server.url, "token": False} if through_fsspec else None
    assert_same(tensorkeg.load("hf://org/model", storage_options=options), STATE)


def test_a_signed_url_that_has_expired_is_resolved_again(hub):
    file = tensorkeg.open("hf://org/model")
    hub.signature += 1
    assert_same(file.read(), STATE)


def test_listing_fetches_only_headers(hub, keg):
    assert "1500000" in subprocess.run([keg, "ls", "hf://org/model"], capture_output=True, text=True).stdout
    ranges = [request.headers["range"][6:].split("-") for request in hub.cdn.requests]
    assert sum(int(last) + 1 - int(first) for first, last in ranges) <= 4 << 16


def test_the_token_goes_to_the_hub_alone(hub, tmp_path, monkeypatch):
    with raises("io", "401", "RepoNotFound: Invalid credentials", "HF_TOKEN"):
        tensorkeg.load("hf://datasets/org/model")
    (tmp_path / "token").write_text("hf_token\n")
    assert_same(tensorkeg.load("hf://datasets/org/model"), STATE)
    assert not any("authorization" in request.headers for request in hub.cdn.requests)
    monkeypatch.setenv("HF_TOKEN", "hf_other")
    with raises("io", "401"):
        tensorkeg.load("hf://datasets/org/model")


def test_what_the_hub_refuses(hub, monkeypatch):
    for url, says in [
        ("hf://org/model/none.keg", "no such"),
        ("hf://org/model/none", "no such"),
        ("hf://org/model@none", "RevisionNotFound"),
    ]:
        with raises("not_found", url, says):
            tensorkeg.load(url)
    with raises("invalid_argument", "hf://owner/name"):
        tensorkeg.load("hf://gpt2")
    with raises("unsupported", "hf upload"):
        tensorkeg.save(1, "hf://org/model/a.keg")
    hub.server.requests.clear()
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    with raises("io", "HF_HUB_OFFLINE"):
        tensorkeg.load("hf://org/model")
    assert not hub.server.requests
