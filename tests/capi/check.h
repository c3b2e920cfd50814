/* A check that fails ends the program. Handles that are passed to `keep` are freed after each test. */
#ifndef TENSORKEG_TESTS_CHECK_H
#define TENSORKEG_TESTS_CHECK_H

#include <tensorkeg.h>

/* For the last argument of each call. */
extern keg_error* error;

void check(bool holds, const char* text, const char* file, int line);
void check_status(keg_status found, keg_status wanted, const char* words, const char* file, int line);

#define CHECK(condition) check(condition, #condition, __FILE__, __LINE__)
#define OK(call) check_status(call, KEG_OK, "", __FILE__, __LINE__)
#define FAILS(status, words, call) check_status(call, status, words, __FILE__, __LINE__)

void* keep(void* handle);

keg_value* new_of(keg_kind kind);
keg_value* integer(int64_t number);
keg_value* string(const char* text);
keg_value* floats(float* data, int64_t rows, int64_t columns, keg_memory memory);
keg_value* map_of(const char* name, const keg_value* child);
keg_options* option(const char* name, const char* text);

keg_value* at(const keg_value* tree, const char* name);
int64_t int_of(const keg_value* value);
size_t count_of(const keg_value* value);
bool equal(const keg_value* a, const keg_value* b);
bool holds(const keg_value* tensor, const void* data, size_t size);
/* Flips a bit where a file has these bytes. */
void damage(const char* path, const void* data, size_t size);

void test_values(void);
void test_tensors(void);
void test_dlpack(void);
void test_files(void);
void test_options(void);
void test_foreign_files(void);
void test_messages(void);
void test_checkpoints(void);
void test_follower(void);
void test_misuse(void);

#endif
