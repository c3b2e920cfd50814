"""File systems that cannot hold a file back, or that go by what they listed before."""

import base64
import re
import urllib.parse
import zipfile

import numpy as np
import pytest
import s3fs
import servers
from servers import Answer
from support import assert_same, noise, raises

import tensorkeg

OLD, NEW = {"w": noise(1000)}, {"w": noise(3_000_000, seed=1)}


class Azure:
    """As much of Blob Storage as adlfs needs to save and load."""

    def __init__(self):
        self.blobs, self.blocks = {}, {}

    def __call__(self, request):
        url = urllib.parse.urlsplit(request.path)
        name, query = url.path, dict(urllib.parse.parse_qsl(url.query))
        if query.get("comp") == "list":
            return Answer(
                200, {"content-type": "application/xml"}, b"<EnumerationResults><Blobs/></EnumerationResults>"
            )
        if query.get("comp") == "block":
            self.blocks[query["blockid"]] = request.body
        elif request.method == "PUT":
            ids = re.findall(r">([^<>\s]+)</", request.body.decode()) if "comp" in query else None
            self.blobs[name] = request.body if ids is None else b"".join(map(self.blocks.get, ids))
        elif "restype" in query:
            return Answer(200)
        elif name not in self.blobs:
            return Answer(404, {"x-ms-error-code": "BlobNotFound"})
        elif request.method == "DELETE":
            del self.blobs[name]
            return Answer(202)
        else:
            asked = request._replace(
                headers={key.removeprefix("x-ms-"): value for key, value in request.headers.items()}
            )
            return servers.ranged(
                asked, self.blobs[name], etag=f'"{hash(self.blobs[name])}"', **{"x-ms-blob-type": "BlockBlob"}
            )
        return Answer(201)


def options_for(server):
    key = base64.b64encode(b"dummy").decode()
    connection = f"DefaultEndpointsProtocol=http;AccountName=a;AccountKey={key};BlobEndpoint={server.url}/a;"
    return {"connection_string": connection, "blocksize": 1 << 22}


def interrupt(url, **options):
    with pytest.raises(KeyboardInterrupt), tensorkeg.Writer(url, **options) as writer:
        writer.add("w", np.ones(3 << 20))
        raise KeyboardInterrupt


def test_adlfs_never_publishes_a_part_of_a_file():
    with servers.Server(azure := Azure()) as server:
        url, options = "az://box/a.keg", {"storage_options": options_for(server)}
        interrupt(url, **options)
        assert not azure.blobs
        earlier = tensorkeg.Writer(url, **options)
        tensorkeg.save(OLD, url, **options)
        earlier.discard()
        with raises("unsupported", url, "`atomic` off"):
            tensorkeg.save(NEW, url, **options)
        assert azure.blobs == {"/a/box/a.keg": tensorkeg.dumps(OLD)}
        tensorkeg.save(NEW, url, atomic=False, **options)
        assert_same(tensorkeg.load(url, **options), NEW)


def test_s3fs_keeps_the_old_object_and_leaves_no_upload(boto, bucket, minio):
    url, options = (
        f"s3://{bucket}/a.keg",
        {"storage_options": {"endpoint_url": minio, "default_block_size": 5 << 20}},
    )
    tensorkeg.save(OLD, url, **options)
    interrupt(url, **options)
    assert_same(tensorkeg.load(url), OLD)
    assert "Uploads" not in boto.list_multipart_uploads(Bucket=bucket, Prefix="a.keg")


def test_an_earlier_listing_hides_nothing(bucket, minio):
    options = {"endpoint_url": minio}
    tensorkeg.save(OLD, f"s3://{bucket}/run/1.keg")
    for name in ("1.keg", "2.keg"):
        s3fs.S3FileSystem(**options).ls(f"{bucket}/run", refresh=True)
        tensorkeg.save(NEW, url := f"s3://{bucket}/run/{name}")
        assert tensorkeg.latest_checkpoint(f"s3://{bucket}/run", storage_options=options) == url
        assert_same(tensorkeg.load(url, storage_options=options), NEW)
    with raises("io", "NoSuchBucket"):
        tensorkeg.latest_checkpoint("s3://no-such-bucket/run", storage_options=options)


def test_a_file_in_an_archive(tmp_path):
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        archive.writestr("run/1.keg", tensorkeg.dumps(NEW))
    assert_same(tensorkeg.load(tensorkeg.latest_checkpoint(f"zip://run::file://{tmp_path}/all.zip")), NEW)


def test_a_missing_container_is_no_empty_run():
    with (
        servers.Server(lambda request: Answer(404, {"x-ms-error-code": "ContainerNotFound"})) as server,
        raises("io", "ContainerNotFound"),
    ):
        tensorkeg.latest_checkpoint("az://box/run", storage_options=options_for(server))


def test_a_cached_copy_is_read_whole(bucket):
    tensorkeg.save(OLD, url := f"s3://{bucket}/a.keg")
    assert_same(tensorkeg.load(f"simplecache::{url}"), OLD)
    tensorkeg.save(NEW, url)
    assert_same(tensorkeg.load(f"simplecache::{url}"), OLD)
