#include "cli/inputs.hpp"

#include <unistd.h>

#include <iostream>

namespace keg::cli {

std::string file_text(const std::string& file) {
  return file == "-" ? "<stdin>" : printable(Location::name_of(file));
}

ReadOptions read_options(const Request& request) {
  ReadOptions options{.threads = request.threads};
  for (const std::string& base : request.bases) options.base = open_input(base, "", options).tree();
  return options;
}

Archive open_input(const std::string& file, const std::string& format, ReadOptions options) {
  options.format = format;
  if (file != "-") return keg::open(file, options);
  if (isatty(STDIN_FILENO) != 0) {
    throw Error(Code::kInvalidArgument, "standard input is a terminal: pipe a file into it, or name one");
  }
  Archive archive = keg::open(Input(Descriptor{STDIN_FILENO}, file_text(file)), options);
  if (std::cin.peek() != std::istream::traits_type::eof()) {
    throw Error(
        Code::kInvalidArgument,
        file_text(file) +
            ": more bytes follow the first .keg file, and would be left unread. Give one file at a time");
  }
  return archive;
}

Storage storage_or_plain(const Tensor& tensor) {
  return tensor.is_lazy() ? storage_of(tensor) : Storage{.stored_bytes = tensor.byte_size()};
}

bool is_series(const std::string& file) { return file != "-" && Checkpoints::is_at(file); }

bool any_stored(const Value& tree, bool Storage::* flag) {
  bool found = false;
  for_each_leaf(tree, [&](const Path&, const Value& leaf) {
    found = found || (leaf.is_tensor() && storage_or_plain(leaf.as_tensor()).*flag);
  });
  return found;
}

}  // namespace keg::cli
