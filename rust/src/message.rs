use std::marker::PhantomData;
use std::ptr::null;

use crate::handle::{get, make, slice, Handle};
use crate::{sys, Options, Result, Value};

/// A tree as bytes for any transport: a header, and buffers that point at its tensors.
pub struct Message<'a> {
    handle: Handle,
    borrowed: PhantomData<&'a [u8]>,
}

impl<'a> Message<'a> {
    /// Takes the checksums, and copies no large tensor.
    pub fn new(tree: &Value<'a>, options: &Options<'a>) -> Result<Self> {
        // SAFETY: the message shares the tensors, which last for `'a`.
        let handle =
            make(|out, error| unsafe { sys::keg_message_new(tree.handle.0, options.raw(), out, error) })?;
        Ok(Self { handle, borrowed: PhantomData })
    }

    /// End to end, they are a .keg file.
    pub fn buffers(&self) -> Vec<&[u8]> {
        let mut first = null();
        // SAFETY: it only reads the handle.
        let count =
            get(|out, error| unsafe { sys::keg_message_buffers(self.handle.0, &mut first, out, error) });
        // SAFETY: the list, and each buffer in it, lasts as long as `self`.
        unsafe {
            slice(first, count.expect("a message"))
                .iter()
                .map(|one| slice(one.data.cast(), one.size))
                .collect()
        }
    }

    /// Checks a message, which may be cut anywhere, and returns its tree.
    pub fn decode(buffers: &[&[u8]], options: &Options<'a>) -> Result<Value<'a>> {
        let parts: Vec<_> =
            buffers.iter().map(|one| sys::Buffer { data: one.as_ptr().cast(), size: one.len() }).collect();
        // SAFETY: the bytes are copied, unless the caller of `with_mmap` has answered for them.
        Value::made(|out, error| unsafe {
            sys::keg_message_decode(parts.as_ptr(), parts.len(), options.raw(), out, error)
        })
    }
}
