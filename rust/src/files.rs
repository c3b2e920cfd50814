use std::marker::PhantomData;
use std::path::Path;
use std::ptr::null;

use crate::handle::{c_location, call, get, make, name, Handle};
use crate::{sys, Key, Options, Result, Value};

/// Writes a tree to a path or a URL: atomically, durably and with checksums. The extension picks the format.
pub fn save(location: impl AsRef<Path>, tree: &Value, options: &Options) -> Result<()> {
    let location = c_location(location)?;
    // SAFETY: nothing is kept after the call.
    call(|error| unsafe { sys::keg_save(location.as_ptr(), tree.handle.0, options.raw(), error) })
}

/// Reads a whole tree, in any format, from a path or a URL.
pub fn load<'a>(location: impl AsRef<Path>, options: &Options<'a>) -> Result<Value<'a>> {
    let location = c_location(location)?;
    // SAFETY: the result can share nothing but the options' tensors.
    Value::made(|out, error| unsafe { sys::keg_load(location.as_ptr(), options.raw(), out, error) })
}

/// A file's contents, as a value of bytes. The option "format" picks the format.
pub fn save_bytes(tree: &Value, options: &Options) -> Result<Value<'static>> {
    // SAFETY: the result has bytes of its own.
    Value::made(|out, error| unsafe { sys::keg_save_bytes(tree.handle.0, options.raw(), out, error) })
}

/// Reads a file's contents.
pub fn load_bytes<'a>(bytes: &[u8], options: &Options<'a>) -> Result<Value<'a>> {
    // SAFETY: the bytes are copied, unless the caller of `with_mmap` has answered for them.
    Value::made(|out, error| unsafe {
        sys::keg_load_bytes(bytes.as_ptr().cast(), bytes.len(), options.raw(), out, error)
    })
}

/// Gives the system the pages of dropped tensors, of which up to 2 GiB are kept for the next load.
pub fn free_kept_memory() {
    // SAFETY: no tensor has those pages.
    unsafe { sys::keg_free_kept_memory() }
}

/// An open file, whose tensors are read when asked for.
pub struct Archive<'a> {
    handle: Handle,
    base: PhantomData<&'a [u8]>,
}

impl<'a> Archive<'a> {
    /// Reads the header alone.
    pub fn open(location: impl AsRef<Path>, options: &Options<'a>) -> Result<Self> {
        let location = c_location(location)?;
        // SAFETY: the archive keeps the options' tensors, which last for `'a`.
        let handle =
            make(|out, error| unsafe { sys::keg_open(location.as_ptr(), options.raw(), out, error) })?;
        Ok(Self { handle, base: PhantomData })
    }

    /// Such as "keg", "safetensors" or "tfrs".
    pub fn format(&self) -> Result<&str> {
        let mut text = null();
        // SAFETY: it only reads the handle.
        call(|error| unsafe { sys::keg_archive_format(self.handle.0, &mut text, error) })?;
        // SAFETY: the name lasts as long as `self`.
        unsafe { name(text) }
    }

    /// Null, or a map.
    pub fn metadata(&self) -> Result<Value<'a>> {
        // SAFETY: it only reads the handle.
        Value::made(|out, error| unsafe { sys::keg_archive_metadata(self.handle.0, out, error) })
    }

    /// Part of the tree, or all of it for no keys. Its tensors are lazy: see [`Value::read`].
    pub fn at(&self, path: &[Key]) -> Result<Value<'a>> {
        let keys: Vec<_> = path.iter().map(Key::raw).collect();
        // SAFETY: the keys outlive the call, and lazy tensors keep the file open by themselves.
        Value::made(|out, error| unsafe {
            sys::keg_archive_at(self.handle.0, keys.as_ptr(), keys.len(), out, error)
        })
    }

    /// Checks every byte, and returns how many tensors have no checksum.
    pub fn verify(&self) -> Result<u64> {
        // SAFETY: it only reads the handle.
        get(|out, error| unsafe { sys::keg_archive_verify(self.handle.0, out, error) })
    }
}
