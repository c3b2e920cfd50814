#pragma once

#include <memory>

#include "store/web/http.hpp"
#include "tensorkeg/store.hpp"

namespace keg::web {

/// How to reach one object. Any thread may use it.
struct Origin {
  Subject subject;
  /// Sends a GET with these headers beside its own.
  std::function<Response(Headers, const Receiver&)> get;
  /// Whether a failure means that there is no such object. It may throw an error that says more.
  std::function<bool(const Response&)> is_absent;
  enum Kind {
    kAny,
    kTagged,     ///< Each true answer has an ETag.
    kImmutable,  ///< Its address names one version, which mirrors may tag differently.
  } kind = kAny;
  /// That version.
  std::string commit{};
};

/// Reads ranges of the version that is there now, and resumes those that break off. From a server that
/// ignores Range it is downloaded once. Null if it is absent. Throws TryAgain.
std::shared_ptr<Source> open_object(Origin origin);

}  // namespace keg::web
