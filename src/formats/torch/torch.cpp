#include "formats/torch/torch.hpp"

#include "formats/torch/archive.hpp"
#include "formats/torch/legacy.hpp"
#include "formats/torch/save.hpp"
#include "formats/torch/zipped.hpp"

namespace keg::formats::torch {
namespace {

bool recognise_torch(const io::Reader& reader, std::string_view head) {
  const ZipKind kind = zip_kind(reader, head);
  return kind == ZipKind::kPython || kind == ZipKind::kEither || is_legacy(head) || is_tar(reader, head);
}

std::unique_ptr<Index> open_torch(const io::ReaderPtr& reader, const ReadOptions& options) {
  const std::vector<std::byte> head = reader->read(0, std::min<std::uint64_t>(kHeadBytes, reader->size()));
  if (is_legacy(as_text(head))) return std::make_unique<Index>(read_legacy(reader, options.limits));
  if (is_tar(*reader, as_text(head))) return std::make_unique<Index>(read_tar(reader, options.limits));
  return open_zipped(reader, options.limits, nullptr);
}

bool recognise_archive(const io::Reader& reader, std::string_view head) {
  const ZipKind kind = zip_kind(reader, head);
  return kind == ZipKind::kScript || kind == ZipKind::kEither;
}

std::unique_ptr<Index> open_archive(const io::ReaderPtr& reader, const ReadOptions& options) {
  return open_zipped(reader, options.limits, finish_archive);
}

}  // namespace

const Format kTorch{.name = "torch",
                    .extensions = {".pt", ".pth", ".ckpt"},
                    .recognise = recognise_torch,
                    .open = open_torch,
                    .write = save};

const Format kArchive{.name = "torch-archive",
                      .extensions = {},
                      .recognise = recognise_archive,
                      .open = open_archive,
                      .write = write_archive};

}  // namespace keg::formats::torch
