"""An fsspec file system as one of the library's stores."""

import contextlib
import errno
import itertools
import os
import threading
import uuid
from collections.abc import Iterator, Mapping
from typing import Any

from . import _native
from ._errors import Error, make_error

# What file systems call the things that change when a file is replaced.
_VERSION_KEYS = (
    "size ETag etag generation VersionId version_id md5Hash blob_id xet_hash ino mtime LastModified "
    "last_modified Last-Modified updated created"
).split()
# These hold a file back until its transaction ends. Any other is tried out before it replaces anything.
_KNOWN_TO_HOLD_BACK = {
    "s3fs.core.S3FileSystem",
    "gcsfs.core.GCSFileSystem",
    "fsspec.implementations.local.LocalFileSystem",
    "fsspec.implementations.memory.MemoryFileSystem",
}


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__


def _status_of(error: BaseException) -> int | None:
    """Of the HTTP answer behind it, as aiohttp, requests, httpx, botocore, gcsfs or Azure keep that."""
    for cause in _causes(error):
        response = getattr(cause, "response", None)
        if isinstance(response, dict):
            return response.get("ResponseMetadata", {}).get("HTTPStatusCode")
        for holder, name in ((cause, "status"), (cause, "status_code"), (response, "status_code")):
            if isinstance(status := getattr(holder, name, None), int):
                return status
    return None


def pause_after(error: BaseException) -> int | None:
    """The least seconds to wait before the call is tried again. None if it would fail again."""
    if isinstance(error, Error):
        return vars(error).get("pause")
    is_broken = any(
        isinstance(cause, (ConnectionError, TimeoutError))
        or type(cause).__name__ in ("ClientPayloadError", "ServerDisconnectedError", "ClientOSError")
        for cause in _causes(error)
    )
    if not is_broken and _status_of(error) not in (408, 429, 500, 502, 503, 504):
        return None
    asked = (str((getattr(cause, "headers", None) or {}).get("Retry-After")) for cause in _causes(error))
    return next((min(int(seconds), 3600) for seconds in asked if seconds.isdecimal()), 0)


class Store:
    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        self._url, self._options = url, dict(options)
        self.name = _native.Location.name_of(url)
        self._connect()

    def _make_system(self, **more: Any) -> tuple[Any, str]:
        try:
            import fsspec
        except ImportError:
            raise make_error("unsupported", f"{self.name}: this URL needs the package fsspec") from None
        return fsspec.core.url_to_fs(self._url, **{**self._options, **more})

    def _connect(self) -> None:
        self._system, self.path = self._make_system()
        self._process = os.getpid()
        # Only the asynchronous file systems, which include the object stores, are made for parallel requests.
        self.is_thread_safe = bool(self._system.async_impl)
        self._lock: Any = contextlib.nullcontext() if self.is_thread_safe else threading.RLock()

    def name_of(self, key: str) -> str:
        """Keys can hold what a name must not, so only their ends are shown."""
        own, ours = ([part for part in path.split("/") if part] for path in (key, self.path))
        shared = sum(itertools.takewhile(bool, map(str.__eq__, own, ours)))
        start = self.name.rstrip("/").rsplit("/", len(ours) - shared)[0]
        return _native.Location.name_of("/".join([start, *own[shared:]]))

    @contextlib.contextmanager
    def using(self, key: str) -> Iterator[Any]:
        """The file system. Within the block, FileNotFoundError means that the key is absent."""
        if self._process != os.getpid():
            # Dropping the parent's could close its connections.
            _native.leak(self._system)
            self._connect()
        try:
            with self._lock:
                yield self._system
        except FileNotFoundError as error:
            # Some file systems raise it for any failure at all.
            status, cause = _status_of(error), error.__cause__
            is_bucket = "NoSuchBucket" in repr(getattr(cause, "response", ""))
            is_other = isinstance(cause, OSError) and not isinstance(cause, FileNotFoundError)
            is_unreached = status is None and (is_other or pause_after(error) is not None)
            if status in (None, 404, 410) and not is_bucket and not is_unreached:
                raise
            reason = f"HTTP {status} {getattr(cause, 'message', '')}" if status else type(cause).__name__
            message = (
                f"{self.name_of(key)}: cannot read it: {'NoSuchBucket' if is_bucket else reason.strip()}"
            )
            failure = make_error("io", message, errno.EACCES if status in (401, 403) else 0)
            vars(failure)["pause"] = pause_after(error)
            # The cause's text can hold the URL with its secrets.
            raise failure from None

    def describe(self, key: str) -> dict[str, Any] | None:
        """As it is now, whatever was listed before."""
        with contextlib.suppress(FileNotFoundError, NotADirectoryError), self.using(key) as system:
            system.invalidate_cache(key)
            system.invalidate_cache(system._parent(key))
            found = system.info(key)
            return None if found.get("type") == "directory" else found
        return None

    def open(self, key: str) -> "_Object | None":
        return None if (found := self.describe(key)) is None else _Object(self, key, found)

    def list(self, folder: str) -> list[tuple[str, bool]]:
        with contextlib.suppress(FileNotFoundError, NotADirectoryError), self.using(folder) as system:
            system.invalidate_cache(folder)
            named = ((entry["name"].rstrip("/"), entry["type"]) for entry in system.ls(folder, detail=True))
            return [
                (name.rpartition("/")[2], kind == "directory")
                for name, kind in named
                if name.strip("/") != folder.strip("/")
            ]
        return []

    def remove(self, key: str) -> str | None:
        """Returns any failure."""
        try:
            with contextlib.suppress(FileNotFoundError), self.using(key) as system:
                system.rm_file(key)
        except Exception as error:
            return f"{self.name_of(key)}: cannot remove it: {type(error).__name__}"
        return None

    def make_folder(self, folder: str) -> None:
        # An object store would make a bucket.
        if not self.is_thread_safe:
            with self.using(folder) as system:
                system.makedirs(folder, exist_ok=True)

    def create(self, key: str, atomic: bool) -> "_Upload":
        kind = type(self._system)
        holds_back = f"{kind.__module__}.{kind.__qualname__}" in _KNOWN_TO_HOLD_BACK
        is_new = not holds_back and self.describe(key) is None
        if atomic and not (holds_back or is_new or self._holds_back(key)):
            raise make_error(
                "unsupported",
                f"{self.name_of(key)}: {kind.__name__} cannot keep the old object if this save is "
                "interrupted. Save under a new name, or with the option `atomic` off",
            )
        return _Upload(self, key, is_new=is_new)

    def _holds_back(self, key: str) -> bool:
        trial = f"{key}.{uuid.uuid4().hex}.tmp"
        upload = _Upload(self, trial, is_new=True)
        try:
            upload.write(memoryview(b"0"))
            upload.close()
            return self.describe(trial) is None
        finally:
            upload.abandon()


class _Object:
    def __init__(self, store: Store, key: str, found: dict[str, Any]) -> None:
        self._store, self._key = store, key
        self.name, self.is_thread_safe = store.name_of(key), store.is_thread_safe
        self.version = _version_of(found)
        self._whole = self._fetch() if found.get("size") is None else None
        self.size = found["size"] if self._whole is None else len(self._whole)

    def _fetch(self, **bounds: int) -> bytes:
        """Few file systems can read a given version, so it is looked at again after each read."""
        data = None
        try:
            with self._store.using(self._key) as system:
                data = system.cat_file(self._key, **bounds)
        except FileNotFoundError:
            pass
        except Exception:
            self._expect_same()
            raise
        self._expect_same(is_there=data is not None)
        return data  # type: ignore[return-value]

    def _expect_same(self, *, is_there: bool = True) -> None:
        now = self._store.describe(self._key) if is_there else None
        if now is None or _version_of(now) != self.version:
            message = "it was replaced or removed after it was opened: open it again"
            raise make_error("io", f"{self.name}: {message}", errno.ESTALE) from None

    def read_at(self, view: memoryview, offset: int) -> int:
        data = self._whole
        if data is None:
            data = self._fetch(start=offset, end=offset + len(view))
        # A server that ignores Range sends it all.
        if len(data) == self.size:
            self._whole = data
        part = memoryview(data)[offset if len(data) == self.size else 0 :][: len(view)]
        view[: len(part)] = part
        return len(part)


def _version_of(found: dict[str, Any]) -> str:
    return repr([found.get(key) for key in _VERSION_KEYS])


class _Upload:
    def __init__(self, store: Store, key: str, *, is_new: bool) -> None:
        self._store, self._key, self._is_new = store, key, is_new
        self.name = store.name_of(key)
        self._process = os.getpid()
        self._is_over = False
        # A transaction belongs to its file system, so that must not be one that other threads share.
        self._system = store._make_system(skip_instance_cache=True)[0]
        try:
            self._transaction = self._system.transaction
            self._transaction.start()
            self._file = self._system.open(key, "wb")
        except NotImplementedError:
            message = (
                f"{self.name}: {type(self._system).__name__} cannot write it. Save to a path, and upload that"
            )
            raise make_error("unsupported", message) from None

    def write(self, view: memoryview) -> int:
        self._file.write(bytes(view))
        return len(view)

    def close(self) -> None:
        self._file.close()

    def commit(self) -> None:
        self.close()
        self._transaction.complete(commit=True)
        self._is_over = True
        # Others who use this file system would go by what it listed before.
        with self._store.using(self._key) as shared:
            shared.invalidate_cache(shared._parent(self._key))

    def abandon(self) -> None:
        if self._is_over or self._process != os.getpid():
            return
        self._is_over = True
        from fsspec.spec import AbstractBufferedFile

        try:
            self._transaction.complete(commit=False)
        finally:
            # Closing one of these, as dropping it does, can commit it.
            if isinstance(self._file, AbstractBufferedFile):
                self._file.closed = True
            elif self._is_new:
                self._file.close()
            if self._is_new and self._store.describe(self._key) is not None:
                self._store.remove(self._key)
