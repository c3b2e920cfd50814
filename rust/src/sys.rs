//! What this crate uses of tensorkeg.h. Handles are untyped, since the library checks their kinds.

use std::ffi::{c_char, c_int, c_void};

use crate::Slice;

/// Where a call puts a new handle.
pub type Out = *mut *mut c_void;

pub const KEG_COPY: i32 = 0;
pub const KEG_BORROW: i32 = 1;
pub const KEG_BORROW_WRITABLE: i32 = 2;
pub const KEG_NO_STEP: i64 = -1;

#[repr(C)]
pub struct Key {
    pub text: *const c_char,
    pub size: usize,
    pub number: i64,
}

#[repr(C)]
pub struct Buffer {
    pub data: *const c_void,
    pub size: usize,
}

extern "C" {
    pub fn keg_free(handle: *mut c_void);
    pub fn keg_free_kept_memory();
    pub fn keg_error_message(error: *const c_void) -> *const c_char;
    pub fn keg_error_errno(error: *const c_void) -> c_int;

    pub fn keg_options_new(out: Out, error: Out) -> i32;

    pub fn keg_options_set_value(
        options: *mut c_void,
        name: *const c_char,
        value: *const c_void,
        error: Out,
    ) -> i32;
    pub fn keg_new(kind: i32, out: Out, error: Out) -> i32;
    pub fn keg_new_bool(value: bool, out: Out, error: Out) -> i32;
    pub fn keg_new_int(value: i64, out: Out, error: Out) -> i32;
    pub fn keg_new_big_int(data: *const c_void, size: usize, out: Out, error: Out) -> i32;
    pub fn keg_new_float(value: f64, out: Out, error: Out) -> i32;
    pub fn keg_new_string(text: *const c_char, size: usize, out: Out, error: Out) -> i32;
    pub fn keg_new_bytes(data: *const c_void, size: usize, out: Out, error: Out) -> i32;
    pub fn keg_new_record(name: *const c_char, contents: *const c_void, out: Out, error: Out) -> i32;
    pub fn keg_set(map: *mut c_void, key: Key, child: *const c_void, error: Out) -> i32;
    pub fn keg_append(list: *mut c_void, child: *const c_void, error: Out) -> i32;
    pub fn keg_kind_of(value: *const c_void, out: *mut i32, error: Out) -> i32;
    pub fn keg_get_bool(value: *const c_void, out: *mut bool, error: Out) -> i32;
    pub fn keg_get_int(value: *const c_void, out: *mut i64, error: Out) -> i32;
    pub fn keg_get_big_int(value: *const c_void, out: Out, error: Out) -> i32;
    pub fn keg_get_float(value: *const c_void, out: *mut f64, error: Out) -> i32;
    pub fn keg_get_string(
        value: *const c_void,
        text: *mut *const c_char,
        size: *mut usize,
        error: Out,
    ) -> i32;
    pub fn keg_get_bytes(value: *const c_void, data: *mut *const c_void, size: *mut usize, error: Out)
        -> i32;
    pub fn keg_get_record(value: *const c_void, name: *mut *const c_char, contents: Out, error: Out) -> i32;
    pub fn keg_count(value: *const c_void, out: *mut usize, error: Out) -> i32;
    pub fn keg_child(value: *const c_void, position: usize, key: *mut Key, out: Out, error: Out) -> i32;
    pub fn keg_at(value: *const c_void, path: *const Key, depth: usize, out: Out, error: Out) -> i32;
    pub fn keg_equal(a: *const c_void, b: *const c_void, out: *mut bool, error: Out) -> i32;
    pub fn keg_new_tensor(
        dtype: *const c_char,
        shape: *const i64,
        rank: usize,
        data: *const c_void,
        size: usize,
        memory: i32,
        out: Out,
        error: Out,
    ) -> i32;
    pub fn keg_tensor_info(
        tensor: *const c_void,
        dtype: *mut *const c_char,
        shape: *mut *const i64,
        rank: *mut usize,
        error: Out,
    ) -> i32;
    pub fn keg_tensor_data(
        tensor: *const c_void,
        data: *mut *const c_void,
        size: *mut usize,
        error: Out,
    ) -> i32;
    pub fn keg_tensor_clone(tensor: *const c_void, out: Out, error: Out) -> i32;
    pub fn keg_tensor_metadata(tensor: *const c_void, out: Out, error: Out) -> i32;
    pub fn keg_tensor_with_metadata(
        tensor: *const c_void,
        metadata: *const c_void,
        out: Out,
        error: Out,
    ) -> i32;
    pub fn keg_tensor_slice(
        tensor: *const c_void,
        slices: *const Slice,
        count: usize,
        out: Out,
        error: Out,
    ) -> i32;
    pub fn keg_save(location: *const c_char, tree: *const c_void, options: *const c_void, error: Out) -> i32;
    pub fn keg_load(location: *const c_char, options: *const c_void, out: Out, error: Out) -> i32;
    pub fn keg_save_bytes(tree: *const c_void, options: *const c_void, out: Out, error: Out) -> i32;
    pub fn keg_load_bytes(
        data: *const c_void,
        size: usize,
        options: *const c_void,
        out: Out,
        error: Out,
    ) -> i32;
    pub fn keg_open(location: *const c_char, options: *const c_void, out: Out, error: Out) -> i32;
    pub fn keg_archive_format(archive: *const c_void, out: *mut *const c_char, error: Out) -> i32;
    pub fn keg_archive_metadata(archive: *const c_void, out: Out, error: Out) -> i32;
    pub fn keg_archive_at(
        archive: *const c_void,
        path: *const Key,
        depth: usize,
        out: Out,
        error: Out,
    ) -> i32;
    pub fn keg_archive_verify(archive: *const c_void, unchecked: *mut u64, error: Out) -> i32;
    pub fn keg_read(lazy: *const c_void, options: *const c_void, out: Out, error: Out) -> i32;
    pub fn keg_read_into(
        source: *const c_void,
        destination: *const c_void,
        options: *const c_void,
        error: Out,
    ) -> i32;
    pub fn keg_message_new(tree: *const c_void, options: *const c_void, out: Out, error: Out) -> i32;
    pub fn keg_message_buffers(
        message: *const c_void,
        buffers: *mut *const Buffer,
        count: *mut usize,
        error: Out,
    ) -> i32;
    pub fn keg_message_decode(
        buffers: *const Buffer,
        count: usize,
        options: *const c_void,
        out: Out,
        error: Out,
    ) -> i32;
    pub fn keg_checkpoints_new(location: *const c_char, options: *const c_void, out: Out, error: Out) -> i32;
    pub fn keg_checkpoints_save(
        series: *mut c_void,
        step: i64,
        state: *const c_void,
        metrics: *const c_void,
        error: Out,
    ) -> i32;
    pub fn keg_checkpoints_wait(series: *mut c_void, error: Out) -> i32;
    pub fn keg_checkpoints_close(series: *mut c_void, error: Out) -> i32;
    pub fn keg_checkpoints_resume(
        series: *mut c_void,
        options: *const c_void,
        step: *mut i64,
        state: Out,
        passed_over: Out,
        error: Out,
    ) -> i32;
    pub fn keg_checkpoints_load(
        series: *mut c_void,
        step: i64,
        options: *const c_void,
        out: Out,
        error: Out,
    ) -> i32;
    pub fn keg_checkpoints_rewind(series: *mut c_void, step: i64, error: Out) -> i32;
    pub fn keg_checkpoints_steps(series: *const c_void, out: Out, error: Out) -> i32;
    pub fn keg_checkpoints_best(series: *const c_void, out: *mut i64, error: Out) -> i32;
    pub fn keg_follower_new(
        location: *const c_char,
        into: *const c_void,
        options: *const c_void,
        out: Out,
        error: Out,
    ) -> i32;
    pub fn keg_follower_prepare(follower: *mut c_void, milliseconds: u32, step: *mut i64, error: Out) -> i32;
    pub fn keg_follower_changes(follower: *mut c_void, out: Out, count: *mut usize, error: Out) -> i32;
    pub fn keg_changes_at(changes: *const c_void, position: usize, out: Out, error: Out) -> i32;
    pub fn keg_follower_commit(follower: *mut c_void, step: *mut i64, error: Out) -> i32;
}
