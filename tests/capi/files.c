#include <errno.h>
#include <stdio.h>

#include "check.h"

static float weights[] = {1.5F, 2.5F, 3.5F, 4.5F, 5.5F, 6.5F};

static keg_value* state_at(int64_t step, float* data, keg_memory memory) {
  keg_value* state = map_of("w", floats(data, 3, 2, memory));
  OK(keg_set(state, keg_name("step"), integer(step), &error));
  return state;
}

void test_files(void) {
  keg_options* options = option("compression", "none");
  OK(keg_options_set_value(options, "metadata", map_of("run", string("baseline")), &error));
  OK(keg_save("a.keg", state_at(12, weights, KEG_BORROW), options, &error));

  keg_archive* archive;
  keg_value *found, *part;
  const char* format;
  uint64_t unchecked = 1;
  OK(keg_open("a.keg", NULL, &archive, &error));
  OK(keg_archive_format(archive, &format, &error));
  OK(keg_archive_metadata(archive, &found, &error));
  OK(keg_archive_verify(archive, &unchecked, &error));
  CHECK(strcmp(format, "keg") == 0 && equal(at(keep(found), "run"), string("baseline")) && unchecked == 0);
  const keg_key name = keg_name("w"), missing = keg_name("absent");
  FAILS(KEG_NOT_FOUND, "absent", keg_archive_at(archive, &missing, 1, &found, &error));
  OK(keg_archive_at(archive, &name, 1, &found, &error));
  keg_free(archive); /* The lazy tensor keeps the file open. */

  const keg_slice rows = {1, 3, 1};
  float mine[6] = {0};
  OK(keg_tensor_slice(keep(found), &rows, 1, &part, &error));
  OK(keg_read(keep(part), NULL, &found, &error));
  CHECK(holds(keep(found), weights + 2, 16));
  FAILS(KEG_MISMATCH, "[2, 2]", keg_read_into(part, floats(mine, 3, 2, KEG_BORROW_WRITABLE), NULL, &error));
  OK(keg_read_into(part, floats(mine, 2, 2, KEG_BORROW_WRITABLE), NULL, &error));
  CHECK(mine[0] == 3.5F && mine[3] == 6.5F && mine[4] == 0);

  keg_value* live = state_at(0, mine, KEG_BORROW_WRITABLE);
  OK(keg_load_into("a.keg", live, NULL, NULL, &error));
  CHECK(mine[0] == 1.5F && mine[5] == 6.5F && int_of(at(live, "step")) == 12);

  keg_value* other = map_of("v", floats(mine, 3, 2, KEG_BORROW_WRITABLE));
  OK(keg_load_into("a.keg", other, option("strict", "false"), &found, &error));
  OK(keg_child(at(keep(found), "missing"), 0, NULL, &part, &error));
  CHECK(equal(keep(part), string("v")) && count_of(at(found, "unused")) > 0);
  FAILS(KEG_INVALID_ARGUMENT, "no option \"mmap\"",
        keg_open("a.keg", option("mmap", "true"), &archive, &error));

  damage("a.keg", weights, sizeof weights);
  mine[0] = -1;
  FAILS(KEG_CORRUPT, "a.keg: tensor \"w\"", keg_load("a.keg", NULL, &found, &error));
  FAILS(KEG_CORRUPT, "crc32c", keg_load_into("a.keg", live, NULL, NULL, &error));
  CHECK(found == NULL && mine[0] == -1);
  FAILS(KEG_NOT_FOUND, "b.keg", keg_load("b.keg", NULL, &found, &error));
  CHECK(keg_error_errno(error) == ENOENT && keg_load("b.keg", NULL, &found, NULL) == KEG_NOT_FOUND);
  FAILS(KEG_UNSUPPORTED, "gopher", keg_load("gopher://b", NULL, &found, &error));
}

static void note_progress(void* context, uint64_t done, uint64_t total) { *(bool*)context = done == total; }
static bool is_set(void* context) { return *(bool*)context; }

void test_options(void) {
  keg_value *state = state_at(12, weights, KEG_BORROW), *loaded;
  const struct {
    const char *name, *text, *words;
  } refused[] = {
      {"compresion", "auto", "keg_save: it has no option \"compresion\" here, only atomic, base"},
      {"verify", "false", "no option \"verify\""},
      {"compression", "lz4", "one of \"none\", \"auto\", \"zstd\""},
      {"base", "step1.keg", "not a path"},
      {"durable", "0", "\"true\" or \"false\""},
      {"threads", "-1", "whole number"},
      {"threads", "2x", "whole number"},
      {"threads", "4294967297", "whole number"},
      {"memory_budget", "lots", "a size"},
      {"\x1b[2J", "", "\\x1b"},
  };
  for (size_t i = 0; i < sizeof refused / sizeof *refused; ++i) {
    const keg_options* options = option(refused[i].name, refused[i].text);
    FAILS(KEG_INVALID_ARGUMENT, refused[i].words, keg_save("a.keg", state, options, &error));
  }
  FAILS(KEG_LIMIT, "", keg_save("a.keg", state, option("max_entries", "2"), &error));
  CHECK(fopen("a.keg", "rb") == NULL);

  bool flag = false;
  keg_options* options = option("durable", "false");
  OK(keg_options_set_value(options, "threads", integer(1), &error));
  OK(keg_options_set_callbacks(options, note_progress, NULL, &flag, &error));
  OK(keg_save("a.keg", state, options, &error));
  CHECK(flag);
  OK(keg_options_set_callbacks(options, NULL, is_set, &flag, &error));
  FAILS(KEG_CANCELLED, "", keg_save("a.keg", state, options, &error));

  options = option("select", "w");
  OK(keg_options_set(options, "dtype", "f64", &error));
  OK(keg_options_set_value(options, "rename", map_of("w", string("weight")), &error));
  OK(keg_load("a.keg", options, &loaded, &error));
  const double widened[] = {1.5, 2.5, 3.5, 4.5, 5.5, 6.5};
  CHECK(count_of(keep(loaded)) == 1 && holds(at(loaded, "weight"), widened, sizeof widened));
  OK(keg_options_set_value(options, "select", new_of(KEG_LIST), &error));
  FAILS(KEG_INVALID_ARGUMENT, "at least one", keg_load("a.keg", options, &loaded, &error));
  FAILS(KEG_INVALID_ARGUMENT, "no option \"dtype\"",
        keg_read(state, option("dtype", "f16"), &loaded, &error));

  static float before[4096], after[4096];
  for (int i = 0; i < 4096; ++i) before[i] = after[i] = 1.0F / (float)(i + 3);
  after[7] = 2;
  options = option("threads", "1");
  OK(keg_options_set_value(options, "base", floats(before, 64, 64, KEG_BORROW), &error));
  OK(keg_save("delta.keg", floats(after, 64, 64, KEG_BORROW), options, &error));
  FAILS(KEG_BASE, "base", keg_load("delta.keg", NULL, &loaded, &error));
  OK(keg_load("delta.keg", options, &loaded, &error));
  CHECK(holds(keep(loaded), after, sizeof after));
}

void test_foreign_files(void) {
  const char* const files[][2] = {{GOLDEN_DIR "/tfrs/i32_meta_fields.tfrs", "tfrs"},
                                  {GOLDEN_DIR "/torsh/tensor_f32_2x3.bin", "torsh"}};
  keg_value *loaded, *written, *metadata;
  for (size_t i = 0; i < 2; ++i) {
    char theirs[1024];
    FILE* file = fopen(files[i][0], "rb");
    CHECK(file != NULL);
    const size_t length = fread(theirs, 1, sizeof theirs, file);
    fclose(file);
    keg_options* options = option("format", files[i][1]);
    OK(keg_load_bytes(theirs, length, options, &loaded, &error));
    OK(keg_options_set(options, "checksum", "false", &error));
    OK(keg_save_bytes(keep(loaded), options, &written, &error));
    const void* ours;
    size_t size;
    OK(keg_get_bytes(keep(written), &ours, &size, &error));
    CHECK(size == length && memcmp(ours, theirs, size) == 0);
  }
  const keg_value* fields = map_of("unit", string("volt"));
  OK(keg_tensor_with_metadata(loaded, fields, &written, &error));
  OK(keg_save("a.tfrs", keep(written), NULL, &error));
  OK(keg_load("a.tfrs", NULL, &loaded, &error));
  OK(keg_tensor_metadata(keep(loaded), &metadata, &error));
  CHECK(equal(keep(metadata), fields));
}

void test_messages(void) {
  static float large[64 * 64] = {1, 2, 3};
  keg_value *sent = map_of("w", floats(large, 64, 64, KEG_BORROW)), *received;
  keg_message* message;
  const keg_buffer* buffers;
  size_t count;
  OK(keg_message_new(sent, NULL, &message, &error));
  OK(keg_message_buffers(keep(message), &buffers, &count, &error));
  CHECK(count > 1 && buffers[1].data == large);
  OK(keg_message_decode(buffers, count, NULL, &received, &error));
  CHECK(equal(keep(received), sent));
  FAILS(KEG_TRUNCATED, "", keg_message_decode(buffers, 1, NULL, &received, &error));
  large[9] = 1;
  FAILS(KEG_CORRUPT, "\"w\"", keg_message_decode(buffers, count, NULL, &received, &error));
}
