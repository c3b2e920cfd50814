#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/tree.hpp"
#include "engine/read.hpp"

namespace keg::archive {

/// Pairs the tensors of a destination with those of a source, and checks their shapes and dtypes.
class Matcher {
 public:
  /// `source` must outlive it. `file` starts each message: by default, that of the source's lazy tensors.
  /// `casts` is the option `cast`, if the call has it.
  explicit Matcher(const Value& source, std::string file = {}, std::optional<bool> casts = {})
      : source_(source), file_(std::move(file)), casts_(casts) {}

  /// Returns the source's tensor, or null if it has none. `destination` must outlive this.
  const Tensor* add(const Path& path, const Tensor& destination);
  /// The destinations that have no source, and whose memory no other one fills.
  [[nodiscard]] std::vector<Path> missing() const;
  [[nodiscard]] std::vector<engine::Copy> copies() const;

  [[noreturn]] void refuse_missing(const std::vector<Path>& paths) const;
  [[noreturn]] void refuse(Code code, const std::string& problem) const;

 private:
  const Tensor* by_name(const Path& path);
  [[nodiscard]] std::string hint(const std::string& missing) const;

  const Value& source_;
  std::string file_;
  std::optional<bool> casts_;
  std::optional<TensorsByName> names_;
  std::vector<const Tensor*> sources_;
  std::vector<const Tensor*> destinations_;
  std::vector<std::pair<Path, const Tensor*>> unmatched_;
};

/// The copies that `read_into` makes.
std::vector<engine::Copy> match_tensors(const Value& source, const Value& destination,
                                        std::optional<bool> casts = {});

/// `"a", "b" and 12 more`
std::string describe_some(const std::vector<Path>& paths);

}  // namespace keg::archive
