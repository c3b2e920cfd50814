#include "sets/open.hpp"

#include <filesystem>

#include "formats/keg/keg.hpp"
#include "formats/torch/dcp_metadata.hpp"
#include "sets/chain.hpp"
#include "sets/dcp.hpp"
#include "sets/index.hpp"
#include "sets/manifest.hpp"
#include "sets/split.hpp"
#include "store/access.hpp"

namespace keg::sets {
namespace {

// What a step needs lies beside its own file, and not beside a link to that such as "best.keg".
File past_link(const File& file) {
  if (!file.location || !file.location->is_local()) return file;
  std::error_code ignored;
  const std::filesystem::path real = std::filesystem::canonical(file.location->key(), ignored);
  const bool is_alias = real.filename() != std::filesystem::path(file.location->key()).filename();
  return is_alias && save_of_file(real.filename().string()) ? File{file.reader, real} : file;
}

}  // namespace

formats::Opened open(const File& file, const ReadOptions& options) {
  const formats::Head head(*file.reader);
  if (is_shard_index(head.text())) return open_index(file, options);
  if (formats::torch::is_dcp_metadata(head.text())) return open_dcp(file, options);
  // Its contents cannot tell: it may be empty, compressed, or a single piece that passes for a whole tensor.
  if (file.location && is_distcp_name(file.location->key()) && options.format.empty()) {
    file.reader->fail(
        Code::kUnsupported,
        "it is one rank's part of a torch.distributed checkpoint, which has no names or places by "
        "itself: open its folder");
  }
  formats::Opened opened = formats::open_file(file.reader, head, options);
  if (is_manifest(opened)) return open_manifest(past_link(file), opened, options);
  Value parent = opened.format == &formats::native::kFormat ? take_parent(*opened.index) : Value();
  if (!parent.is_null() && file.location && options.base.is_null()) {
    opened.bytes += open_parents(*opened.index, file.reader->name(), std::move(parent),
                                 store::Siblings(past_link(file).location.value()), options);
  }
  return with_other_parts(file, std::move(opened), options);
}

}  // namespace keg::sets
