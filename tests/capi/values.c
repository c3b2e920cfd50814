#include <dlpack/dlpack.h>

#include "check.h"

void test_values(void) {
  const unsigned char large[] = {0, 0, 0, 0, 0, 0, 0, 0x80, 0};
  keg_value* made[6];
  OK(keg_new_bool(true, &made[0], &error));
  OK(keg_new_float(-0.5, &made[1], &error));
  OK(keg_new_string("a\0b", 3, &made[2], &error));
  OK(keg_new_bytes("\xff", 1, &made[3], &error));
  OK(keg_new_big_int(large, sizeof large, &made[4], &error));
  OK(keg_new_record("lib.Type", integer(7), &made[5], &error));
  keg_value* items = new_of(KEG_TUPLE);
  for (size_t i = 0; i < 6; ++i) OK(keg_append(items, keep(made[i]), &error));
  keg_value* tree = map_of("25", items);
  OK(keg_set(tree, keg_index(25), new_of(KEG_NULL), &error));
  OK(keg_set(tree, keg_name(""), new_of(KEG_LIST), &error));

  keg_value *loaded, *child, *contents;
  OK(keg_save("a.keg", tree, NULL, &error));
  OK(keg_load("a.keg", NULL, &loaded, &error));
  CHECK(equal(loaded, tree) && !equal(loaded, items) && count_of(loaded) == 3);
  keg_key key;
  OK(keg_child(loaded, 1, &key, &child, &error));
  CHECK(key.text == NULL && key.number == 25 && equal(keep(child), new_of(KEG_NULL)));
  OK(keg_child(loaded, 2, &key, &child, &error));
  CHECK(key.text != NULL && key.size == 0 && count_of(keep(child)) == 0);
  FAILS(KEG_NOT_FOUND, "no child 3 in a map of 3", keg_child(loaded, 3, &key, &child, &error));
  CHECK(child == NULL);

  const keg_kind kinds[] = {KEG_BOOL, KEG_FLOAT, KEG_STRING, KEG_BYTES, KEG_INT, KEG_RECORD};
  for (size_t i = 0; i < 6; ++i) {
    const keg_key path[] = {keg_name("25"), keg_index((int64_t)i)};
    keg_kind kind;
    OK(keg_at(loaded, path, 2, &made[i], &error));
    OK(keg_kind_of(keep(made[i]), &kind, &error));
    CHECK(kind == kinds[i]);
  }
  keg_free(loaded); /* Its children live on. */
  bool truth;
  double number;
  int64_t whole;
  const char* text;
  const void* data;
  size_t size;
  OK(keg_get_bool(made[0], &truth, &error));
  OK(keg_get_float(made[1], &number, &error));
  OK(keg_get_string(made[2], &text, &size, &error));
  CHECK(truth && number == -0.5 && size == 3 && memcmp(text, "a\0b", 4) == 0);
  OK(keg_get_bytes(made[3], &data, &size, &error));
  CHECK(size == 1 && memcmp(data, "\xff", 1) == 0);
  FAILS(KEG_MISMATCH, "", keg_get_int(made[4], &whole, &error));
  OK(keg_get_big_int(made[4], &child, &error));
  OK(keg_get_bytes(keep(child), &data, &size, &error));
  CHECK(size == sizeof large && memcmp(data, large, size) == 0);
  OK(keg_get_record(made[5], &text, &contents, &error));
  CHECK(strcmp(text, "lib.Type") == 0 && int_of(keep(contents)) == 7);
  FAILS(KEG_MISMATCH, "string", keg_get_float(made[2], &number, &error));
  FAILS(KEG_MISMATCH, "map", keg_set(items, keg_name("a"), tree, &error));
  FAILS(KEG_MISMATCH, "list", keg_append(tree, items, &error));

  /* A change reaches neither a parent nor a child, and a value can be put into itself. */
  child = at(tree, "25");
  OK(keg_append(child, child, &error));
  CHECK(count_of(child) == 7 && count_of(at(tree, "25")) == 6);
  child = at(tree, "25");
  OK(keg_set(tree, keg_name("25"), tree, &error));
  CHECK(equal(child, items) && equal(at(at(tree, "25"), "25"), items));
}

void test_tensors(void) {
  float data[] = {0, 1, 2, 3, 4, 5};
  keg_value *copied = floats(data, 3, 2, KEG_COPY), *borrowed = floats(data, 3, 2, KEG_BORROW), *made;
  data[0] = 9;
  CHECK(holds(borrowed, data, sizeof data) && !holds(copied, data, sizeof data));
  FAILS(KEG_INVALID_ARGUMENT, "read-only", keg_read_into(copied, borrowed, NULL, &error));

  const char* dtype;
  const int64_t* shape;
  size_t rank;
  const keg_slice last = {-1, INT64_MAX, 1}, backwards = {INT64_MAX, INT64_MIN, -1};
  OK(keg_tensor_slice(borrowed, &last, 1, &made, &error));
  OK(keg_tensor_info(keep(made), &dtype, &shape, &rank, &error));
  CHECK(strcmp(dtype, "f32") == 0 && rank == 2 && shape[0] == 1 && shape[1] == 2 && holds(made, data + 4, 8));
  float reversed[] = {4, 5, 2, 3, 9, 1};
  OK(keg_tensor_slice(borrowed, &backwards, 1, &made, &error));
  CHECK(equal(keep(made), floats(reversed, 3, 2, KEG_BORROW)));
  const void* bytes;
  FAILS(KEG_INVALID_ARGUMENT, "dense", keg_tensor_data(made, &bytes, &rank, &error));
  OK(keg_tensor_clone(made, &made, &error));
  CHECK(holds(keep(made), reversed, sizeof reversed));

  const int64_t six = 6, none = 0, negative = -1;
  FAILS(KEG_INVALID_ARGUMENT, "24", keg_new_tensor("f32", &six, 1, data, 20, KEG_COPY, &made, &error));
  FAILS(KEG_INVALID_ARGUMENT, "float", keg_new_tensor("float", &six, 1, data, 24, KEG_COPY, &made, &error));
  FAILS(KEG_INVALID_ARGUMENT, "memory", keg_new_tensor("f32", &six, 1, data, 24, 3, &made, &error));
  FAILS(KEG_INVALID_ARGUMENT, "", keg_new_tensor("f32", &negative, 1, data, 24, KEG_COPY, &made, &error));
  OK(keg_new_tensor("bf16", &none, 1, NULL, 0, KEG_COPY, &made, &error));
  keep(made);
  OK(keg_new_tensor("f64", NULL, 0, data, 8, KEG_COPY, &made, &error));
  CHECK(holds(keep(made), data, 8));
}

#ifndef DLPACK_MAJOR_VERSION
struct DLManagedTensorVersioned {
  struct {
    uint32_t major, minor;
  } version;
  void* manager_ctx;
  void (*deleter)(struct DLManagedTensorVersioned* self);
  uint64_t flags;
  DLTensor dl_tensor;
};
#endif

static void count_deletion(struct DLManagedTensorVersioned* self) { ++*(int*)self->manager_ctx; }

void test_dlpack(void) {
  float data[] = {0, 1, 2, 3, 4, 5}, transposed[] = {0, 3, 1, 4, 2, 5};
  int64_t shape[] = {3, 2}, strides[] = {1, 3};
  int deletions = 0;
  const DLTensor view = {data, {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, shape, strides, 0};
  struct DLManagedTensorVersioned given = {{2, 0}, &deletions, count_deletion, 1, view}, *taken;
  keg_value* tensor;
  FAILS(KEG_UNSUPPORTED, "version 2", keg_from_dlpack(&given, &tensor, &error));
  given.version.major = 1;
  OK(keg_from_dlpack(&given, &tensor, &error));
  CHECK(equal(tensor, floats(transposed, 3, 2, KEG_BORROW)));
  OK(keg_to_dlpack(tensor, &taken, &error));
  keg_free(tensor);
  CHECK(deletions == 0 && taken->flags == 1 && taken->dl_tensor.data == data &&
        taken->dl_tensor.strides[1] == 3);
  taken->deleter(taken);
  CHECK(deletions == 1);
}
