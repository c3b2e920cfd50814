/* The C interface of tensorkeg, for C99 and later. docs/c.md is its manual, and lists the options.
 *
 * - No function, constant or struct here changes or goes. Later releases may add to them.
 * - A call that can fail returns KEG_OK or the kind of its failure. Its last argument, unless that is null,
 *   gets a new keg_error or null. A failed call leaves each handle that it would have made null.
 * - A handle that is null or of the wrong kind is KEG_INVALID_ARGUMENT. `options` may be null.
 * - Pass each handle that a call makes to keg_free, in any order. No call takes over a handle.
 * - A pointer into a handle is valid until that handle is changed or freed.
 * - Any number of threads may use a handle that is passed as const. Otherwise, one at a time.
 * - Tensors' bytes are not guarded: while a call fills them, nothing else may use them.
 */
#ifndef TENSORKEG_H
#define TENSORKEG_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#ifdef __cplusplus
extern "C" {
#endif

/* From dlpack.h 1.0 or later, which only those who use it need. */
struct DLManagedTensorVersioned;

#pragma GCC visibility push(default)

typedef struct keg_error keg_error;
typedef struct keg_options keg_options;
typedef struct keg_value keg_value;
typedef struct keg_archive keg_archive;
typedef struct keg_message keg_message;
typedef struct keg_checkpoints keg_checkpoints;
typedef struct keg_follower keg_follower;
typedef struct keg_changes keg_changes;

/** The library's release, such as "0.1.0". */
const char* keg_version(void);
/** Frees a handle of any kind, or does nothing for null. */
void keg_free(void* handle);
/** Gives the system the pages of freed tensors, of which up to 2 GiB are kept for the next load. */
void keg_free_kept_memory(void);

/* Errors */

typedef int32_t keg_status;
enum {
  KEG_OK = 0,
  KEG_INVALID_ARGUMENT = 1, /**< The call is wrong whatever the file holds. */
  KEG_NOT_FOUND = 2,        /**< No such file, key or index. */
  KEG_MISMATCH = 3,         /**< The shape, dtype or kind found is not the one expected. */
  KEG_UNKNOWN_FORMAT = 4,   /**< The input is in no format that tensorkeg reads. */
  KEG_UNSUPPORTED = 5,      /**< Valid input that this release, or the target format, cannot hold. */
  KEG_CORRUPT = 6,          /**< A checksum fails, or the bytes break the format's rules. */
  KEG_TRUNCATED = 7,        /**< The input ends too soon. */
  KEG_LIMIT = 8,            /**< A limit is passed, or memory ran out. */
  KEG_BASE = 9,             /**< A delta's base is missing, wrong or changed. */
  KEG_IO = 10,              /**< The operating system or a store reported a failure. */
  KEG_CANCELLED = 11,       /**< The caller's callback asked to stop. */
  KEG_OTHER = 100           /**< None of those. */
};

/** Names the file, the tensor and the cause, as far as they are known. Never null. */
const char* keg_error_message(const keg_error* error);
/** The errno behind the failure, or 0. */
int keg_error_errno(const keg_error* error);

/* Options. A call that has no option of that name, or cannot use its value, refuses it. */

keg_status keg_options_new(keg_options** out, keg_error** error);
/** Takes text such as "auto", "true", "4" or "5GB", in the place of what the option had. */
keg_status keg_options_set(keg_options* options, const char* name, const char* text, keg_error** error);
/** For an option that is a tree, a list or a map. */
keg_status keg_options_set_value(keg_options* options, const char* name, const keg_value* value,
                                 keg_error** error);

typedef void (*keg_progress_callback)(void* context, uint64_t done, uint64_t total);
/** Returning true ends the call with KEG_CANCELLED. */
typedef bool (*keg_cancel_callback)(void* context);
/** Either may be null. They run on the calling thread, or on that of a checkpoint's save. `context` must
 * outlive each archive, series and follower that is made with these options. */
keg_status keg_options_set_callbacks(keg_options* options, keg_progress_callback progress,
                                     keg_cancel_callback cancelled, void* context, keg_error** error);

/* Values. Each handle acts as a tree of its own: changing one changes no other. They share tensors' bytes. */

typedef int32_t keg_kind;
enum {
  KEG_NULL = 0,
  KEG_BOOL = 1,
  KEG_INT = 2,
  KEG_FLOAT = 3,
  KEG_STRING = 4,
  KEG_BYTES = 5,
  KEG_TENSOR = 6,
  KEG_LIST = 7,
  KEG_TUPLE = 8,
  KEG_MAP = 9,
  KEG_RECORD = 10 /**< A foreign object as data: the name of its type, and its contents. */
};

/** A map's key or a position in a list: `size` bytes of text, or `number` if `text` is null. */
typedef struct keg_key {
  const char* text;
  size_t size;
  int64_t number;
} keg_key;

static inline keg_key keg_name(const char* text) {
  const keg_key key = {text, strlen(text), 0};
  return key;
}
static inline keg_key keg_index(int64_t number) {
  const keg_key key = {NULL, 0, number};
  return key;
}

/** Null, or an empty list, tuple or map. */
keg_status keg_new(keg_kind kind, keg_value** out, keg_error** error);
keg_status keg_new_bool(bool value, keg_value** out, keg_error** error);
keg_status keg_new_int(int64_t value, keg_value** out, keg_error** error);
/** An integer of any size, from its little-endian two's complement bytes. */
keg_status keg_new_big_int(const void* data, size_t size, keg_value** out, keg_error** error);
keg_status keg_new_float(double value, keg_value** out, keg_error** error);
keg_status keg_new_string(const char* text, size_t size, keg_value** out, keg_error** error);
keg_status keg_new_bytes(const void* data, size_t size, keg_value** out, keg_error** error);
keg_status keg_new_record(const char* type, const keg_value* contents, keg_value** out, keg_error** error);
/** Adds a copy of `child` to a map, or replaces what is at `key`. */
keg_status keg_set(keg_value* map, keg_key key, const keg_value* child, keg_error** error);
/** Adds a copy of `child` to a list or a tuple. */
keg_status keg_append(keg_value* list, const keg_value* child, keg_error** error);

keg_status keg_kind_of(const keg_value* value, keg_kind* out, keg_error** error);
/* Each of these is KEG_MISMATCH for a value of another kind. */
keg_status keg_get_bool(const keg_value* value, bool* out, keg_error** error);
keg_status keg_get_int(const keg_value* value, int64_t* out, keg_error** error);
/** Any integer, as a value of the bytes that keg_new_big_int takes. */
keg_status keg_get_big_int(const keg_value* value, keg_value** out, keg_error** error);
keg_status keg_get_float(const keg_value* value, double* out, keg_error** error);
/** A zero byte follows the text, which may hold others. `size` may be null. */
keg_status keg_get_string(const keg_value* value, const char** text, size_t* size, keg_error** error);
keg_status keg_get_bytes(const keg_value* value, const void** data, size_t* size, keg_error** error);
/** Either result may be null. */
keg_status keg_get_record(const keg_value* value, const char** type, keg_value** contents, keg_error** error);

/** How many children a map, a list or a tuple has. */
keg_status keg_count(const keg_value* value, size_t* out, keg_error** error);
/** One of them, in constant time. `key` may be null, and points into `value`. */
keg_status keg_child(const keg_value* value, size_t position, keg_key* key, keg_value** out,
                     keg_error** error);
/** The value at the end of `depth` keys. Records on the way are looked through. */
keg_status keg_at(const keg_value* value, const keg_key* path, size_t depth, keg_value** out,
                  keg_error** error);
/** Whether they have the same kinds, keys, order and bits. Their tensors must be in CPU memory. */
keg_status keg_equal(const keg_value* a, const keg_value* b, bool* out, keg_error** error);

/* Tensors */

typedef int32_t keg_memory;
enum {
  KEG_COPY = 0,           /**< The tensor gets memory of its own. */
  KEG_BORROW = 1,         /**< The caller's memory must outlive all that holds the tensor. */
  KEG_BORROW_WRITABLE = 2 /**< The same, and it can be read into. */
};

/** A tensor of exactly `size` row-major bytes on the CPU. `dtype` is a name such as "f32" or "bf16". */
keg_status keg_new_tensor(const char* dtype, const int64_t* shape, size_t rank, const void* data, size_t size,
                          keg_memory memory, keg_value** out, keg_error** error);
/** A tensor with any strides, on any device, with no copy. Its deleter runs, on any thread, when nothing
 * holds it any more. After a failure it is still the caller's. */
keg_status keg_from_dlpack(struct DLManagedTensorVersioned* tensor, keg_value** out, keg_error** error);
/** The result shares the tensor's bytes until the caller runs its deleter. */
keg_status keg_to_dlpack(const keg_value* tensor, struct DLManagedTensorVersioned** out, keg_error** error);

/** Each result may be null. It serves lazy tensors too. */
keg_status keg_tensor_info(const keg_value* tensor, const char** dtype, const int64_t** shape, size_t* rank,
                           keg_error** error);
/** The bytes of a tensor that is dense and in CPU memory. */
keg_status keg_tensor_data(const keg_value* tensor, const void** data, size_t* size, keg_error** error);
/** A dense copy of a tensor that is in CPU memory. */
keg_status keg_tensor_clone(const keg_value* tensor, keg_value** out, keg_error** error);
/** The text that a file records about a tensor, as a map of strings. */
keg_status keg_tensor_metadata(const keg_value* tensor, keg_value** out, keg_error** error);
/** The same view, with such a map in the place of its own. */
keg_status keg_tensor_with_metadata(const keg_value* tensor, const keg_value* metadata, keg_value** out,
                                    keg_error** error);

/** As in Python: negative positions count from the end, and those past an end stop at it. */
typedef struct keg_slice {
  int64_t start;
  int64_t stop;
  int64_t step;
} keg_slice;

/** A view of part of the first `count` dimensions. That of a lazy tensor is lazy. */
keg_status keg_tensor_slice(const keg_value* tensor, const keg_slice* slices, size_t count, keg_value** out,
                            keg_error** error);

/* Files. A location is a path, or a URL of the scheme s3, http, https or hf. */

/** Atomic, durable and checksummed. Nobody may write to the tensors during the call. */
keg_status keg_save(const char* location, const keg_value* tree, const keg_options* options,
                    keg_error** error);
/** Reads a whole tree, in any format, into new memory. */
keg_status keg_load(const char* location, const keg_options* options, keg_value** out, keg_error** error);
/** Checks the file, then fills the tensors of `destination` and replaces its other values. `unmatched`, which
 *  may be null, gets the names that the option "strict" let pass, as the lists "missing" and "unused". */
keg_status keg_load_into(const char* location, keg_value* destination, const keg_options* options,
                         keg_value** unmatched, keg_error** error);
/** A file's contents, as a value of bytes. */
keg_status keg_save_bytes(const keg_value* tree, const keg_options* options, keg_value** out,
                          keg_error** error);
/** With the option "mmap", `data` must outlive the tensors. */
keg_status keg_load_bytes(const void* data, size_t size, const keg_options* options, keg_value** out,
                          keg_error** error);

/** Reads the header alone. */
keg_status keg_open(const char* location, const keg_options* options, keg_archive** out, keg_error** error);
keg_status keg_archive_format(const keg_archive* archive, const char** out, keg_error** error);
/** Null, or a map. */
keg_status keg_archive_metadata(const keg_archive* archive, keg_value** out, keg_error** error);
/** Part of the tree, or all of it for a `depth` of 0. Its tensors are lazy: still in the file. */
keg_status keg_archive_at(const keg_archive* archive, const keg_key* path, size_t depth, keg_value** out,
                          keg_error** error);
/** Checks every byte. `unchecked`, which may be null, gets the count of tensors that have no checksum. */
keg_status keg_archive_verify(const keg_archive* archive, uint64_t* unchecked, keg_error** error);
/** A tree or a tensor, with all that was lazy in it read and checked. */
keg_status keg_read(const keg_value* lazy, const keg_options* options, keg_value** out, keg_error** error);
/** Fills each tensor of `destination` from the one at its path in `source`, once all are checked. */
keg_status keg_read_into(const keg_value* source, const keg_value* destination, const keg_options* options,
                         keg_error** error);

/* Messages */

typedef struct keg_buffer {
  const void* data;
  size_t size;
} keg_buffer;

/** A header, and buffers that point at the tensors, to which nobody may write until they are sent. */
keg_status keg_message_new(const keg_value* tree, const keg_options* options, keg_message** out,
                           keg_error** error);
/** End to end, they are a .keg file. */
keg_status keg_message_buffers(const keg_message* message, const keg_buffer** buffers, size_t* count,
                               keg_error** error);
/** Checks a message, which may be cut anywhere. With "mmap", the buffers must outlive the tensors. */
keg_status keg_message_decode(const keg_buffer* buffers, size_t count, const keg_options* options,
                              keg_value** out, keg_error** error);

/* A run's checkpoints. A save's failure is returned once, by the next call that saves, loads, resumes,
 * rewinds, waits or closes. keg_free waits for the last save and drops its failure, so call
 * keg_checkpoints_close. */

enum { KEG_NO_STEP = -1 };

keg_status keg_checkpoints_new(const char* location, const keg_options* options, keg_checkpoints** out,
                               keg_error** error);
/** Returns once `state` is copied. Another thread writes it. `metrics` is null, or a map of numbers. */
keg_status keg_checkpoints_save(keg_checkpoints* series, int64_t step, const keg_value* state,
                                const keg_value* metrics, keg_error** error);
keg_status keg_checkpoints_wait(keg_checkpoints* series, keg_error** error);
/** Waits, frees the copy's memory, and records that this process has stopped writing. */
keg_status keg_checkpoints_close(keg_checkpoints* series, keg_error** error);
/** Loads the newest step that is whole, and sets the later ones aside. A new run gives KEG_NO_STEP and a
 * value of the kind KEG_NULL. `passed_over`, which may be null, gets a list of what is wrong with each later
 * step. */
keg_status keg_checkpoints_resume(keg_checkpoints* series, const keg_options* options, int64_t* step,
                                  keg_value** state, keg_value** passed_over, keg_error** error);
/** The same, into `destination`, as by keg_load_into. */
keg_status keg_checkpoints_resume_into(keg_checkpoints* series, keg_value* destination,
                                       const keg_options* options, int64_t* step, keg_value** unmatched,
                                       keg_value** passed_over, keg_error** error);
/** KEG_NO_STEP loads the latest. */
keg_status keg_checkpoints_load(keg_checkpoints* series, int64_t step, const keg_options* options,
                                keg_value** out, keg_error** error);
/** Checks this step, and sets those after it aside. */
keg_status keg_checkpoints_rewind(keg_checkpoints* series, int64_t step, keg_error** error);
/** A list of integers, in rising order. */
keg_status keg_checkpoints_steps(const keg_checkpoints* series, keg_value** out, keg_error** error);
/** By the option "best_by". KEG_NO_STEP if there is no step. */
keg_status keg_checkpoints_best(const keg_checkpoints* series, int64_t* out, keg_error** error);

/* Following a series. After a failure, the tensors are as they were. */

/** `into` has the tensors to keep up to date. If it is null, only keg_follower_changes tells of a step. */
keg_status keg_follower_new(const char* location, const keg_value* into, const keg_options* options,
                            keg_follower** out, keg_error** error);
/** Fetches and checks the newest step, waiting up to `milliseconds` for one. Gives KEG_NO_STEP if none came.
 *  Other threads may read the tensors meanwhile. */
keg_status keg_follower_prepare(keg_follower* follower, uint32_t milliseconds, int64_t* step,
                                keg_error** error);
/** What that step changes, and in how many tensors. */
keg_status keg_follower_changes(keg_follower* follower, keg_changes** out, size_t* count, keg_error** error);
/** Makes one of them, in new memory: a tuple of the tensor's name, flat i64 indices and the new values. */
keg_status keg_changes_at(const keg_changes* changes, size_t position, keg_value** out, keg_error** error);
/** Puts the step into the tensors, with no I/O. `step`, which may be null, gets the one that they hold. */
keg_status keg_follower_commit(keg_follower* follower, int64_t* step, keg_error** error);

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif
#endif
