"""Servers on loopback: MinIO, one whose answers a test writes, and a proxy that goes wrong on request."""

import contextlib
import http.client
import http.server
import os
import socket
import ssl
import struct
import subprocess
import sys
import threading
import time
import urllib.parse
import urllib.request
from typing import NamedTuple

USER, SECRET = "dummyuser", "dummysecret"


def keep_aws_on_loopback():
    """No client of this process or its children can then find real keys, AWS or a metadata service."""
    for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
        del os.environ[name]
    os.environ.update(
        AWS_ACCESS_KEY_ID=USER,
        AWS_SECRET_ACCESS_KEY=SECRET,
        AWS_DEFAULT_REGION="us-east-1",
        AWS_ENDPOINT_URL="http://127.0.0.1:1",
        AWS_EC2_METADATA_DISABLED="true",
        AWS_CONFIG_FILE=os.devnull,
        AWS_SHARED_CREDENTIALS_FILE=os.devnull,
        no_proxy=",".join(filter(None, ["127.0.0.1,localhost", os.environ.get("no_proxy")])),
    )


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def make_certificate(folder):
    """For 127.0.0.1, signed by itself, under the names that MinIO looks for."""
    folder.mkdir(exist_ok=True)
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=test"
    files = ["-keyout", "private.key", "-out", "public.crt", "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run([*request.split(), *files], cwd=folder, check=True, capture_output=True)
    return folder / "public.crt"


@contextlib.contextmanager
def minio(folder):
    """Yields its endpoint. It speaks TLS if `folder / "certs"` has a certificate."""
    address, certificate = f"127.0.0.1:{free_port()}", folder / "certs" / "public.crt"
    context = ssl.create_default_context(cafile=certificate) if certificate.exists() else None
    endpoint = f"{'https' if context else 'http'}://{address}"
    settings = dict.fromkeys(["MINIO_UPDATE", "MINIO_CALLHOME_ENABLE", "MINIO_BROWSER"], "off")
    settings.update(
        MINIO_ROOT_USER=USER, MINIO_ROOT_PASSWORD=SECRET, PATH=os.environ["PATH"], HOME=str(folder)
    )
    places = [
        "--address",
        address,
        "--console-address",
        f"127.0.0.1:{free_port()}",
        "--certs-dir",
        folder / "certs",
    ]
    with (
        open(folder / "log", "w") as log,
        subprocess.Popen(
            ["minio", "server", folder / "data", *places], env=settings, stdout=log, stderr=log
        ) as server,
    ):
        try:
            for _ in range(1200):
                assert server.poll() is None, (folder / "log").read_text()
                with contextlib.suppress(OSError):
                    urllib.request.urlopen(f"{endpoint}/minio/health/cluster", context=context).close()
                    break
                time.sleep(0.1)
            yield endpoint
        finally:
            server.kill()


class Request(NamedTuple):
    method: str
    path: str
    headers: dict
    body: bytes


class Answer(NamedTuple):
    status: int
    headers: dict | None = None
    body: bytes = b""
    # The connection is reset after this many bytes of the body, or with `stalls` goes silent.
    cut: int | None = None
    stalls: bool = False
    bytes_a_second: float | None = None


RESET = Answer(0, cut=0)
STALL = Answer(0, cut=0, stalls=True)


def s3_error(status, code, headers=None):
    body = f'<?xml version="1.0"?>\n<Error><Code>{code}</Code><Message>Because.</Message></Error>'
    return Answer(status, headers, body.encode())


def ranged(request, data, **headers):
    """What a server that knows Range answers for `data`."""
    if "range" not in request.headers:
        return Answer(200, headers, data)
    first, last = map(int, request.headers["range"].removeprefix("bytes=").split("-"))
    if not (part := data[first : last + 1]):
        return Answer(416)
    return Answer(
        206, {**headers, "content-range": f"bytes {first}-{first + len(part) - 1}/{len(data)}"}, part
    )


def signature_by_botocore(request, keys=(USER, SECRET, None), region="us-east-1"):
    """The Authorization that botocore gives the headers which the request says are signed."""
    from botocore.auth import S3SigV4Auth
    from botocore.awsrequest import AWSRequest
    from botocore.credentials import Credentials

    names = request.headers["authorization"].split("SignedHeaders=")[1].split(",")[0].split(";")
    path, _, query = request.path.partition("?")
    url = f"http://{request.headers['host']}{urllib.parse.quote(urllib.parse.unquote(path), safe='/~')}"
    parameters = urllib.parse.parse_qsl(query, keep_blank_values=True)
    theirs = AWSRequest(
        request.method, url, {name: request.headers[name] for name in names}, params=dict(parameters)
    )
    theirs.context["timestamp"] = request.headers["x-amz-date"]
    signer = S3SigV4Auth(Credentials(*keys), "s3", region)
    text = signer.string_to_sign(theirs, signer.canonical_request(theirs))
    signer._inject_signature_to_request(theirs, signer.signature(text, theirs))
    return theirs.headers["Authorization"]


def signed_again(request):
    return request._replace(headers={**request.headers, "authorization": signature_by_botocore(request)})


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def serve(self):
        headers = {name.lower(): value for name, value in self.headers.items()}
        size = int(headers.get("content-length", 0))
        request = Request(self.command, self.path, headers, self.rfile.read(size))
        self.close_connection = len(request.body) < size
        if self.close_connection:
            return
        with self.server.lock:
            number = len(self.server.requests)
            self.server.requests.append(request._replace(body=request.body if size < 10_000 else b""))
        self.send(self.server.respond(number, request))

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = do_CONNECT = serve

    def send(self, answer):
        if answer.status:
            self.send_response_only(answer.status)
            for name, value in {"content-length": len(answer.body), **(answer.headers or {})}.items():
                self.send_header(name, str(value))
            self.end_headers()
        body = memoryview(b"" if self.command == "HEAD" else answer.body)[: answer.cut]
        for at in range(0, len(body), 1 << 16):
            self.wfile.write(body[at : at + (1 << 16)])
            if answer.bytes_a_second:
                time.sleep((1 << 16) / answer.bytes_a_second)
        if answer.cut is None:
            return
        self.close_connection = True
        if answer.stalls:
            self.rfile.read(1)
        elif not answer.status:
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))

    def log_message(self, *_):
        pass


class Server(http.server.ThreadingHTTPServer):
    """`answer` takes a Request and returns an Answer. `requests` lists those that came."""

    request_queue_size = 128

    def __init__(self, answer, certificate=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.answer, self.requests, self.lock = answer, [], threading.Lock()
        self.url = f"{'https' if certificate else 'http'}://127.0.0.1:{self.server_port}"
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate, certificate.with_name("private.key"))
            self.socket = context.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def respond(self, number, request):
        return self.answer(request)

    def handle_error(self, *arguments):
        if not isinstance(sys.exc_info()[1], OSError):
            super().handle_error(*arguments)

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()


class Proxy(Server):
    """`fault` gives the Answer, from a request's number, the Request and a function that passes it on."""

    def __init__(self, endpoint):
        self.host = endpoint.partition("://")[2]
        self.start_over()
        super().__init__(self.forward)

    def start_over(self, fault=lambda number, request, forward: forward(request)):
        self.fault, self.requests = fault, []

    def respond(self, number, request):
        return self.fault(number, request, self.forward)

    def forward(self, request):
        with contextlib.closing(http.client.HTTPConnection(self.host)) as connection:
            connection.request(request.method, request.path, request.body or None, request.headers)
            response = connection.getresponse()
            headers = {name.lower(): value for name, value in response.getheaders()}
            headers.pop("transfer-encoding", None)
            return Answer(response.status, headers, response.read())
