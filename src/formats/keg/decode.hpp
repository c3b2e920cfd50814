#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <unordered_map>

#include "core/tree.hpp"
#include "engine/blob.hpp"
#include "formats/keg/nodes.hpp"
#include "formats/keg/pages.hpp"

namespace keg::formats::native {

/// Turns an index, or one path of it, into values with lazy tensors. For one thread at a time.
class Decoder {
 public:
  /// Checks the framing and the required features, and decodes the metadata.
  Decoder(io::ReaderPtr reader, const ReadOptions& options, Value& metadata);

  /// See `Index::use_base`.
  void use_base(Value base, std::string problem);
  /// Decodes and checks the whole index.
  Value tree();
  std::optional<Value> find(const Path& path);
  /// In a forked child, leaks all that another thread's call may have left half changed.
  void forget_call();

 private:
  // Fields. None reads at or past `end_`.
  [[noreturn]] void malformed(std::string_view problem) const;
  void skip(std::uint64_t size);
  std::span<const std::byte> bytes(std::uint64_t size);
  template <class T>
  T fixed();
  std::uint64_t varint();
  std::int64_t zigzag();
  std::string_view text();
  Key key();
  std::uint32_t container_end();
  std::uint64_t child_count(std::uint64_t table_entry_bytes);
  template <class Read>
  auto read_earlier(std::uint64_t offset, const Read& read);

  // Nodes.
  void start(std::uint32_t at, bool whole);
  void features();
  Value node(std::uint64_t depth, bool plain);
  Value container(Tag tag, std::uint64_t depth, bool plain);
  List list(std::uint64_t depth, bool plain);
  Map map(std::uint64_t depth, bool plain);
  std::size_t push_name(const Key& key, bool first);
  void skip_node();
  bool enter(const Key& wanted, std::uint64_t& depth);
  bool enter_map(const Key& wanted);

  // Tensors.
  struct Head {
    DType dtype;
    Shape shape;
    std::uint64_t size;
  };
  void claim(std::uint64_t size);
  std::shared_ptr<const Attributes> attributes();
  std::shared_ptr<const Attributes> attribute_set();
  Tensor tensor(Tag tag);
  Tensor record(std::shared_ptr<const Attributes> attributes);
  Head head();
  void chunks(engine::Blob& blob);
  void skip_record();
  std::unique_ptr<const engine::Base> base(const std::string& name, DType dtype) const;

  io::ReaderPtr reader_;
  Locator locator_;
  Pages pages_;
  std::uint32_t tree_at_ = 0;
  std::uint32_t listed_codecs_ = 1;  // a bit for each id
  TreeLimits counted_with_metadata_;
  Value base_;
  std::string base_problem_;
  TensorsByName base_tensors_;
  // Blobs that `find` handed out, so that tensors found apart are tied as they would be in the tree.
  std::unordered_map<std::uint32_t, std::weak_ptr<engine::Blob>> found_blobs_;

  // The state of one call.
  std::uint32_t at_ = 0;
  std::uint32_t end_ = 0;
  bool whole_ = false;
  TreeLimits counted_;
  std::string name_;
  std::uint64_t stored_bytes_ = 0;
  std::unordered_map<std::uint32_t, std::shared_ptr<const Attributes>> sets_;
  std::vector<std::pair<std::uint32_t, Tensor>> records_;  // by offset
  std::unordered_map<std::uint32_t, Tensor> outside_records_;
};

}  // namespace keg::formats::native
