// The libFuzzer program. Its first argument names a target, and its second a folder for that target's corpus.
// The rest go to libFuzzer. With no arguments it lists the targets.

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstdlib>

#include "fuzz/targets.hpp"
#include "support/files.hpp"

namespace {

const keg::fuzz::Target* chosen = nullptr;

}  // namespace

extern "C" int LLVMFuzzerInitialize(int* count, char*** arguments) {
  using namespace keg;
  static const fuzz::Targets targets = fuzz::all_targets();
  char** argv = *arguments;
  const auto found = std::ranges::find(targets, *count < 3 ? "" : argv[1], &fuzz::Target::name);
  if (found == targets.end()) {
    if (*count > 1) std::fputs("usage: fuzzer TARGET FOLDER|FILE [OPTION...]. The targets:\n", stderr);
    for (const fuzz::Target& target : targets) std::puts(target.name.c_str());
    std::exit(*count > 1 ? 2 : 0);
  }
  chosen = &*found;

  if (const std::filesystem::path corpus = argv[2]; !is_regular_file(corpus)) {
    create_directories(corpus);
    int number = 0;
    for (const Bytes& seed : chosen->seeds())
      test::write_file(corpus / ("seed-" + std::to_string(number++)), seed);
  }
  argv[1] = argv[0];
  --*count;
  ++*arguments;
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  chosen->run(std::as_bytes(std::span(data, size)));
  return 0;
}
