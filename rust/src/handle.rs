//! Calling the library, and owning what it makes.

use std::ffi::{c_char, c_void, CStr, CString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr::null_mut;

use crate::{sys, Code, Error, Result};

pub struct Handle(pub *mut c_void);

// SAFETY: no handle is tied to a thread.
unsafe impl Send for Handle {}
// SAFETY: any number of threads may use one as const, and each call that changes one takes `&mut self`.
unsafe impl Sync for Handle {}

impl Handle {
    pub fn none() -> Self {
        Self(null_mut())
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        // SAFETY: it is null, or has no other owner.
        unsafe { sys::keg_free(self.0) }
    }
}

/// Runs a function of the library, given where its error goes.
pub fn call(function: impl FnOnce(sys::Out) -> i32) -> Result<()> {
    let mut error = Handle::none();
    let status = function(&mut error.0);
    if status == 0 {
        return Ok(());
    }
    // SAFETY: the message is never null, and lives as long as the error.
    let (text, errno) =
        unsafe { (CStr::from_ptr(sys::keg_error_message(error.0)), sys::keg_error_errno(error.0)) };
    Err(Error { code: Code::of(status), message: text.to_string_lossy().into_owned(), errno })
}

/// The same for one that gives a plain result, given where that goes too.
pub fn get<T: Default>(function: impl FnOnce(*mut T, sys::Out) -> i32) -> Result<T> {
    let mut result = T::default();
    call(|error| function(&mut result, error))?;
    Ok(result)
}

/// The same for one that makes a handle.
pub fn make(function: impl FnOnce(sys::Out, sys::Out) -> i32) -> Result<Handle> {
    let mut made = Handle::none();
    call(|error| function(&mut made.0, error))?;
    Ok(made)
}

/// # Safety
/// Unless `count` is 0, that many aligned items at `first` must stay unchanged for `'a`.
pub unsafe fn slice<'a, T>(first: *const T, count: usize) -> &'a [T] {
    if count == 0 {
        return &[];
    }
    // SAFETY: the caller's promise.
    unsafe { std::slice::from_raw_parts(first, count) }
}

/// # Safety
/// `text` must end in a zero byte, and stay unchanged for `'a`.
pub unsafe fn name<'a>(text: *const c_char) -> Result<&'a str> {
    // SAFETY: the caller's promise.
    utf8(unsafe { CStr::from_ptr(text) }.to_bytes())
}

pub fn utf8(bytes: &[u8]) -> Result<&str> {
    std::str::from_utf8(bytes).map_err(|cause| Error::new(Code::Unsupported, format!("the text has {cause}")))
}

pub fn c_text(text: impl Into<Vec<u8>>) -> Result<CString> {
    CString::new(text).map_err(|_| Error::new(Code::InvalidArgument, "a name or a location has a zero byte"))
}

pub fn c_location(location: impl AsRef<Path>) -> Result<CString> {
    c_text(location.as_ref().as_os_str().as_bytes())
}
