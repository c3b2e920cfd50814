#include "store/web/libraries.hpp"

#include <dlfcn.h>

#include "core/once.hpp"
#include "core/text.hpp"

namespace keg::web {

SharedLibrary::SharedLibrary(const char* name, const char* remedy)
    : name_(name), remedy_(remedy), handle_(::dlopen(name, RTLD_NOW | RTLD_LOCAL)) {
  if (handle_ == nullptr) {
    fail(Code::kUnsupported, "URLs need {}, which cannot be loaded: {}. {}", name, printable(::dlerror()),
         remedy);
  }
}

void* SharedLibrary::find(const char* symbol) const {
  void* function = ::dlsym(handle_, symbol);
  if (function == nullptr) fail(Code::kUnsupported, "URLs need a {} that has {}. {}", name_, symbol, remedy_);
  return function;
}

Curl::Curl()
    : SharedLibrary("libcurl.so.4",
                    "Install libcurl 7.61 or later, built with OpenSSL: the package is libcurl4 on Debian "
                    "and Ubuntu, and libcurl on RHEL") {
  if (curl_global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK) fail(Code::kIo, "libcurl could not be started");
}

const Curl& curl() {
  return once([] { return Curl(); });
}

Expat::Expat()
    : SharedLibrary("libexpat.so.1",
                    "Install expat: the package is libexpat1 on Debian and Ubuntu, and expat on RHEL") {}

const Expat& expat() {
  return once([] { return Expat(); });
}

}  // namespace keg::web
