#include "check.h"

#define REFUSED(call) FAILS(KEG_INVALID_ARGUMENT, words, call)

static keg_value* out;
static const char* text;
static const void* data;
static size_t size;
static int64_t number;
static keg_archive* archive;
static keg_message* message;
static keg_checkpoints* run;
static keg_follower* follower;

static void refuse_as_value(void* bad, const char* words) {
  keg_value *map = new_of(KEG_MAP), *tensor = floats(NULL, 0, 0, KEG_COPY);
  struct DLManagedTensorVersioned* dlpack;
  keg_message* no_message;
  keg_kind kind;
  bool truth;
  double real;
  REFUSED(keg_options_set_value(option("a", ""), "base", bad, &error));
  REFUSED(keg_new_record("type", bad, &out, &error));
  REFUSED(keg_set(bad, keg_index(0), map, &error));
  REFUSED(keg_set(map, keg_index(0), bad, &error));
  REFUSED(keg_append(bad, map, &error));
  REFUSED(keg_append(new_of(KEG_LIST), bad, &error));
  REFUSED(keg_kind_of(bad, &kind, &error));
  REFUSED(keg_get_bool(bad, &truth, &error));
  REFUSED(keg_get_int(bad, &number, &error));
  REFUSED(keg_get_big_int(bad, &out, &error));
  REFUSED(keg_get_float(bad, &real, &error));
  REFUSED(keg_get_string(bad, &text, &size, &error));
  REFUSED(keg_get_bytes(bad, &data, &size, &error));
  REFUSED(keg_get_record(bad, &text, &out, &error));
  REFUSED(keg_count(bad, &size, &error));
  REFUSED(keg_child(bad, 0, NULL, &out, &error));
  REFUSED(keg_at(bad, NULL, 0, &out, &error));
  REFUSED(keg_equal(bad, map, &truth, &error));
  REFUSED(keg_equal(map, bad, &truth, &error));
  REFUSED(keg_to_dlpack(bad, &dlpack, &error));
  REFUSED(keg_tensor_info(bad, &text, NULL, NULL, &error));
  REFUSED(keg_tensor_data(bad, &data, &size, &error));
  REFUSED(keg_tensor_clone(bad, &out, &error));
  REFUSED(keg_tensor_metadata(bad, &out, &error));
  REFUSED(keg_tensor_with_metadata(bad, map, &out, &error));
  REFUSED(keg_tensor_with_metadata(tensor, bad, &out, &error));
  REFUSED(keg_tensor_slice(bad, NULL, 0, &out, &error));
  REFUSED(keg_save("a.keg", bad, NULL, &error));
  REFUSED(keg_load_into("a.keg", bad, NULL, NULL, &error));
  REFUSED(keg_save_bytes(bad, NULL, &out, &error));
  REFUSED(keg_read(bad, NULL, &out, &error));
  REFUSED(keg_read_into(bad, map, NULL, &error));
  REFUSED(keg_read_into(map, bad, NULL, &error));
  REFUSED(keg_message_new(bad, NULL, &no_message, &error));
  REFUSED(keg_checkpoints_save(run, 1, bad, NULL, &error));
  REFUSED(keg_checkpoints_resume_into(run, bad, NULL, &number, NULL, NULL, &error));
}

static void refuse_as_any_other(void* bad, const char* words) {
  keg_value* map = new_of(KEG_MAP);
  const keg_buffer* buffers;
  keg_changes* changes;
  REFUSED(keg_options_set(bad, "threads", "1", &error));
  REFUSED(keg_options_set_value(bad, "base", map, &error));
  REFUSED(keg_options_set_callbacks(bad, NULL, NULL, NULL, &error));
  REFUSED(keg_archive_format(bad, &text, &error));
  REFUSED(keg_archive_metadata(bad, &out, &error));
  REFUSED(keg_archive_at(bad, NULL, 0, &out, &error));
  REFUSED(keg_archive_verify(bad, NULL, &error));
  REFUSED(keg_message_buffers(bad, &buffers, &size, &error));
  REFUSED(keg_checkpoints_save(bad, 1, map, NULL, &error));
  REFUSED(keg_checkpoints_wait(bad, &error));
  REFUSED(keg_checkpoints_close(bad, &error));
  REFUSED(keg_checkpoints_resume(bad, NULL, &number, &out, NULL, &error));
  REFUSED(keg_checkpoints_resume_into(bad, map, NULL, &number, NULL, NULL, &error));
  REFUSED(keg_checkpoints_load(bad, 1, NULL, &out, &error));
  REFUSED(keg_checkpoints_rewind(bad, 1, &error));
  REFUSED(keg_checkpoints_steps(bad, &out, &error));
  REFUSED(keg_checkpoints_best(bad, &number, &error));
  REFUSED(keg_follower_prepare(bad, 0, &number, &error));
  REFUSED(keg_follower_changes(bad, &changes, &size, &error));
  REFUSED(keg_changes_at(bad, 0, &out, &error));
  REFUSED(keg_follower_commit(bad, NULL, &error));
  CHECK(strcmp(keg_error_message(bad), "") == 0 && keg_error_errno(bad) == 0);
}

static void refuse_null_pointers(void) {
  const char* words = " is null";
  const keg_buffer nowhere = {NULL, 1};
  REFUSED(keg_options_new(NULL, &error));
  REFUSED(keg_options_set(option("a", ""), NULL, "", &error));
  REFUSED(keg_options_set(option("a", ""), "a", NULL, &error));
  REFUSED(keg_new_int(1, NULL, &error));
  REFUSED(keg_new_string(NULL, 1, &out, &error));
  REFUSED(keg_new_bytes(NULL, 1, &out, &error));
  REFUSED(keg_new_record(NULL, integer(1), &out, &error));
  REFUSED(keg_get_string(string(""), NULL, NULL, &error));
  REFUSED(keg_at(integer(1), NULL, 1, &out, &error));
  REFUSED(keg_at(integer(1), &(keg_key){NULL, 1, 0}, 1, &out, &error));
  REFUSED(keg_new_tensor(NULL, NULL, 0, "", 1, KEG_COPY, &out, &error));
  REFUSED(keg_new_tensor("u8", NULL, 1, "", 1, KEG_COPY, &out, &error));
  REFUSED(keg_new_tensor("u8", NULL, 0, NULL, 1, KEG_COPY, &out, &error));
  REFUSED(keg_tensor_slice(floats(NULL, 0, 0, KEG_COPY), NULL, 1, &out, &error));
  REFUSED(keg_save(NULL, integer(1), NULL, &error));
  REFUSED(keg_load("a.keg", NULL, NULL, &error));
  REFUSED(keg_load_bytes(NULL, 1, NULL, &out, &error));
  REFUSED(keg_message_buffers(message, NULL, &size, &error));
  REFUSED(keg_message_decode(NULL, 1, NULL, &out, &error));
  REFUSED(keg_message_decode(&nowhere, 1, NULL, &out, &error));
  REFUSED(keg_checkpoints_resume(run, NULL, NULL, &out, NULL, &error));
  REFUSED(keg_follower_prepare(follower, 0, NULL, &error));
  FAILS(KEG_INVALID_ARGUMENT, "null", keg_from_dlpack(NULL, &out, &error));
}

void test_misuse(void) {
  keg_value* value = integer(1);
  OK(keg_save("a.keg", value, NULL, &error));
  OK(keg_open("a.keg", NULL, &archive, &error));
  OK(keg_message_new(value, NULL, &message, &error));
  OK(keg_checkpoints_new("run", NULL, &run, &error));
  OK(keg_follower_new("run", NULL, NULL, &follower, &error));

  refuse_as_value(NULL, " is null");
  refuse_as_value(keep(archive), " is a keg_archive, and must be a keg_value");
  refuse_as_value(keep(message), " is a keg_message");
  refuse_as_value(keep(run), " is a keg_checkpoints");
  refuse_as_value(keep(follower), " is a keg_follower");
  refuse_as_value(option("a", ""), " is a keg_options");
  refuse_as_value(error, " is a keg_error");
  refuse_as_any_other(NULL, " is null");
  refuse_as_any_other(value, " is a keg_value");
  refuse_null_pointers();
  FAILS(KEG_INVALID_ARGUMENT, "keg_load: options is a keg_value",
        keg_load("a.keg", (void*)value, &out, &error));
  FAILS(KEG_INVALID_ARGUMENT, "kind", keg_new(KEG_TENSOR, &out, &error));
  FAILS(KEG_LIMIT, "out of memory", keg_new_string("", SIZE_MAX, &out, &error));
  CHECK(out == NULL && keg_version()[0] != '\0');
  keg_free(NULL);
  keg_free_kept_memory();
}
