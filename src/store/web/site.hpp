#pragma once

#include <memory>

#include "io/fork.hpp"
#include "store/web/http.hpp"
#include "tensorkeg/store.hpp"

namespace keg::web {

/// A store that is only read, and in which asking for a name is surer than listing.
class Site : public Store {};

Location http_location(std::string_view url);
Location hub_location(std::string_view url);

/// A URL, and where its redirects last led. Threads may share it.
class Link {
 public:
  /// The request's headers go to its own host alone.
  Link(Request request, Subject subject);

  [[nodiscard]] const Subject& subject() const { return subject_; }
  /// It starts again from the first URL if the last has stopped working, as a signed one does.
  Response get(const Headers& headers = {}, const Receiver& receiver = {});
  /// Follows redirects only as far as they stay on the first host.
  [[nodiscard]] Response head() const;

 private:
  Response follow(Request request, const Receiver& receiver, std::string& url) const;

  Request request_;
  Subject subject_;
  std::string home_;
  io::Mutex mutex_;
  std::string last_;
};

}  // namespace keg::web
