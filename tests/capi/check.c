#include "check.h"

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

keg_error* error;
static void* kept[1024];
static size_t kept_count;

void check(bool holds, const char* text, const char* file, int line) {
  if (holds) return;
  fprintf(stderr, "%s:%d: %s\n", file, line, text);
  abort();
}

void check_status(keg_status found, keg_status wanted, const char* words, const char* file, int line) {
  char text[2048];
  snprintf(text, sizeof text, "expected status %d and \"%s\", found %d and \"%s\"", wanted, words, found,
           keg_error_message(error));
  check(found == wanted && (error == NULL) == (found == KEG_OK), text, file, line);
  check(strstr(keg_error_message(error), words) != NULL, text, file, line);
  if (error != NULL) keep(error);
}

void* keep(void* handle) {
  CHECK(handle != NULL && kept_count < sizeof kept / sizeof *kept);
  return kept[kept_count++] = handle;
}

keg_value* new_of(keg_kind kind) {
  keg_value* made;
  OK(keg_new(kind, &made, &error));
  return keep(made);
}

keg_value* integer(int64_t number) {
  keg_value* made;
  OK(keg_new_int(number, &made, &error));
  return keep(made);
}

keg_value* string(const char* text) {
  keg_value* made;
  OK(keg_new_string(text, strlen(text), &made, &error));
  return keep(made);
}

keg_value* floats(float* data, int64_t rows, int64_t columns, keg_memory memory) {
  const int64_t shape[] = {rows, columns};
  keg_value* made;
  OK(keg_new_tensor("f32", shape, 2, data, rows * columns * sizeof *data, memory, &made, &error));
  return keep(made);
}

keg_value* map_of(const char* name, const keg_value* child) {
  keg_value* map = new_of(KEG_MAP);
  OK(keg_set(map, keg_name(name), child, &error));
  return map;
}

keg_options* option(const char* name, const char* text) {
  keg_options* options;
  OK(keg_options_new(&options, &error));
  OK(keg_options_set(options, name, text, &error));
  return keep(options);
}

keg_value* at(const keg_value* tree, const char* name) {
  const keg_key key = keg_name(name);
  keg_value* found;
  OK(keg_at(tree, &key, 1, &found, &error));
  return keep(found);
}

int64_t int_of(const keg_value* value) {
  int64_t number;
  OK(keg_get_int(value, &number, &error));
  return number;
}

size_t count_of(const keg_value* value) {
  size_t count;
  OK(keg_count(value, &count, &error));
  return count;
}

bool equal(const keg_value* a, const keg_value* b) {
  bool same;
  OK(keg_equal(a, b, &same, &error));
  return same;
}

bool holds(const keg_value* tensor, const void* data, size_t size) {
  const void* found;
  size_t found_size;
  OK(keg_tensor_data(tensor, &found, &found_size, &error));
  return found_size == size && memcmp(found, data, size) == 0;
}

void damage(const char* path, const void* data, size_t size) {
  static char contents[1 << 16];
  FILE* file = fopen(path, "r+b");
  CHECK(file != NULL);
  const size_t length = fread(contents, 1, sizeof contents, file);
  size_t place = 0;
  while (place + size <= length && memcmp(contents + place, data, size) != 0) ++place;
  CHECK(place + size <= length && fseek(file, (long)place, SEEK_SET) == 0);
  CHECK(fputc(contents[place] ^ 1, file) != EOF && fclose(file) == 0);
}

static int remove_entry(const char* path, const struct stat* status, int type, struct FTW* place) {
  (void)status, (void)type, (void)place;
  return remove(path);
}

int main(void) {
  void (*const tests[])(void) = {test_values,   test_tensors,       test_dlpack,   test_files,
                                 test_options,  test_foreign_files, test_messages, test_checkpoints,
                                 test_follower, test_misuse};
  for (size_t i = 0; i < sizeof tests / sizeof *tests; ++i) {
    char folder[] = "capi-XXXXXX";
    CHECK(mkdtemp(folder) != NULL && chdir(folder) == 0);
    tests[i]();
    /* Parents go before their children. The slots are cleared so that a leak shows. */
    for (size_t k = 0; k < kept_count; ++k) keg_free(kept[k]), kept[k] = NULL;
    kept_count = 0;
    CHECK(chdir("..") == 0 && nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS) == 0);
  }
  printf("[  PASSED  ] %zu tests.\n", sizeof tests / sizeof *tests);
  return 0;
}
