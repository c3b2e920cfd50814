#include "store/s3/settings.hpp"

#include <algorithm>
#include <map>
#include <sstream>

#include "core/text.hpp"
#include "store/web/http.hpp"
#include "store/web/url.hpp"

namespace keg::s3 {
namespace {

using web::variable;

// One section of a file. A setting that is indented under "s3 =" has the key "s3.name".
class Section {
 public:
  Section(const std::string& text, std::initializer_list<std::string> names) {
    std::istringstream lines(text);
    bool is_inside = false;
    std::string parent;
    std::size_t parent_indent = 0;
    for (std::string whole; std::getline(lines, whole);) {
      const std::string_view line = web::trimmed(whole);
      if (line.starts_with('[')) {
        std::string title(web::trimmed(line.substr(1, line.find(']') - 1)));
        std::erase(title, '"');
        is_inside = std::ranges::count(names, title) != 0;
        exists_ = exists_ || is_inside;
        parent.clear();
      }
      const std::size_t mark = line.find_first_of("=:");
      if (!is_inside || mark == std::string_view::npos || line.find_first_of("[#;") == 0) continue;
      const std::string key = web::lower_case(web::trimmed(line.substr(0, mark)));
      const std::string_view value = web::trimmed(line.substr(mark + 1));
      const std::size_t indent = line.data() - whole.data();
      if (indent <= parent_indent) parent.clear();
      values_[parent + key] = value;
      if (!parent.empty() || !value.empty()) continue;
      parent = key + ".";
      parent_indent = indent;
    }
  }

  [[nodiscard]] bool exists() const { return exists_; }
  std::string operator[](const std::string& key) const {
    return values_.contains(key) ? values_.at(key) : "";
  }

 private:
  std::map<std::string, std::string> values_;
  bool exists_ = false;
};

std::string first_of(std::initializer_list<std::string> choices) {
  const auto* found = std::ranges::find_if_not(choices, &std::string::empty);
  return found != choices.end() ? *found : "";
}

struct Files {
  std::string config;
  std::string credentials;
  std::string profile;
};

// Its settings in the credentials file go before those in the config file.
struct Profile {
  explicit Profile(const Files& files)
      : text(web::read_settings(files.config)),
        secret(web::read_settings(files.credentials), {files.profile}),
        plain(text, {"profile " + files.profile, files.profile == "default" ? "default" : "]"}) {}
  std::string operator[](const std::string& key) const { return first_of({secret[key], plain[key]}); }

  std::string text;
  Section secret;
  Section plain;
};

std::optional<S3Credentials> keys_in(const Section& section) {
  if (section["aws_access_key_id"].empty()) return {};
  return S3Credentials{section["aws_access_key_id"], section["aws_secret_access_key"],
                       section["aws_session_token"]};
}

// Keys that stand beside a role are those of another identity, and must not be used in its place.
std::optional<S3Credentials> from_profile(const Profile& profile, bool has_identity_token,
                                          std::string& provider) {
  for (const char* key : {"role_arn", "sso_session", "sso_start_url", "web_identity_token_file"}) {
    if (!profile[key].empty()) provider = key;
  }
  if (has_identity_token) provider = "AWS_WEB_IDENTITY_TOKEN_FILE";
  if (!provider.empty()) return {};
  if (auto keys = keys_in(profile.secret)) return keys;
  if (!profile["credential_process"].empty()) provider = "credential_process";
  return provider.empty() ? keys_in(profile.plain) : std::nullopt;
}

std::function<std::optional<S3Credentials>()> find_credentials(S3Options options, Files files) {
  if (options.anonymous || web::is_on(variable({"AWS_NO_SIGN_REQUEST"}))) return [] { return std::nullopt; };
  if (options.credentials && !options.credentials_come_last) return std::move(options.credentials);
  S3Credentials keys{variable({"AWS_ACCESS_KEY_ID"}), variable({"AWS_SECRET_ACCESS_KEY"}),
                     variable({"AWS_SESSION_TOKEN", "AWS_SECURITY_TOKEN"})};
  if (!keys.access_key_id.empty() && options.profile.empty()) return [keys] { return keys; };
  const bool has_identity_token = !variable({"AWS_WEB_IDENTITY_TOKEN_FILE"}).empty();
  return [files = std::move(files), callback = std::move(options.credentials), has_identity_token] {
    std::string provider;
    std::optional<S3Credentials> found = from_profile(Profile(files), has_identity_token, provider);
    if (!found && callback) found = callback();
    if (!found && !provider.empty()) {
      fail(Code::kUnsupported,
           "the AWS profile {} gets its keys through {}. In Python, install botocore. Otherwise set the "
           "variables that "
           "`aws configure export-credentials --format env` prints",
           quote(files.profile), provider);
    }
    return found;
  };
}

}  // namespace

Settings::Settings(S3Options options) {
  const std::string named = first_of({options.profile, variable({"AWS_DEFAULT_PROFILE", "AWS_PROFILE"})});
  Files files{web::expand_home(first_of({variable({"AWS_CONFIG_FILE"}), "~/.aws/config"})),
              web::expand_home(first_of({variable({"AWS_SHARED_CREDENTIALS_FILE"}), "~/.aws/credentials"})),
              first_of({named, "default"})};
  const Profile profile(files);
  if (!named.empty() && !profile.secret.exists() && !profile.plain.exists()) {
    fail(Code::kInvalidArgument, "the AWS profile {} is in neither {} nor {}", quote(named),
         printable(files.config), printable(files.credentials));
  }
  const auto setting = [&](const char* name, const char* key) {
    return first_of({variable({name}), profile[key]});
  };

  endpoint = options.endpoint;
  if (!web::is_on(setting("AWS_IGNORE_CONFIGURED_ENDPOINT_URLS", "ignore_configured_endpoint_urls"))) {
    const Section services(profile.text, {"services " + profile["services"]});
    endpoint = first_of({endpoint, variable({"AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"}),
                         services["s3.endpoint_url"], profile["endpoint_url"]});
  }
  if (endpoint.empty() &&
      (!variable({"FSSPEC_S3_ENDPOINT_URL"}).empty() ||
       variable({"FSSPEC_S3", "FSSPEC_S3_CLIENT_KWARGS"}).find("endpoint_url") != std::string::npos)) {
    fail(Code::kInvalidArgument,
         "fsspec's variables name an S3 endpoint, but this would go to AWS: set AWS_ENDPOINT_URL");
  }
  service = web::is_on(setting("AWS_USE_FIPS_ENDPOINT", "use_fips_endpoint")) ? "s3-fips" : "s3";
  if (web::is_on(setting("AWS_USE_DUALSTACK_ENDPOINT", "use_dualstack_endpoint"))) service += ".dualstack";
  const web::Url url = web::split_url(endpoint);
  if (!endpoint.empty() && ((url.scheme != "http" && url.scheme != "https") || url.host.empty() ||
                            !url.user_info.empty() || !url.query.empty()))
    fail(Code::kInvalidArgument,
         "the S3 endpoint must be http://host or https://host, with no password or query");
  endpoint.erase(endpoint.find_last_not_of('/') + 1);
  region = first_of(
      {options.region, variable({"AWS_REGION", "AWS_DEFAULT_REGION"}), profile["region"], "us-east-1"});
  if (!is_label(region)) fail(Code::kInvalidArgument, "{} is not the name of a region", quote(region));
  ca_bundle = web::expand_home(
      first_of({options.ca_bundle, setting("AWS_CA_BUNDLE", "ca_bundle"), web::usual_ca_bundle()}));
  addressing = profile["s3.addressing_style"];
  sends_checksums = web::lower_case(setting("AWS_REQUEST_CHECKSUM_CALCULATION",
                                            "request_checksum_calculation")) != "when_required";
  credentials = find_credentials(std::move(options), std::move(files));
}

bool is_label(std::string_view name) {
  return !name.empty() && web::escape(name) == name && name.find_first_of(".~") == std::string_view::npos;
}

}  // namespace keg::s3
