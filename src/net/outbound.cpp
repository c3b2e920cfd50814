#include "net/outbound.hpp"

#include "archive/save.hpp"
#include "core/tree.hpp"
#include "engine/read.hpp"
#include "engine/write.hpp"
#include "formats/keg/keg.hpp"

namespace keg::net {

void check_message(const Value& tree, const WriteOptions& options) {
  if (!options.format.empty() && options.format != "keg") {
    fail(Code::kInvalidArgument, "a message is always in the keg format, and cannot be {}",
         quote(options.format));
  }
  TreeLimits counted(options.limits, "");
  archive::check_options({}, options, counted);
  counted.add_tree(tree);
}

std::optional<engine::Layout> layout_to_stream(const Value& tree, const WriteOptions& options) {
  constexpr std::uint64_t kMostCopied = 128 << 20;
  if (formats::native::is_coded(options)) return {};
  check_message(tree, options);
  __uint128_t copied = 0;
  for_each_tensor(tree, [&](const Tensor& tensor) {
    if (!engine::is_plain_memory(tensor)) copied += tensor.byte_size();
  });
  if (copied <= kMostCopied) return {};
  return formats::native::lay_out(tree, options, true);
}

void stream(engine::Layout& layout, WriteOptions options, Sink& sink) {
  options.threads = 1;
  engine::write(layout, *io::sink_target(sink), options);
}

}  // namespace keg::net
