// The libFuzzer program. Its first argument names a target, and its second a folder for that target's corpus.
// The rest go to libFuzzer. With no arguments it lists the targets.

#include <algorithm>
#include <cstdint>
#include <cstdio>

#include "fuzz/targets.hpp"
#include "support/files.hpp"

extern "C" int LLVMFuzzerRunDriver(int* argc, char*** argv, int (*run)(const std::uint8_t*, std::size_t));

int main(int argc, char** argv) {
  using namespace keg;
  static const fuzz::Targets targets = fuzz::all_targets();
  static const auto chosen = std::ranges::find(targets, argc < 3 ? "" : argv[1], &fuzz::Target::name);
  if (chosen == targets.end()) {
    if (argc > 1)
      std::fputs("usage: fuzzer TARGET FOLDER|FILE [OPTION...], where TARGET is one of\n", stderr);
    for (const fuzz::Target& target : targets) std::puts(target.name.c_str());
    return argc > 1 ? 2 : 0;
  }

  if (const std::filesystem::path corpus = argv[2]; !is_regular_file(corpus)) {
    create_directories(corpus);
    int count = 0;
    for (const Bytes& seed : chosen->seeds())
      test::write_file(corpus / ("seed-" + std::to_string(count++)), seed);
  }
  argv[1] = argv[0];
  --argc;
  ++argv;
  return LLVMFuzzerRunDriver(&argc, &argv, [](const std::uint8_t* data, std::size_t size) {
    chosen->run(std::as_bytes(std::span(data, size)));
    return 0;
  });
}
