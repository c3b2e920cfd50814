#pragma once

#include <string>
#include <string_view>

#include "support/files.hpp"
#include "support/values.hpp"
#include "tensorkeg/archive.hpp"

namespace keg::test {

/// The "files" of tests/golden/FOLDER/manifest.json.
List manifest_files(const std::string& folder);
/// The tensor that a manifest gives by "dtype", "shape" and "data_hex".
Tensor listed_tensor(const Value& entry);

Bytes saved_bytes(const Value& tree, const WriteOptions& options);
/// `bytes`, with others put over them from `offset` on.
Bytes patched(Bytes bytes, std::size_t offset, std::string_view hex);

/// Expects `bytes` to be recognised as `options.format`, and to be written again as they are, both straight
/// from the archive and after a stay in a .keg file.
void expect_rewritten(const Bytes& bytes, const WriteOptions& options);
/// Expects each shorter input to fail to load, except the one of `whole_size` bytes.
void expect_cuts_fail(const Bytes& bytes, const std::string& format, std::size_t whole_size = SIZE_MAX);

}  // namespace keg::test
