#pragma once

#include <curl/curl.h>
#include <expat.h>
#include <openssl/hmac.h>
#include <openssl/sha.h>

// NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is a declaration's name
#define KEG_FUNCTION(name) decltype(&::name) name = reinterpret_cast<decltype(&::name)>(find(#name))

// The libraries that only URLs need. Each is loaded when it is first used, and never unloaded.
namespace keg::web {

class SharedLibrary {
 protected:
  /// `remedy` ends each error.
  SharedLibrary(const char* name, const char* remedy);
  /// Looks in the libraries that it needs, too.
  [[nodiscard]] void* find(const char* symbol) const;

 private:
  const char* name_;
  const char* remedy_;
  void* handle_;
};

/// libcurl, and the hashes of the OpenSSL that it uses.
struct Curl : SharedLibrary {
  Curl();
  KEG_FUNCTION(curl_easy_cleanup);
  KEG_FUNCTION(curl_easy_getinfo);
  KEG_FUNCTION(curl_easy_init);
  KEG_FUNCTION(curl_easy_reset);
  KEG_FUNCTION(curl_easy_setopt);
  KEG_FUNCTION(curl_easy_strerror);
  KEG_FUNCTION(curl_getdate);
  KEG_FUNCTION(curl_global_init);
  KEG_FUNCTION(curl_multi_add_handle);
  KEG_FUNCTION(curl_multi_cleanup);
  KEG_FUNCTION(curl_multi_info_read);
  KEG_FUNCTION(curl_multi_init);
  KEG_FUNCTION(curl_multi_perform);
  KEG_FUNCTION(curl_multi_remove_handle);
  KEG_FUNCTION(curl_multi_wait);
  KEG_FUNCTION(curl_slist_append);
  KEG_FUNCTION(curl_slist_free_all);
  KEG_FUNCTION(EVP_EncodeBlock);
  KEG_FUNCTION(EVP_sha256);
  KEG_FUNCTION(HMAC);
  KEG_FUNCTION(SHA256);
};
const Curl& curl();

struct Expat : SharedLibrary {
  Expat();
  KEG_FUNCTION(XML_Parse);
  KEG_FUNCTION(XML_ParserCreate);
  KEG_FUNCTION(XML_ParserFree);
  KEG_FUNCTION(XML_SetCharacterDataHandler);
  KEG_FUNCTION(XML_SetElementHandler);
  KEG_FUNCTION(XML_SetStartDoctypeDeclHandler);
  KEG_FUNCTION(XML_SetUserData);
  KEG_FUNCTION(XML_StopParser);
};
const Expat& expat();

}  // namespace keg::web
