"""The package's exceptions."""

import errno as errnos


class Error(Exception):
    """A failure, whose message names the file, the tensor and the cause as far as they are known.

    Where Python has its own exception for the cause, such as `FileNotFoundError`, `OSError`, `KeyError`,
    `TypeError` or `ValueError`, the error is an instance of that too.

    Attributes:
        code: "invalid_argument", "not_found", "mismatch", "unknown_format", "unsupported", "corrupt",
            "truncated", "limit", "base" or "io".
        errno: The operating system's error number, or None.
    """

    __module__ = "tensorkeg"
    code: str = ""
    errno: int | None = None

    def __str__(self) -> str:
        return str(self.args[0]) if self.args else ""


class IoError(Error, OSError):
    pass


class MissingFileError(Error, FileNotFoundError):
    pass


class DeniedError(Error, PermissionError):
    pass


class TimedOutError(Error, TimeoutError):
    pass


class ClosedError(Error, BrokenPipeError, EOFError):
    pass


class ResetError(Error, ConnectionResetError):
    pass


class RefusedError(Error, ConnectionRefusedError):
    pass


class MissingKeyError(Error, KeyError):
    pass


class UnsupportedError(Error, TypeError):
    pass


class ArgumentError(Error, ValueError):
    pass


_BY_ERRNO: dict[int, type[Error]] = {
    errnos.ENOENT: MissingFileError,
    errnos.EACCES: DeniedError,
    errnos.EPERM: DeniedError,
    errnos.ETIMEDOUT: TimedOutError,
    errnos.EPIPE: ClosedError,
    errnos.ECONNRESET: ResetError,
    errnos.ECONNREFUSED: RefusedError,
}
_BY_CODE: dict[str, type[Error]] = {
    "io": IoError,
    "not_found": MissingKeyError,
    "unsupported": UnsupportedError,
    "invalid_argument": ArgumentError,
}


def make_error(code: str, message: str, errno: int = 0) -> Error:
    kind = _BY_ERRNO.get(errno, IoError) if errno else _BY_CODE.get(code, Error)
    error = kind(message)
    error.code = code
    error.errno = errno or None
    return error


class Refusal(Exception):
    """Why one value cannot be converted. The bindings add its path, and raise an Error."""
