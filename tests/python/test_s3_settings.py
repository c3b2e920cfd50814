"""Keys, regions and endpoints, and signatures beside botocore's."""

import datetime
import json
import os
import subprocess

import numpy as np
import pytest
import servers
from hypothesis import given, settings
from hypothesis import strategies as st
from servers import SECRET, USER, Answer, s3_error
from support import noise, raises, run_python

import tensorkeg

DATA = tensorkeg.dumps(7)


def like_s3(request):
    if "list-type" in request.path:
        return Answer(200, {}, b"<ListBucketResult><IsTruncated>false</IsTruncated></ListBucketResult>")
    if request.method == "POST":
        root = (
            "CompleteMultipartUploadResult" if "uploadId" in request.path else "InitiateMultipartUploadResult"
        )
        return Answer(200, {}, f"<{root}><UploadId>a+b/c=&amp;</UploadId></{root}>".encode())
    return servers.ranged(request, DATA, etag='"1"')


@pytest.fixture
def server(monkeypatch):
    with servers.Server(like_s3) as running:
        monkeypatch.setenv("AWS_ENDPOINT_URL", running.url)
        yield running


@pytest.fixture
def files(tmp_path, monkeypatch):
    """Writes the config and credentials files, and takes the keys out of the environment."""

    def write(config="", credentials=""):
        for name, text in [("AWS_CONFIG_FILE", config), ("AWS_SHARED_CREDENTIALS_FILE", credentials)]:
            (tmp_path / name).write_text(text)
            monkeypatch.setenv(name, str(tmp_path / name))

    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_DEFAULT_REGION"):
        monkeypatch.delenv(name)
    return write


def signer_of(request):
    """The key and the region."""
    return tuple(request.headers["authorization"].split("Credential=")[1].split("/")[0:3:2])


words = st.text("abcXYZ019+/=_-", min_size=1, max_size=40)


@settings(max_examples=60)
@given(
    key=st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0"), max_size=20)
    | st.sampled_from(["a//b", "../a", "./", "?x=1&y"]),
    keys=st.tuples(st.sampled_from(["AKID", "a-b"]), words, st.none() | words),
    region=st.sampled_from(["us-east-1", "auto", "eu-central-2"]),
    is_large=st.sampled_from([False] * 5 + [True]),
)
def test_signatures_are_botocores(server, monkeypatch, key, keys, region, is_large):
    for name, value in zip(("ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "SESSION_TOKEN"), keys, strict=True):
        monkeypatch.setenv(f"AWS_{name}", value or "")
    monkeypatch.setenv("AWS_REGION", region)
    server.requests.clear()
    tensorkeg.save(np.zeros(9 << 20 if is_large else 1, "u1"), f"s3://bucket/{key}.keg")
    assert tensorkeg.load(f"s3://bucket/{key}.keg") == 7
    assert tensorkeg.latest_checkpoint(f"s3://bucket/{key}") is None
    for request in server.requests:
        assert request.headers["authorization"] == servers.signature_by_botocore(request, keys, region)
        assert all(name in request.headers["authorization"] for name in request.headers if "x-amz" in name)
        assert request.headers.get("x-amz-security-token") == keys[2]


def test_profiles(server, files, monkeypatch):
    config = f"""
[default]
region = eu-west-1
aws_access_key_id = FROMCONFIG
aws_secret_access_key = s
endpoint_url = {server.url}/plain/
[profile work]
# region = wrong
services = mine
s3 =
  region = nested
region=ap-south-1
endpoint_url = http://127.0.0.1:1
[services mine]
dynamodb =
  endpoint_url = http://127.0.0.1:1
s3 =
  endpoint_url = {server.url}
"""
    files(
        config.replace("\n", "\r\n"),
        "[work]\nAWS_ACCESS_KEY_ID=WORK\naws_secret_access_key = a=b\naws_session_token = t\n",
    )
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    tensorkeg.load("s3://b/k")
    monkeypatch.setenv("AWS_PROFILE", "work")
    tensorkeg.load("s3://b/k")
    first, second = server.requests
    assert (first.path, signer_of(first)) == ("/plain/b/k", ("FROMCONFIG", "eu-west-1"))
    assert second.headers["authorization"] == servers.signature_by_botocore(
        second, ("WORK", "a=b", "t"), "ap-south-1"
    )
    monkeypatch.setenv("AWS_PROFILE", "typo")
    with raises("invalid_argument", '"typo"'):
        tensorkeg.load("s3://b/k")


def test_the_command_does_not_pass_over_fsspecs_endpoint(server, keg, monkeypatch):
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    for name in ("FSSPEC_S3_ENDPOINT_URL", "https_proxy"):
        monkeypatch.setenv(name, server.url)
    done = subprocess.run([keg, "ls", "s3://b/k"], capture_output=True, text=True)
    assert "set AWS_ENDPOINT_URL" in done.stderr and not server.requests


def test_aws_own_addresses(monkeypatch):
    """A proxy on loopback is told each host, and connects to none."""
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    monkeypatch.setenv("TENSORKEG_ATTEMPTS", "1")
    with servers.Server(lambda request: Answer(403)) as proxy:
        monkeypatch.setenv("https_proxy", proxy.url)
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.setenv(name, "127.0.0.1")
        for bucket, region in [("plain", "eu-west-1"), ("with.dots", "us-east-1"), ("plain", "cn-north-1")]:
            monkeypatch.setenv("AWS_REGION", region)
            with raises("io", "403"):
                tensorkeg.load(f"s3://{bucket}/k")
    hosts = [
        "plain.s3.eu-west-1.amazonaws.com",
        "s3.us-east-1.amazonaws.com",
        "plain.s3.cn-north-1.amazonaws.com.cn",
    ]
    assert [request.path for request in proxy.requests] == [f"{host}:443" for host in hosts]


def test_anonymous_access(boto, bucket, files, monkeypatch):
    boto.put_object(Bucket=bucket, Key="a.keg", Body=DATA)
    with raises("io", "403", "AccessDenied", "anonymous"):
        tensorkeg.load(f"s3://{bucket}/a.keg")
    rule = {
        "Effect": "Allow",
        "Principal": "*",
        "Action": "s3:GetObject",
        "Resource": f"arn:aws:s3:::{bucket}/*",
    }
    boto.put_bucket_policy(Bucket=bucket, Policy=json.dumps({"Version": "2012-10-17", "Statement": [rule]}))
    assert tensorkeg.load(f"s3://{bucket}/a.keg") == 7
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", USER)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with raises("io", "SignatureDoesNotMatch"):
        tensorkeg.load(f"s3://{bucket}/a.keg")
    monkeypatch.setenv("AWS_NO_SIGN_REQUEST", "yes")
    assert tensorkeg.load(f"s3://{bucket}/a.keg") == 7


def test_botocore_finds_and_refreshes_other_keys(server, files, tmp_path, keg):
    soon = (datetime.datetime.now(datetime.timezone.utc) + datetime.timedelta(minutes=5)).isoformat()
    keys = {
        "Version": 1,
        "AccessKeyId": "KEY%s",
        "SecretAccessKey": "s",
        "SessionToken": "t",
        "Expiration": soon,
    }
    (tmp_path / "keys.sh").write_text(f"printf '{json.dumps(keys)}' $$")
    files(f"[default]\ncredential_process = sh {tmp_path / 'keys.sh'}")
    server.answer = lambda request: (
        s3_error(400, "ExpiredToken") if len(server.requests) == 1 else like_s3(request)
    )
    assert tensorkeg.load("s3://b/k") == 7
    assert len({signer_of(request) for request in server.requests}) == 2
    done = subprocess.run([keg, "ls", "s3://b/k"], capture_output=True, text=True)
    assert "credential_process" in done.stderr and len(server.requests) == 2


@pytest.mark.parametrize(
    "moved",
    [
        s3_error(301, "PermanentRedirect", {"x-amz-bucket-region": "eu-north-1"}),
        Answer(
            400, {}, b"<Error><Code>AuthorizationHeaderMalformed</Code><Region>eu-north-1</Region></Error>"
        ),
    ],
)
def test_a_wrong_region_is_put_right(server, moved):
    server.answer = lambda request: like_s3(request) if signer_of(request)[1] == "eu-north-1" else moved
    tensorkeg.save(noise(3 << 20), "s3://b/k.keg")
    assert len(server.requests) == 5


def test_no_secret_reaches_a_message(server, monkeypatch, keg):
    monkeypatch.setenv("AWS_SESSION_TOKEN", "the+token")
    echo = (
        f"<Error><Code>No</Code><Message>the%2Btoken {SECRET}</Message><Token-0>the+token</Token-0></Error>"
    )
    server.answer = lambda request: Answer(403, {}, echo.encode())
    for url in ("s3://b/k", f"s3://{USER}:{SECRET}/+@b/k"):
        with pytest.raises(tensorkeg.Error) as caught:
            tensorkeg.load(url)
        done = subprocess.run([keg, "verify", "--json", url], capture_output=True, text=True)
        said = str(caught.value) + done.stdout + done.stderr
        assert "s3://b/k" in said and SECRET not in said and "token" not in said
    monkeypatch.setenv("AWS_SESSION_TOKEN", "a\r\nInjected: 1")
    with raises("invalid_argument", "control character"):
        tensorkeg.load("s3://b/k")


@pytest.mark.parametrize("how", ["storage_options", "variable", "file", "registered"])
def test_what_is_set_up_for_fsspec_goes_to_its_endpoint(minio, boto, bucket, server, tmp_path, how):
    (tmp_path / "s3.json").write_text(json.dumps({"s3": {"endpoint_url": minio}} if how == "file" else {}))
    environment = {**os.environ, "FSSPEC_CONFIG_DIR": str(tmp_path)}
    if how == "variable":
        environment["FSSPEC_S3_ENDPOINT_URL"] = minio
    script = f"""
        options = {{"endpoint_url": {minio!r}}} if {how == "storage_options"} else None
        if {how == "registered"}:
            import fsspec, s3fs
            class Mine(s3fs.S3FileSystem):
                def __init__(self, **options):
                    super().__init__(endpoint_url={minio!r}, **options)
            fsspec.register_implementation("s3", Mine, clobber=True)
        for value in (7, 8):
            tensorkeg.save(value, sys.argv[1], storage_options=options)
        print(tensorkeg.load(sys.argv[1], storage_options=options))
    """
    assert run_python(script, f"s3://{bucket}/a.keg", env=environment) == "8"
    assert [entry["Key"] for entry in boto.list_objects_v2(Bucket=bucket)["Contents"]] == ["a.keg"]
    assert not server.requests
