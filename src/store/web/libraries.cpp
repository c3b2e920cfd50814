#include "store/web/libraries.hpp"

#include <dlfcn.h>

#include "core/text.hpp"

namespace keg::web {

SharedLibrary::SharedLibrary(const char* name) : name_(name), handle_(::dlopen(name, RTLD_NOW | RTLD_LOCAL)) {
  if (handle_ == nullptr)
    fail(Code::kUnsupported, "URLs need {}, which cannot be loaded: {}", name, printable(::dlerror()));
}

void* SharedLibrary::find(const char* symbol) const {
  void* function = ::dlsym(handle_, symbol);
  if (function == nullptr) fail(Code::kUnsupported, "URLs need a {} that has {}", name_, symbol);
  return function;
}

Curl::Curl() : SharedLibrary("libcurl.so.4") {
  if (curl_global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK) fail(Code::kIo, "libcurl could not be started");
}

const Curl& curl() {
  static const Curl library;
  return library;
}

const Expat& expat() {
  static const Expat library;
  return library;
}

}  // namespace keg::web
