"""Loading from and saving to MinIO on loopback, beside other S3 clients, over three kinds of link.

The state is real weights as bf16: BART-large-CNN's and then GPT-2's, up to the size asked for. Each run is a
new process, which has imported its library and, for a save, holds the state. It times one call, with the
connecting, and checks the result. Each library has its defaults, and s5cmd our 32 parts of 8 MiB, from and
to a file in memory. Figures are medians.

    far      30 ms for each connection and request, and 20 MB/s on each connection
    narrow   the same, with 100 MB/s for all connections together
    direct   straight to MinIO
"""

import argparse
import contextlib
import fcntl
import multiprocessing
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import common
import safetensors.torch
import torch

import tensorkeg

sys.path.append(str(Path(__file__).parents[1] / "tests" / "python"))
import servers

State = dict[str, torch.Tensor]
Calls = tuple[Callable[[State], object] | None, Callable[[], State | None]]

MODELS = ["facebook/bart-large-cnn", "openai-community/gpt2"]
DELAY = 0.03
EACH_CONNECTION = 20e6
LINKS = {"far": float("inf"), "narrow": 100e6, "direct": None}
NARROW_ROWS = ["tensorkeg", "tensorkeg, compressed", "s5cmd"]


class Pace:
    def __init__(self, rate: float) -> None:
        self._rate, self._free_at, self._lock = rate, 0.0, threading.Lock()

    def book(self, size: int) -> float:
        """When so many more bytes will have passed. Sleeps that ran over by a little are made up for."""
        with self._lock:
            self._free_at = max(self._free_at, time.monotonic() - 0.01) + size / self._rate
            return self._free_at


def relay(source: socket.socket, sink: socket.socket, link: Pace, turn: list[bool], is_client: bool) -> None:
    own, (out, into) = Pace(EACH_CONNECTION), os.pipe()
    fcntl.fcntl(into, fcntl.F_SETPIPE_SZ, 1 << 18)
    with contextlib.suppress(OSError):
        while size := os.splice(source.fileno(), into, 1 << 18):
            if is_client and not turn[0]:
                time.sleep(DELAY)
            turn[0] = is_client
            time.sleep(max(max(own.book(size), link.book(size)) - time.monotonic(), 0))
            while size:
                size -= os.splice(out, sink.fileno(), size)
        sink.shutdown(socket.SHUT_WR)
    os.close(out)
    os.close(into)


def serve_link(listener: socket.socket, port: int, rate: float) -> None:
    def serve(client: socket.socket) -> None:
        time.sleep(DELAY)
        with client, socket.create_connection(("127.0.0.1", port)) as server:
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            turn = [False]
            (back := threading.Thread(target=relay, args=(server, client, down, turn, False))).start()
            relay(client, server, up, turn, True)
            back.join()

    up, down = Pace(rate), Pace(rate)
    while True:
        threading.Thread(target=serve, args=(listener.accept()[0],), daemon=True).start()


@contextlib.contextmanager
def link_to(endpoint: str, rate: float | None) -> Iterator[str]:
    if rate is None:
        yield endpoint
        return
    with socket.create_server(("127.0.0.1", 0), backlog=512) as listener:
        arguments = listener, int(endpoint.rpartition(":")[2]), rate
        process = multiprocessing.get_context("fork").Process(target=serve_link, args=arguments, daemon=True)
        process.start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        process.kill()


def ours(_: Path, key: str = "plain.keg", **options: Any) -> Calls:
    url = f"s3://bench/{key}"
    return lambda state: tensorkeg.save(state, url, **options), partial(tensorkeg.load, url)


def with_s3fs(_: Path) -> Calls:
    import s3fs

    system, path = s3fs.S3FileSystem(), "bench/model.safetensors"
    return (
        lambda state: system.pipe_file(path, safetensors.torch.save(state)),
        lambda: safetensors.torch.load(system.cat_file(path)),
    )


def with_runai(_: Path) -> Calls:
    os.environ["RUNAI_STREAMER_S3_USE_VIRTUAL_ADDRESSING"] = "0"
    from runai_model_streamer import SafetensorsStreamer

    def load() -> State:
        with SafetensorsStreamer() as streamer:
            streamer.stream_file("s3://bench/model.safetensors")
            return {name: tensor.clone() for name, tensor in streamer.get_tensors()}

    return None, load


def with_connector(_: Path) -> Calls:
    from s3torchconnector import S3Checkpoint, S3ClientConfig

    config, url = S3ClientConfig(force_path_style=True), "s3://bench/model.pt"
    checkpoint = S3Checkpoint("us-east-1", os.environ["AWS_ENDPOINT_URL"], s3client_config=config)

    def save(state: State) -> None:
        with checkpoint.writer(url) as writer:
            torch.save(state, writer)

    return save, lambda: torch.load(checkpoint.reader(url))


def with_s5cmd(file: Path) -> Calls:
    def copy(source: object, target: object) -> None:
        command = ["s5cmd", "--endpoint-url", os.environ["AWS_ENDPOINT_URL"], "cp", "-c", "32", "-p", "8"]
        subprocess.run([*command, str(source), str(target)], check=True, stdout=subprocess.DEVNULL)

    url = "s3://bench/model.safetensors"
    return lambda _: copy(file, url), partial(copy, url, file.with_suffix(".copy"))


CONTESTANTS: dict[str, Callable[[Path], Calls]] = {
    "tensorkeg": ours,
    "tensorkeg, compressed": partial(ours, key="small.keg", compression="auto"),
    "s5cmd": with_s5cmd,
    "s3fs with safetensors": with_s3fs,
    "runai-model-streamer": with_runai,
    "s3torchconnector": with_connector,
}


def run_once(name: str, work: str, file: Path, endpoint: str) -> tuple[float, int] | None:
    """The seconds, and the memory beyond the tensors."""
    os.environ["AWS_ENDPOINT_URL"] = endpoint
    save, load = CONTESTANTS[name](file)
    call: Callable[[], Any] = load
    if work == "save":
        if save is None:
            return None
        call = partial(save, tensorkeg.load(file, framework="torch"))
    before, start = common.memory(), time.perf_counter()
    result = call()
    seconds, memory = time.perf_counter() - start, common.memory() - before
    file.with_suffix(".copy").unlink(missing_ok=True)
    if work == "load" and result is not None:
        expected = safetensors.torch.load_file(file)
        assert all(torch.equal(result[key], tensor) for key, tensor in expected.items())
        memory -= file.stat().st_size
    return seconds, memory


def write_weights(file: Path, size: int) -> None:
    from huggingface_hub import hf_hub_download

    state = {}
    for model in MODELS:
        for name, tensor in safetensors.torch.load_file(hf_hub_download(model, "model.safetensors")).items():
            # GPT-2 keeps its attention masks among its weights.
            if 2 * tensor.numel() <= size and not name.endswith(".attn.bias"):
                state[f"{model}.{name}"] = tensor.bfloat16()
                size -= 2 * tensor.numel()
    safetensors.torch.save_file(state, file)


def measure(name: str, work: str, file: Path, endpoint: str, runs: int) -> str:
    results = []
    for _ in range(runs):
        if (result := common.in_new_process(run_once, name, work, file, endpoint)) is None:
            return " " * 18
        results.append(result)
    seconds, memory = map(statistics.median, zip(*results, strict=True))
    return f"{file.stat().st_size / seconds / 1e6:9.0f}" + (
        " " * 9 if name == "s5cmd" else f"{memory / 2**20:9.0f}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--mib", type=int, default=1024)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--folder", default="/dev/shm", help="for MinIO's data: it needs 8 x the state")
    parser.add_argument("--links", nargs="+", choices=LINKS, default=list(LINKS))
    parser.add_argument("--rows", nargs="+", choices=CONTESTANTS, default=list(CONTESTANTS))
    arguments = parser.parse_args()
    servers.keep_aws_on_loopback()
    with tempfile.TemporaryDirectory(dir=arguments.folder) as folder, servers.minio(Path(folder)) as minio:
        import boto3

        boto3.client("s3", endpoint_url=minio).create_bucket(Bucket="bench")
        write_weights(file := Path(folder, "model.safetensors"), arguments.mib << 20)
        boto3.client("s3", endpoint_url=minio).upload_file(file, "bench", file.name)
        print(f"{file.stat().st_size / 2**20:.0f} MiB. MB/s of tensors, and MiB of memory beyond them")
        for link in arguments.links:
            print(f"\n{link:24}{'save':>9}{'memory':>9}{'load':>9}{'memory':>9}")
            with link_to(minio, LINKS[link]) as endpoint:
                for name in arguments.rows:
                    if link != "narrow" or name in NARROW_ROWS:
                        cells = (
                            measure(name, work, file, endpoint, arguments.runs) for work in ("save", "load")
                        )
                        print(f"{name:24}{''.join(cells)}", flush=True)


if __name__ == "__main__":
    main()
