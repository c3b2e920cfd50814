use std::marker::PhantomData;
use std::ptr::{null, null_mut};

use crate::handle::{c_text, call, get, make, name, slice, utf8, Handle};
use crate::{sys, Code, Error, Result};

/// A tree of plain data and tensors. A clone or a child acts as a tree of its own, and shares the tensors.
pub struct Value<'a> {
    pub(crate) handle: Handle,
    borrowed: PhantomData<&'a [u8]>,
}

/// What a [`Value`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Kind {
    Null,
    Bool,
    Int,
    Float,
    String,
    Bytes,
    Tensor,
    List,
    Tuple,
    Map,
    /// A foreign object as data: the name of its type, and its contents.
    Record,
    /// A kind that a later release of the library has added.
    Other,
}

/// A map's key, or a position in a list. `25` and `"25"` differ.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Key<'k> {
    Name(&'k str),
    Index(i64),
}

impl<'k> From<&'k str> for Key<'k> {
    fn from(name: &'k str) -> Self {
        Self::Name(name)
    }
}

impl From<i64> for Key<'_> {
    fn from(index: i64) -> Self {
        Self::Index(index)
    }
}

impl Key<'_> {
    pub(crate) fn raw(&self) -> sys::Key {
        match *self {
            Self::Name(name) => sys::Key { text: name.as_ptr().cast(), size: name.len(), number: 0 },
            Self::Index(number) => sys::Key { text: null(), size: 0, number },
        }
    }
}

impl<'a> Value<'a> {
    pub(crate) fn own(handle: Handle) -> Self {
        Self { handle, borrowed: PhantomData }
    }

    /// Its caller sees to it that `'a` covers all that the result borrows.
    pub(crate) fn made(function: impl FnOnce(sys::Out, sys::Out) -> i32) -> Result<Self> {
        make(function).map(Self::own)
    }

    fn certain(function: impl FnOnce(sys::Out, sys::Out) -> i32) -> Self {
        Self::made(function).expect("only memory can run out")
    }

    fn empty(kind: Kind) -> Self {
        // SAFETY: it takes nothing but places for its results.
        Self::certain(|out, error| unsafe { sys::keg_new(kind as i32, out, error) })
    }

    /// Python's `None`.
    pub fn null() -> Self {
        Self::empty(Kind::Null)
    }

    /// An empty list.
    pub fn list() -> Self {
        Self::empty(Kind::List)
    }

    /// An empty tuple.
    pub fn tuple() -> Self {
        Self::empty(Kind::Tuple)
    }

    /// An empty map, which keeps the order of its keys.
    pub fn map() -> Self {
        Self::empty(Kind::Map)
    }

    /// A foreign object of this type.
    pub fn record(type_name: &str, contents: &Self) -> Result<Self> {
        let type_name = c_text(type_name)?;
        // SAFETY: both outlive the call, and the result has the lifetime of `contents`.
        Self::made(|out, error| unsafe {
            sys::keg_new_record(type_name.as_ptr(), contents.handle.0, out, error)
        })
    }

    /// Adds a copy of `child` to a map, or replaces what is at `key`.
    pub fn set<'k>(&mut self, key: impl Into<Key<'k>>, child: &Self) -> Result<()> {
        let key = key.into();
        // SAFETY: nothing points into `self`, and what `child` borrows lasts for `'a`.
        call(|error| unsafe { sys::keg_set(self.handle.0, key.raw(), child.handle.0, error) })
    }

    /// Adds a copy of `child` to a list or a tuple.
    pub fn push(&mut self, child: &Self) -> Result<()> {
        // SAFETY: as in `set`.
        call(|error| unsafe { sys::keg_append(self.handle.0, child.handle.0, error) })
    }

    /// What it is. Each `as_` call gives [`Code::Mismatch`] for another kind than its own.
    pub fn kind(&self) -> Kind {
        use Kind::*;
        // SAFETY: it only reads the handle.
        let number = get(|out, error| unsafe { sys::keg_kind_of(self.handle.0, out, error) });
        let known = [Null, Bool, Int, Float, String, Bytes, Tensor, List, Tuple, Map, Record];
        known.get(number.expect("a value") as usize).copied().unwrap_or(Other)
    }

    /// A bool's value.
    pub fn as_bool(&self) -> Result<bool> {
        // SAFETY: it only reads the handle.
        get(|out, error| unsafe { sys::keg_get_bool(self.handle.0, out, error) })
    }

    /// An integer's value, if it fits.
    pub fn as_i64(&self) -> Result<i64> {
        // SAFETY: it only reads the handle.
        get(|out, error| unsafe { sys::keg_get_int(self.handle.0, out, error) })
    }

    /// The same, for one such as a seed that may not fit in an `i64`.
    pub fn as_i128(&self) -> Result<i128> {
        // SAFETY: it only reads the handle.
        let stored = Value::made(|out, error| unsafe { sys::keg_get_big_int(self.handle.0, out, error) })?;
        let bytes = stored.as_bytes()?;
        if bytes.len() > 16 {
            return Err(Error::new(Code::Mismatch, "the integer does not fit in 128 bits"));
        }
        let mut wide = [if bytes[bytes.len() - 1] < 0x80 { 0 } else { 0xff }; 16];
        wide[..bytes.len()].copy_from_slice(bytes);
        Ok(i128::from_le_bytes(wide))
    }

    /// A float's value.
    pub fn as_f64(&self) -> Result<f64> {
        // SAFETY: it only reads the handle.
        get(|out, error| unsafe { sys::keg_get_float(self.handle.0, out, error) })
    }

    /// A string's text. One that is not UTF-8 is [`Code::Unsupported`].
    pub fn as_str(&self) -> Result<&str> {
        let mut text = null();
        // SAFETY: it only reads the handle.
        let size = get(|out, error| unsafe { sys::keg_get_string(self.handle.0, &mut text, out, error) })?;
        // SAFETY: the text stays until `self` is changed or dropped.
        utf8(unsafe { slice(text.cast(), size) })
    }

    /// The contents of a value of bytes. For a tensor's, see [`Self::data`].
    pub fn as_bytes(&self) -> Result<&[u8]> {
        let mut data = null();
        // SAFETY: it only reads the handle.
        let size = get(|out, error| unsafe { sys::keg_get_bytes(self.handle.0, &mut data, out, error) })?;
        // SAFETY: the bytes stay until `self` is changed or dropped.
        Ok(unsafe { slice(data.cast(), size) })
    }

    /// A record's type and contents.
    pub fn as_record(&self) -> Result<(&str, Self)> {
        let mut text = null();
        // SAFETY: it only reads the handle.
        let contents =
            Self::made(|out, error| unsafe { sys::keg_get_record(self.handle.0, &mut text, out, error) })?;
        // SAFETY: the text stays until `self` is changed or dropped.
        Ok((unsafe { name(text) }?, contents))
    }

    /// One child.
    pub fn get<'k>(&self, key: impl Into<Key<'k>>) -> Result<Self> {
        self.at(&[key.into()])
    }

    /// The value at the end of these keys. Records on the way are looked through.
    pub fn at(&self, path: &[Key]) -> Result<Self> {
        let keys: Vec<_> = path.iter().map(Key::raw).collect();
        // SAFETY: the keys outlive the call.
        Self::made(|out, error| unsafe { sys::keg_at(self.handle.0, keys.as_ptr(), keys.len(), out, error) })
    }

    /// The keys and children of a map, a list or a tuple, in order.
    pub fn children(&self) -> Result<Vec<(Key<'_>, Self)>> {
        // SAFETY: it only reads the handle.
        let count = get(|out, error| unsafe { sys::keg_count(self.handle.0, out, error) })?;
        (0..count).map(|position| self.child(position)).collect()
    }

    fn child(&self, position: usize) -> Result<(Key<'_>, Self)> {
        let mut key = sys::Key { text: null_mut(), size: 0, number: 0 };
        // SAFETY: it only reads the handle.
        let child = Self::made(|out, error| unsafe {
            sys::keg_child(self.handle.0, position, &mut key, out, error)
        })?;
        if key.text.is_null() {
            return Ok((Key::Index(key.number), child));
        }
        // SAFETY: the text stays until `self` is changed or dropped.
        Ok((Key::Name(utf8(unsafe { slice(key.text.cast(), key.size) })?), child))
    }

    /// Whether both have the same kinds, keys, order and bits. Lazy tensors must be read first.
    pub fn equals(&self, other: &Value) -> Result<bool> {
        // SAFETY: it only reads the handles.
        get(|out, error| unsafe { sys::keg_equal(self.handle.0, other.handle.0, out, error) })
    }
}

impl Clone for Value<'_> {
    fn clone(&self) -> Self {
        self.at(&[]).expect("only memory can run out")
    }
}

impl std::fmt::Debug for Value<'_> {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "Value({:?})", self.kind())
    }
}

macro_rules! value_from {
    ($($type:ty: |$given:ident| $function:ident($($argument:expr),*);)*) => {$(
        impl From<$type> for Value<'_> {
            fn from($given: $type) -> Self {
                // SAFETY: the call copies what it is given.
                Self::certain(|out, error| unsafe { sys::$function($($argument,)* out, error) })
            }
        }
    )*};
}

value_from! {
    bool: |value| keg_new_bool(value);
    i32: |value| keg_new_int(value.into());
    i64: |value| keg_new_int(value);
    i128: |value| keg_new_big_int(value.to_le_bytes().as_ptr().cast(), 16);
    f64: |value| keg_new_float(value);
    &str: |text| keg_new_string(text.as_ptr().cast(), text.len());
    &[u8]: |bytes| keg_new_bytes(bytes.as_ptr().cast(), bytes.len());
}
