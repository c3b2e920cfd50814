"""Which store serves a URL: one of the library's own, or fsspec."""

import functools
import importlib.util
import os
import sys
from collections.abc import Mapping
from typing import Any

from . import _fsspec, _native

# For each scheme that the library serves, the names that fsspec has for it, and its stock class there.
_OWN_SCHEMES = {
    "s3": (("s3", "s3a"), "s3fs.S3FileSystem"),
    "http": (("http", "https"), "fsspec.implementations.http.HTTPFileSystem"),
    "https": (("http", "https"), "fsspec.implementations.http.HTTPFileSystem"),
    "hf": (("hf",), "huggingface_hub.HfFileSystem"),
}


def _is_installed(package: str) -> bool:
    return sys.modules.get(package) is not None or (
        package not in sys.modules and importlib.util.find_spec(package) is not None
    )


def _is_set_up_in_fsspec(scheme: str) -> bool:
    """Its settings may name another endpoint or other keys, so the data has to go through it."""
    names, stock = _OWN_SCHEMES[scheme]
    starts = tuple(f"FSSPEC_{name.upper()}_" for name in names)
    if any(f"{variable}_".startswith(starts) for variable in os.environ):
        return True
    if not _is_installed("fsspec"):
        return False
    import fsspec.config
    from fsspec.registry import known_implementations, registry

    if (kind := registry.get(scheme)) is not None:
        found = f"{kind.__module__}.{kind.__qualname__}"
    else:
        found = known_implementations.get(scheme, {}).get("class", stock)
    is_stock = found.split(".")[0] == stock.split(".")[0] and found.split(".")[-1] == stock.split(".")[-1]
    return not is_stock or any(fsspec.config.conf.get(name) for name in names)


@functools.lru_cache(maxsize=4)
def _botocore_credentials(_process: int, _settings: tuple[tuple[str, str], ...]) -> Any:
    """They refresh themselves. Finding them can take seconds, so it is done once for the same settings."""
    import botocore.session

    if (found := botocore.session.Session().get_credentials()) is None:
        raise _NoCredentials
    return found


class _NoCredentials(Exception):
    """Raised so that it is not cached, since a role's service may answer the next time."""


def _find_keys() -> tuple[str, str, str] | None:
    """Those of a role, a web identity, single sign-on or a process."""
    if not _is_installed("botocore"):
        return None
    settings = tuple(sorted(item for item in os.environ.items() if item[0].startswith(("AWS_", "HOME"))))
    try:
        keys = _botocore_credentials(os.getpid(), settings).get_frozen_credentials()
    except _NoCredentials:
        return None
    return keys.access_key, keys.secret_key, keys.token or ""


def location_of(url: str, storage_options: Mapping[str, Any] | None) -> _native.Location:
    scheme = url.partition("://")[0].lower()
    # These are spellings that only fsspec's file systems know.
    is_fsspecs = url.startswith("hf://buckets/") or (scheme == "s3" and "?versionId=" in url)
    if scheme not in _OWN_SCHEMES or storage_options or is_fsspecs or _is_set_up_in_fsspec(scheme):
        store = _fsspec.Store(url, storage_options or {})
        return _native.Location.in_store(store, store.path, store.name)
    encoded = url.encode(errors="surrogateescape")
    return _native.Location.s3(encoded, _find_keys) if scheme == "s3" else _native.Location.url(encoded)
