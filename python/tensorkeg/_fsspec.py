"""An fsspec file system as one of the library's stores."""

import contextlib
import errno
import functools
import itertools
import os
import re
import threading
import uuid
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, wait
from typing import Any

from . import _native
from ._errors import Error, make_error

# What file systems call the things that change when a file is replaced.
_VERSION_KEYS = re.compile(
    r"^size$|etag|generation$|version|md5|sha|hash|^(blob_|file)id$|^ino$|mtime|modif|updated|^created$", re.I
)
# These hold a file back until its transaction ends. Any other is tried out before it replaces anything.
_KNOWN_TO_HOLD_BACK = {
    "s3fs.core.S3FileSystem",
    "huggingface_hub.hf_file_system.HfFileSystem",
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


class GivenUp(Exception):
    """The call that a thread was working for has been cancelled, or has failed."""


def _unless_cancelled(call: Callable[[], bytes]) -> bytes:
    """Ctrl-C stops only the main thread, so the others leave their waiting to one that can be dropped."""
    if threading.current_thread() is threading.main_thread() or not threading.main_thread().is_alive():
        return call()
    future: Future[bytes] = Future()

    def run() -> None:
        try:
            future.set_result(call())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    while not wait([future], 0.1).done:
        if _native.is_cancelled():
            raise GivenUp
    return future.result()


def _means_absent(error: Exception) -> bool:
    """Some file systems raise FileNotFoundError for any failure at all."""
    status, cause = _status_of(error), error.__cause__
    if not isinstance(error, FileNotFoundError) or _missing_container(error):
        return False
    is_other = isinstance(cause, OSError) and not isinstance(cause, FileNotFoundError)
    return status in (404, 410) or (status is None and not is_other and pause_after(error) is None)


def _missing_container(error: Exception) -> str | None:
    cause = error.__cause__ or error.__context__
    said = f"{getattr(cause, 'response', '')} {getattr(cause, 'error_code', '')}".lower().replace("_", "")
    return next((code for code in ("NoSuchBucket", "ContainerNotFound") if code.lower() in said), None)


class Store:
    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        self._url, self._options = url, dict(options)
        self.name = _native.Location.name_of(url)
        self._commit: str | None = None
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
        except Exception as error:
            has_secrets = self.name != self._url and "://" in str(error)
            if _means_absent(error) or not (isinstance(error, FileNotFoundError) or has_secrets):
                raise
            status, cause = _status_of(error), error.__cause__ or error
            reason = f"HTTP {status} {getattr(cause, 'message', '')}" if status else type(cause).__name__
            message = f"{self.name_of(key)}: cannot read it: {_missing_container(error) or reason.strip()}"
            failure = make_error("io", message, errno.EACCES if status in (401, 403) else 0)
            vars(failure)["pause"] = pause_after(error)
            # The cause's text can hold the URL with its secrets.
            raise failure from None

    def pinned(self, key: str) -> str:
        """On the Hub, the key in the commit that was there first, so that all shards come from one."""
        if (
            not self._url.startswith("hf://")
            or key.startswith("buckets/")
            or not hasattr(self._system, "resolve_path")
        ):
            return key
        import huggingface_hub

        place = self._system.resolve_path(key)
        if self._commit is None:
            hub = huggingface_hub.HfApi(self._system.endpoint, self._system.token)
            self._commit = hub.repo_info(
                place.repo_id, revision=place.revision, repo_type=place.repo_type
            ).sha
        kind = "" if place.repo_type == "model" else f"{place.repo_type}s/"
        return f"{kind}{place.repo_id}@{self._commit}/{place.path_in_repo}".rstrip("/")

    def describe(self, key: str) -> dict[str, Any] | None:
        """As it is now, whatever was listed before."""
        with contextlib.suppress(FileNotFoundError, NotADirectoryError), self.using(key) as system:
            system.invalidate_cache(key)
            # The Hub's has no folder above a repository.
            with contextlib.suppress(ValueError):
                system.invalidate_cache(system._parent(key))
            found = system.info(self.pinned(key))
            return None if found.get("type") == "directory" else found
        return None

    def open(self, key: str) -> "_Object | None":
        return None if (found := self.describe(key)) is None else _Object(self, key, found)

    def list(self, folder: str) -> list[tuple[str, bool]]:
        with contextlib.suppress(FileNotFoundError, NotADirectoryError), self.using(folder) as system:
            system.invalidate_cache(folder := self.pinned(folder))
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
            upload.abandon(is_trial=True)


class _Object:
    def __init__(self, store: Store, key: str, found: dict[str, Any]) -> None:
        self._store, self._key = store, key
        self.name, self.is_thread_safe = store.name_of(key), store.is_thread_safe
        self.version = _version_of(found)
        self._whole = self._fetch() if found.get("size") is None else None
        self.size = found["size"] if self._whole is None else len(self._whole)
        with store.using(key) as system:
            # One that keeps copies reads the copy, and describes the original.
            if hasattr(system, "pop_from_cache"):
                with system.open(key) as file:
                    self.size = file.seek(0, os.SEEK_END)

    def _fetch(self, **bounds: int) -> bytes:
        """Few file systems can read a given version, so it is looked at again after each read."""
        data = None
        try:
            with self._store.using(self._key) as system:
                data = system.cat_file(self._store.pinned(self._key), **bounds)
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
            data = _unless_cancelled(functools.partial(self._fetch, start=offset, end=offset + len(view)))
        # A server that ignores Range sends it all.
        if len(data) == self.size:
            self._whole = data
        part = memoryview(data)[offset if len(data) == self.size else 0 :][: len(view)]
        view[: len(part)] = part
        return len(part)


def _version_of(found: dict[str, Any]) -> str:
    return repr(
        sorted(
            (key, str(value))
            for key, value in found.items()
            if _VERSION_KEYS.search(key) and key != "metageneration"
        )
    )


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

    def abandon(self, *, is_trial: bool = False) -> None:
        if self._is_over or self._process != os.getpid():
            return
        self._is_over = True
        from fsspec.spec import AbstractBufferedFile

        was_closed = self._file.closed
        try:
            self._transaction.complete(commit=False)
        finally:
            # Closing one of these, as dropping it does, can commit it. What is there till then is another's.
            is_held = isinstance(self._file, AbstractBufferedFile) and not self._file.closed
            if is_held:
                self._file.closed = True
            elif self._is_new and not was_closed:
                self._file.close()
            if self._is_new and not is_held and (is_trial or not was_closed):
                self._store.remove(self._key)
