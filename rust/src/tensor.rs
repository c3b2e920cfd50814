use std::ffi::c_void;
use std::marker::PhantomData;
use std::ptr::{null, null_mut};

use crate::handle::{c_text, call, get, name, slice};
use crate::{sys, Code, Error, Options, Result, Value};

/// A Rust type that is a dtype. Implement it for a wrapper of your own `f16` or `bf16`.
///
/// # Safety
/// It must have no padding and no interior mutability, and all bit patterns must be valid. So `bool` is none.
pub unsafe trait Element: Copy + Send + Sync + 'static {
    /// Such as "f32" or "bf16".
    const DTYPE: &'static str;
}

macro_rules! elements {
    ($($type:ident)*) => {$(
        // SAFETY: it is a plain number.
        unsafe impl Element for $type {
            const DTYPE: &'static str = stringify!($type);
        }
    )*};
}

elements!(u8 i8 u16 i16 u32 i32 u64 i64 f32 f64);

/// Part of one dimension, as in Python: negative positions count from the end, and those past it stop there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
#[allow(missing_docs)]
pub struct Slice {
    pub start: i64,
    pub stop: i64,
    pub step: i64,
}

impl Slice {
    /// The whole dimension.
    pub const ALL: Self = Self { start: 0, stop: i64::MAX, step: 1 };
}

impl From<std::ops::Range<i64>> for Slice {
    fn from(range: std::ops::Range<i64>) -> Self {
        Self { start: range.start, stop: range.end, step: 1 }
    }
}

/// # Safety
/// `data` must be `size` bytes that suit `memory` for as long as the result holds them.
unsafe fn tensor<'a>(
    dtype: &str,
    shape: &[i64],
    data: *const c_void,
    size: usize,
    memory: i32,
) -> Result<Value<'a>> {
    let dtype = c_text(dtype)?;
    // SAFETY: the caller's promise. The library checks the size against the shape.
    Value::made(|out, error| unsafe {
        sys::keg_new_tensor(dtype.as_ptr(), shape.as_ptr(), shape.len(), data, size, memory, out, error)
    })
}

impl<'a> Value<'a> {
    /// A tensor with a copy of these row-major values.
    pub fn tensor<T: Element>(values: &[T], shape: &[i64]) -> Result<Self> {
        // SAFETY: the call copies them.
        unsafe { tensor(T::DTYPE, shape, values.as_ptr().cast(), size_of_val(values), sys::KEG_COPY) }
    }

    /// The same with no copy.
    pub fn borrow_tensor<T: Element>(values: &'a [T], shape: &[i64]) -> Result<Self> {
        // SAFETY: they stay unchanged for `'a`.
        unsafe { tensor(T::DTYPE, shape, values.as_ptr().cast(), size_of_val(values), sys::KEG_BORROW) }
    }

    /// The same for any dtype, such as "bool", "bf16" or "q4_k".
    pub fn borrow_data(dtype: &str, data: &'a [u8], shape: &[i64]) -> Result<Self> {
        // SAFETY: they stay unchanged for `'a`.
        unsafe { tensor(dtype, shape, data.as_ptr().cast(), data.len(), sys::KEG_BORROW) }
    }

    /// The name of a tensor's dtype.
    pub fn dtype(&self) -> Result<&str> {
        let mut text = null();
        // SAFETY: it only reads the handle.
        call(|error| unsafe {
            sys::keg_tensor_info(self.handle.0, &mut text, null_mut(), null_mut(), error)
        })?;
        // SAFETY: the name lasts as long as `self`.
        unsafe { name(text) }
    }

    /// A tensor's sizes, outermost first.
    pub fn shape(&self) -> Result<&[i64]> {
        let mut sizes = null();
        // SAFETY: it only reads the handle.
        let rank = get(|out, error| unsafe {
            sys::keg_tensor_info(self.handle.0, null_mut(), &mut sizes, out, error)
        })?;
        // SAFETY: the sizes last as long as `self`.
        Ok(unsafe { slice(sizes, rank) })
    }

    /// The bytes of a dense tensor that has been read.
    pub fn data(&self) -> Result<&[u8]> {
        let mut data = null();
        // SAFETY: it only reads the handle.
        let size = get(|out, error| unsafe { sys::keg_tensor_data(self.handle.0, &mut data, out, error) })?;
        // SAFETY: `self` keeps them alive. Only Targets are written to, and no Value is made from those.
        Ok(unsafe { slice(data.cast(), size) })
    }

    /// Its elements, if `T` is its dtype.
    pub fn values<T: Element>(&self) -> Result<&[T]> {
        let dtype = self.dtype()?;
        if dtype != T::DTYPE {
            return Err(Error::new(
                Code::Mismatch,
                format!("expected a tensor of {}, found {dtype}", T::DTYPE),
            ));
        }
        // SAFETY: any bits are a valid T.
        match unsafe { self.data()?.align_to() } {
            ([], values, []) => Ok(values),
            _ => Err(Error::new(Code::InvalidArgument, "the tensor's data is not aligned")),
        }
    }

    /// A view of part of a tensor's leading dimensions. That of a lazy tensor is lazy.
    pub fn slice(&self, slices: &[Slice]) -> Result<Self> {
        // SAFETY: a Slice is laid out as a keg_slice.
        Self::made(|out, error| unsafe {
            sys::keg_tensor_slice(self.handle.0, slices.as_ptr(), slices.len(), out, error)
        })
    }

    /// A dense copy of a tensor that is in memory, such as a slice of some columns.
    pub fn to_dense(&self) -> Result<Value<'static>> {
        // SAFETY: the result is a copy.
        Value::made(|out, error| unsafe { sys::keg_tensor_clone(self.handle.0, out, error) })
    }

    /// The text that a file records about a tensor, as a map of strings.
    pub fn tensor_metadata(&self) -> Result<Value<'static>> {
        // SAFETY: the result is a copy.
        Value::made(|out, error| unsafe { sys::keg_tensor_metadata(self.handle.0, out, error) })
    }

    /// The same tensor, with such a map in the place of its own.
    pub fn with_tensor_metadata(&self, metadata: &Value) -> Result<Self> {
        // SAFETY: the call copies the strings.
        Self::made(|out, error| unsafe {
            sys::keg_tensor_with_metadata(self.handle.0, metadata.handle.0, out, error)
        })
    }

    /// This tree or tensor, with all that was lazy in it read and checked.
    pub fn read(&self, options: &Options) -> Result<Self> {
        // SAFETY: the call takes no option that holds a tensor.
        Self::made(|out, error| unsafe { sys::keg_read(self.handle.0, options.raw(), out, error) })
    }

    /// Fills each target from the tensor of this tree that has its name, once all are checked.
    pub fn read_into(&self, targets: Targets, options: &Options) -> Result<()> {
        // SAFETY: nothing else can see the targets' memory.
        call(|error| unsafe {
            sys::keg_read_into(self.handle.0, targets.tree.handle.0, options.raw(), error)
        })
    }
}

/// The caller's own memory, to be filled.
pub struct Targets<'a> {
    pub(crate) tree: Value<'a>,
    exclusive: PhantomData<&'a mut [u8]>,
}

impl<'a> Targets<'a> {
    /// None yet.
    pub fn new() -> Self {
        Self { tree: Value::map(), exclusive: PhantomData }
    }

    /// The one target for a value that is itself a tensor.
    pub fn one<T: Element>(values: &'a mut [T], shape: &[i64]) -> Result<Self> {
        let size = size_of_val(values);
        // SAFETY: they are ours alone for `'a`, and any bits are a valid T.
        let tree =
            unsafe { tensor(T::DTYPE, shape, values.as_mut_ptr().cast(), size, sys::KEG_BORROW_WRITABLE) }?;
        Ok(Self { tree, exclusive: PhantomData })
    }

    /// Adds one for the tensor whose keys, joined with ".", are `name`.
    pub fn with<T: Element>(mut self, name: &str, values: &'a mut [T], shape: &[i64]) -> Result<Self> {
        if self.tree.get(name).is_ok() {
            return Err(Error::new(Code::InvalidArgument, format!("two targets are called {name:?}")));
        }
        self.tree.set(name, &Self::one(values, shape)?.tree)?;
        Ok(self)
    }
}

impl Default for Targets<'_> {
    fn default() -> Self {
        Self::new()
    }
}
