use std::fmt;

/// The kind of a failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Code {
    /// The call is wrong whatever the file holds.
    InvalidArgument,
    /// No such file, key or index.
    NotFound,
    /// The shape, dtype or kind found is not the one expected.
    Mismatch,
    /// The input is in no format that tensorkeg reads.
    UnknownFormat,
    /// Valid input that this release, or the target format, cannot hold.
    Unsupported,
    /// A checksum fails, or the bytes break the format's rules.
    Corrupt,
    /// The input ends too soon.
    Truncated,
    /// A limit is passed, or memory ran out.
    Limit,
    /// A delta's base is missing, wrong or changed.
    Base,
    /// The operating system or a store reported a failure.
    Io,
    /// None of those.
    Other,
}

impl Code {
    pub(crate) fn of(status: i32) -> Self {
        match status {
            1 => Self::InvalidArgument,
            2 => Self::NotFound,
            3 => Self::Mismatch,
            4 => Self::UnknownFormat,
            5 => Self::Unsupported,
            6 => Self::Corrupt,
            7 => Self::Truncated,
            8 => Self::Limit,
            9 => Self::Base,
            10 => Self::Io,
            _ => Self::Other,
        }
    }
}

/// Its text names the file, the tensor and the cause, as far as they are known.
#[derive(Clone, Debug)]
pub struct Error {
    pub(crate) code: Code,
    pub(crate) message: String,
    pub(crate) errno: i32,
}

/// What the calls of this crate return.
pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    pub(crate) fn new(code: Code, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), errno: 0 }
    }

    /// The kind of the failure.
    pub fn code(&self) -> Code {
        self.code
    }

    /// The `errno` behind it, if any.
    pub fn raw_os_error(&self) -> Option<i32> {
        (self.errno != 0).then_some(self.errno)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.message)
    }
}

impl std::error::Error for Error {}
