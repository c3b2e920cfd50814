#include "options.hpp"
#include "tensorkeg/archive.hpp"
#include "values.hpp"

struct keg_archive : keg::capi::Handle {
  static constexpr char kType[] = "keg_archive";
  explicit keg_archive(keg::Archive opened) : Handle(kType), archive(std::move(opened)) {}

  keg::Archive archive;
  std::string format{archive.format()};
};

using namespace keg;
using namespace keg::capi;

keg_status keg_save(const char* location, const keg_value* tree, const keg_options* options,
                    keg_error** error) {
  return guarded(error, [&] {
    Options given(options);
    const Location file = given.location(location);
    save(file, value_of(tree, "tree"), given.for_writing());
  });
}

keg_status keg_load(const char* location, const keg_options* options, keg_value** out, keg_error** error) {
  return giving_value(out, error, [&] {
    Options given(options);
    const Location file = given.location(location);
    return load(file, given.for_opening(Into::kNewMemory));
  });
}

keg_status keg_load_into(const char* location, keg_value* destination, const keg_options* options,
                         keg_value** unmatched, keg_error** error) {
  offer(unmatched, nullptr);
  return guarded(error, [&] {
    Options given(options);
    const Location file = given.location(location);
    const Unmatched left =
        load_into(file, checked(destination, "destination").edit(), given.for_opening(Into::kTensors));
    if (unmatched != nullptr) *unmatched = new keg_value(to_lists(left));
  });
}

keg_status keg_save_bytes(const keg_value* tree, const keg_options* options, keg_value** out,
                          keg_error** error) {
  return giving_value(out, error, [&] {
    Bytes file;
    save(file, value_of(tree, "tree"), Options(options).for_writing());
    return file;
  });
}

keg_status keg_load_bytes(const void* data, size_t size, const keg_options* options, keg_value** out,
                          keg_error** error) {
  return giving_value(out, error, [&] {
    return load(bytes(data, size, "data"), Options(options).for_opening(Into::kNewMemory));
  });
}

keg_status keg_open(const char* location, const keg_options* options, keg_archive** out, keg_error** error) {
  return giving(out, error, [&] {
    Options given(options);
    const Location file = given.location(location);
    return new keg_archive(keg::open(file, given.for_opening(Into::kNothing)));
  });
}

keg_status keg_archive_format(const keg_archive* archive, const char** out, keg_error** error) {
  return giving(out, error, [&] { return checked(archive, "archive").format.c_str(); });
}

keg_status keg_archive_metadata(const keg_archive* archive, keg_value** out, keg_error** error) {
  return giving_value(out, error, [&] { return checked(archive, "archive").archive.metadata(); });
}

keg_status keg_archive_at(const keg_archive* archive, const keg_key* path, size_t depth, keg_value** out,
                          keg_error** error) {
  return giving_value(out, error,
                      [&] { return checked(archive, "archive").archive.at(to_path(path, depth)); });
}

keg_status keg_archive_verify(const keg_archive* archive, uint64_t* unchecked, keg_error** error) {
  return guarded(error,
                 [&] { offer(unchecked, checked(archive, "archive").archive.verify().unchecked_tensors); });
}

keg_status keg_read(const keg_value* lazy, const keg_options* options, keg_value** out, keg_error** error) {
  return giving_value(out, error, [&] {
    return keg::read(value_of(lazy, "lazy"), Options(options).for_reading(Into::kNewMemory));
  });
}

keg_status keg_read_into(const keg_value* source, const keg_value* destination, const keg_options* options,
                         keg_error** error) {
  return guarded(error, [&] {
    read_into(value_of(source, "source"), value_of(destination, "destination"),
              Options(options).for_reading(Into::kTensors));
  });
}
