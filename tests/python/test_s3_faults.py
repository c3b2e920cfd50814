"""Stores and links that fail. No failure may lose an object, mix two, or pass for absence."""

import os
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
import servers
import torch
import torch.distributed.checkpoint as dcp
from servers import RESET, STALL, Answer, s3_error
from support import assert_same, noise, raises

import tensorkeg
from tensorkeg.dcp import StorageWriter

OLD, NEW = ({"w": noise(2_500_000, seed=seed)} for seed in (0, 1))
SMALL = {"w": noise(100_000)}


def lost(request, forward):
    forward(request)
    return RESET


def cut_short(request, forward):
    answer = forward(request)
    return answer._replace(cut=len(answer.body) // 2) if answer.body else RESET


PASSING = {
    "503": lambda request, forward: s3_error(503, "SlowDown"),
    "429": lambda request, forward: Answer(429, {"retry-after": 0}),
    "reset": lambda request, forward: RESET,
    "answer lost": lost,
    "short body": cut_short,
    "200 with an error": lambda request, forward: s3_error(200, "InternalError"),
    "200 with a page": lambda request, forward: Answer(200, {}, b"<html>Please wait</html>"),
}


def at(nth, fault, count=1):
    return lambda number, request, forward: (
        fault(request, forward) if nth <= number < nth + count else forward(request)
    )


def open_uploads(boto, bucket, key="a.keg"):
    return boto.list_multipart_uploads(Bucket=bucket, Prefix=key).get("Uploads", [])


def count_requests(proxy, call):
    proxy.start_over()
    call()
    return len(proxy.requests)


@pytest.mark.parametrize("fault", PASSING)
def test_any_one_request_of_a_save_may_fail(proxy, boto, bucket, fault):
    url = f"s3://{bucket}/a.keg"
    assert count_requests(proxy, lambda: tensorkeg.save(OLD, url)) == 4
    for nth in range(4):
        proxy.start_over(at(nth, PASSING[fault]))
        tensorkeg.save(state := {**NEW, "nth": nth}, url)
        assert boto.get_object(Bucket=bucket, Key="a.keg")["Body"].read() == tensorkeg.dumps(state)
        assert not open_uploads(boto, bucket), nth


@pytest.mark.parametrize("fault", [lambda *_: s3_error(403, "AccessDenied"), PASSING["503"], lost])
@pytest.mark.parametrize("count", [1, 1000])
def test_a_save_that_fails_leaves_the_old_object_or_the_new(proxy, boto, bucket, monkeypatch, fault, count):
    url, failures = f"s3://{bucket}/a.keg", 0
    monkeypatch.setenv("TENSORKEG_ATTEMPTS", "1")
    for nth in range(4):
        proxy.start_over()
        tensorkeg.save(OLD, url)
        proxy.start_over(at(nth, fault, count))
        allowed = [NEW]
        try:
            tensorkeg.save(NEW, url)
        except tensorkeg.Error as error:
            assert error.code == "io" and url in str(error)
            allowed, failures = [OLD, NEW], failures + 1
        proxy.start_over()
        found = tensorkeg.load(url)
        assert any(np.array_equal(found["w"], state["w"]) for state in allowed)
        assert not open_uploads(boto, bucket), nth
    assert failures >= 2


@pytest.mark.needs_real_sizes
@pytest.mark.parametrize("fault", PASSING)
@pytest.mark.parametrize("name", ["a.keg", "a.pt"])
def test_any_one_request_of_a_load_may_fail(proxy, bucket, fault, name):
    tensorkeg.save(SMALL, f"s3://{bucket}/m/{name}")
    for nth in range(count_requests(proxy, lambda: tensorkeg.load(f"s3://{bucket}/m"))):
        proxy.start_over(at(nth, PASSING[fault]))
        assert_same(tensorkeg.load(f"s3://{bucket}/m", framework="numpy"), SMALL)


@pytest.mark.needs_real_sizes
@pytest.mark.filterwarnings("ignore:torch.distributed is")
@pytest.mark.parametrize("status", [401, 403, 429, 503])
def test_no_failure_passes_for_absence_or_damage(proxy, bucket, monkeypatch, status):
    monkeypatch.setenv("TENSORKEG_ATTEMPTS", "1")
    dcp.save({"w": torch.ones(100_000)}, storage_writer=StorageWriter(f"s3://{bucket}/a/step-2"))
    for run in "abc":
        tensorkeg.save(1, f"s3://{bucket}/{run}/step-1.keg")
    tensorkeg.save(SMALL, f"s3://{bucket}/b/step-2.pt")
    tensorkeg.save(SMALL, f"s3://{bucket}/c/step-2.npz", compression="auto")
    for url in (f"s3://{bucket}/{run}" for run in "abc"):
        for nth in range(count_requests(proxy, lambda url=url: tensorkeg.latest_checkpoint(url))):
            proxy.start_over(at(nth, lambda *_: s3_error(status, "TheCode")))
            with raises("io", url, f"HTTP {status}", "TheCode: Because.") as caught:
                tensorkeg.latest_checkpoint(url)
            assert isinstance(caught.value, PermissionError) == (status < 404)


@pytest.mark.needs_real_sizes
def test_a_range_resumes_after_a_stall_or_a_cut(proxy, bucket, monkeypatch):
    def halves(number, request, forward):
        answer = forward(request)
        return answer._replace(cut=400_000, stalls=number == 0) if len(answer.body) > 400_000 else answer

    monkeypatch.setenv("TENSORKEG_STALL_SECONDS", "1")
    tensorkeg.save(OLD, f"s3://{bucket}/a.keg")
    file = tensorkeg.open(f"s3://{bucket}/a.keg", threads=1)
    monkeypatch.setenv("TENSORKEG_ATTEMPTS", "2")
    proxy.start_over(halves)
    assert_same(file["w"][:500_000], OLD["w"][:500_000])
    starts = [int(request.headers["range"][6:].split("-")[0]) for request in proxy.requests]
    assert set(np.diff(starts)) == {400_000}


def test_retry_after_is_honoured(proxy, bucket):
    proxy.start_over(at(0, lambda *_: s3_error(503, "SlowDown", {"retry-after": 1})))
    start = time.monotonic()
    tensorkeg.save(1, f"s3://{bucket}/a.keg")
    assert time.monotonic() - start >= 1
    proxy.start_over(lambda *_: s3_error(503, "SlowDown", {"retry-after": 9999}))
    with raises("io", "SlowDown"):
        tensorkeg.load(f"s3://{bucket}/a.keg")


def test_bytes_that_are_damaged_on_their_way_are_sent_again(proxy, bucket):
    def damage(request, forward):
        return forward(request._replace(body=request.body[:-1] + bytes([request.body[-1] ^ 1])))

    for nth, state in [(0, SMALL), (1, OLD)]:
        proxy.start_over(at(nth, damage))
        tensorkeg.save(state, f"s3://{bucket}/a.npz", checksum=False)
        assert_same(tensorkeg.load(f"s3://{bucket}/a.npz"), state)


@pytest.mark.needs_real_sizes
def test_requests_are_in_flight_together_on_a_slow_link(proxy, bucket):
    together = threading.Barrier(3, timeout=30)

    def meet(number, request, forward):
        answer = forward(request)
        if len(request.body) + len(answer.body) > 1 << 20:
            together.wait()
        return answer._replace(bytes_a_second=50e6)

    proxy.start_over(meet)
    tensorkeg.save(state := {"w": noise(5 << 20)}, f"s3://{bucket}/a.keg")
    together = threading.Barrier(10, timeout=30)
    assert_same(tensorkeg.load(f"s3://{bucket}/a.keg"), state)


@pytest.mark.parametrize("how", ["native", "conditions ignored", "fsspec"])
@pytest.mark.parametrize("name", ["a.keg", "a.safetensors"])
def test_an_object_that_is_replaced_during_a_read(proxy, boto, bucket, how, name):
    def unconditional(number, request, forward):
        headers = {key: value for key, value in request.headers.items() if key != "if-match"}
        headers["authorization"] = headers["authorization"].replace("if-match;", "")
        return forward(servers.signed_again(request._replace(headers=headers)))

    url = f"s3://{bucket}/{name}"
    tensorkeg.save(OLD, url, checksum=False)
    file = tensorkeg.open(url, storage_options={"endpoint_url": proxy.url} if how == "fsspec" else None)
    assert_same(file["w"][:100_000], OLD["w"][:100_000])
    tensorkeg.save(NEW, url, checksum=False)
    if how == "conditions ignored":
        proxy.start_over(unconditional)
    with raises("io", url, "replaced"):
        file.read()
    boto.delete_object(Bucket=bucket, Key=name)
    with raises("io", url, "removed"):
        file.read()


@pytest.mark.parametrize("fault", [STALL, s3_error(503, "SlowDown", {"retry-after": 100})])
@pytest.mark.parametrize("call", ["load", "load through fsspec", "save", "convert"])
def test_ctrl_c_ends_a_wait_and_its_upload(proxy, boto, bucket, keg, path, fault, call):
    url, stuck = f"s3://{bucket}/a.keg", threading.Event()
    tensorkeg.save(OLD, url)
    tensorkeg.save(NEW, path)

    def hold(number, request, forward):
        if number < (7 if "fsspec" in call else 2) or request.method in ("DELETE", "HEAD"):
            return forward(request)
        stuck.set()
        return fault

    proxy.start_over(hold)
    options = {"endpoint_url": proxy.url} if "fsspec" in call else None
    code = (
        f"k.load({url!r}, storage_options={options})"
        if "load" in call
        else f"k.save(k.load({str(path)!r}), {url!r})"
    )
    code = f"import tensorkeg as k; {code}"
    command = [keg, "convert", path, url] if call == "convert" else [sys.executable, "-c", code]
    environment = {**os.environ, "TENSORKEG_STALL_SECONDS": "170"}
    with subprocess.Popen(command, stderr=subprocess.DEVNULL, env=environment) as process:
        assert stuck.wait(120)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == -signal.SIGINT
    proxy.start_over()
    assert not open_uploads(boto, bucket)
    assert_same(tensorkeg.load(url), OLD)


def test_a_writer_that_is_discarded_leaves_no_upload(boto, bucket):
    with pytest.raises(ZeroDivisionError), tensorkeg.Writer(f"s3://{bucket}/a.keg") as writer:
        writer.add("w", np.ones(3 << 20))
        assert open_uploads(boto, bucket)
        raise ZeroDivisionError
    assert not open_uploads(boto, bucket)


def test_an_earlier_upload_of_another_writer_is_left_alone(proxy, boto, bucket):
    theirs = boto.create_multipart_upload(Bucket=bucket, Key="a.keg")["UploadId"]
    time.sleep(3.1)
    proxy.start_over(at(0, lost))
    tensorkeg.save(OLD, f"s3://{bucket}/a.keg")
    assert [upload["UploadId"] for upload in open_uploads(boto, bucket)] == [theirs]


@pytest.mark.filterwarnings("ignore:torch.distributed is")
def test_a_folder_that_is_saved_over_while_it_is_opened_is_not_absent(minio, proxy, bucket):
    def save():
        writer = StorageWriter(f"s3://{bucket}/run/step-2", storage_options={"endpoint_url": minio})
        dcp.save({"w": torch.ones(9)}, storage_writer=writer)

    def save_first(number, request, forward):
        if "/shard-" in request.path:
            save()
        return forward(request)

    save()
    proxy.start_over(save_first)
    with raises("io", "replaced"):
        tensorkeg.latest_checkpoint(f"s3://{bucket}/run")


@pytest.mark.filterwarnings("ignore:torch.distributed is")
def test_a_folder_is_not_saved_behind_an_object(bucket):
    tensorkeg.save(1, f"s3://{bucket}/step-1")
    with pytest.raises(dcp.CheckpointException, match="not a folder"):
        dcp.save({"w": torch.ones(9)}, storage_writer=StorageWriter(f"s3://{bucket}/step-1"))
