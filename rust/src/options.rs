use std::ffi::c_void;
use std::marker::PhantomData;
use std::ptr::null;

use crate::handle::{c_text, call, make, Handle};
use crate::{sys, Code, Error, Result, Value};

/// Options by name, as docs/c.md lists them. A call that has no such option, or cannot use its value, fails.
#[derive(Default)]
pub struct Options<'a> {
    handle: Option<Handle>,
    borrowed: PhantomData<&'a [u8]>,
}

impl<'a> Options<'a> {
    /// The defaults, which are safe.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets one to text such as "auto", "true", "4" or "5GB".
    pub fn with(self, name: &str, text: &str) -> Result<Self> {
        self.with_value(name, &text.into())
    }

    /// The same for one that is a tree, a list or a map.
    pub fn with_value(self, name: &str, value: &Value<'a>) -> Result<Self> {
        if name == "mmap" {
            return Err(Error::new(Code::InvalidArgument, "the option \"mmap\" is unsafe: call with_mmap"));
        }
        self.set(name, value)
    }

    /// Gives views of the file, or of the caller's bytes, in the place of copies.
    ///
    /// # Safety
    /// While a tensor that was read with these options exists, its file must not be changed in place, and its
    /// bytes in memory must be neither changed nor freed.
    pub unsafe fn with_mmap(self) -> Result<Self> {
        self.set("mmap", &true.into())
    }

    fn set(self, name: &str, value: &Value<'a>) -> Result<Self> {
        let name = c_text(name)?;
        // SAFETY: it takes nothing but places for its results.
        let handle =
            self.handle.map_or_else(|| make(|out, error| unsafe { sys::keg_options_new(out, error) }), Ok)?;
        // SAFETY: what `value` borrows lasts for `'a`.
        call(|error| unsafe { sys::keg_options_set_value(handle.0, name.as_ptr(), value.handle.0, error) })?;
        Ok(Self { handle: Some(handle), borrowed: PhantomData })
    }

    pub(crate) fn raw(&self) -> *const c_void {
        self.handle.as_ref().map_or(null(), |handle| handle.0)
    }
}
