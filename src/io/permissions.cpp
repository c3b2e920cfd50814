#include "io/permissions.hpp"

#include <fcntl.h>
#include <linux/limits.h>
#include <sys/xattr.h>

#include <algorithm>
#include <cstring>
#include <memory>

#include "core/text.hpp"

namespace keg::io {
namespace {

constexpr const char* kAcl = "system.posix_acl_access";

bool is_acl(std::string_view name) {
  return name.starts_with("system.") && name.find("acl") != std::string_view::npos;
}

// These vouch for the old bytes, and a write in place would drop or renew them too.
bool belongs_to_contents(std::string_view name) {
  return name == "security.capability" || name == "security.ima" || name == "security.evm";
}

bool is_denied(int error) { return is_unsupported(error) || error == EACCES; }

}  // namespace

Permissions::Permissions(std::string path, const struct stat& status)
    : path_(std::move(path)), status_(status) {
  // Another save may have removed it meanwhile.
  if (uninterrupted([&] { return system().may_write(path_.c_str()); }) != 0 && errno != ENOENT) {
    fail_os(errno, path_, "write to it");
  }
  const auto buffer = std::make_unique_for_overwrite<char[]>(XATTR_LIST_MAX + XATTR_SIZE_MAX);
  char* const names = buffer.get();
  char* const value = names + XATTR_LIST_MAX;
  const ssize_t listed =
      uninterrupted([&] { return system().listxattr(path_.c_str(), names, XATTR_LIST_MAX); });
  if (listed < 0 && !is_unsupported(errno) && errno != ENOENT) fail_os(errno, path_, "list its attributes");
  for (const char* name = names; name < names + std::max<ssize_t>(listed, 0); name += std::strlen(name) + 1) {
    if (belongs_to_contents(name)) continue;
    const ssize_t size =
        uninterrupted([&] { return system().getxattr(path_.c_str(), name, value, XATTR_SIZE_MAX); });
    if (size >= 0) {
      attributes_.emplace_back(name, std::string(value, size));
    } else if (errno != ENODATA && errno != ENOENT && (is_acl(name) || !is_denied(errno))) {
      fail_os(errno, path_, fmt::format("read its attribute {}", quote(name)));
    }
  }
}

void Permissions::give_to(const Fd& file, mode_t most) const {
  const int fd = file.get();
  const auto where_allowed = [&](std::string_view action, const auto& call) {
    if (uninterrupted(call) == 0) return true;
    if (!is_denied(errno) && errno != ENODATA) fail_os(errno, path_, action);
    return false;
  };
  const bool has_group =
      uninterrupted([&] { return system().fchown(fd, status_.st_uid, status_.st_gid); }) == 0 ||
      where_allowed("set its group", [&] { return system().fchown(fd, -1, status_.st_gid); });
  // The folder's default ACL gave it one.
  where_allowed("remove the ACL that it inherited", [&] { return system().fremovexattr(fd, kAcl); });

  mode_t mode = status_.st_mode & most;
  if (!has_group) {
    // Users pass between the group and the others, so each class gets what both had.
    const mode_t both = mode >> 3 & mode & 07;
    mode = (mode & 0700) | both << 3 | both;
  }
  for (const auto& attribute : attributes_) {
    const std::string& name = attribute.first;
    const std::string& value = attribute.second;
    const auto set = [&] { return system().fsetxattr(fd, name.c_str(), value.data(), value.size()); };
    const bool is_set =
        (has_group || !is_acl(name)) && where_allowed(fmt::format("set its attribute {}", quote(name)), set);
    // The ACL may have shut out anyone but the owner.
    if (!is_set && is_acl(name)) mode &= 0700;
  }
  // Setting the mode would rewrite an ACL of NFS's kind, which sets the mode by itself.
  struct stat now{};
  if (system().fstatat(fd, "", &now, AT_EMPTY_PATH) == 0 && (now.st_mode & 0777) == mode) return;
  where_allowed("set its permissions", [&] { return system().fchmod(fd, mode); });
}

Audience audience_of(const Fd& file, const std::string& name) {
  struct stat status{};
  if (uninterrupted([&] { return system().fstatat(file.get(), "", &status, AT_EMPTY_PATH); }) != 0) {
    fail_os(errno, name, "read its permissions");
  }
  std::string acl(XATTR_SIZE_MAX, '\0');
  const ssize_t size = uninterrupted([&] { return ::fgetxattr(file.get(), kAcl, acl.data(), acl.size()); });
  if (size < 0 && errno != ENODATA && !is_unsupported(errno)) fail_os(errno, name, "read its ACL");
  return Audience{status.st_mode & 077, status.st_gid, acl.substr(0, std::max<ssize_t>(size, 0))};
}

mode_t widest_mode(std::span<const Audience> origins) {
  mode_t mode = 0777;
  for (const Audience& origin : origins) mode &= 0700 | origin.mode;
  return mode;
}

void narrow(const Fd& file, std::span<const Audience> origins, const std::string& name) {
  if (origins.empty()) return;
  const Audience now = audience_of(file, name);
  mode_t mode = now.mode;
  for (const Audience& origin : origins) {
    // With another group or ACL, any user may be in either class. An ACL can shut out anyone but the owner.
    const mode_t both = origin.acl.empty() ? origin.mode >> 3 & origin.mode & 07 : 0;
    mode &= origin.group == now.group && origin.acl == now.acl ? origin.mode : both << 3 | both;
  }
  if (mode == now.mode) return;
  struct stat status{};
  const bool is_set =
      uninterrupted([&] { return system().fstatat(file.get(), "", &status, AT_EMPTY_PATH); }) == 0 &&
      uninterrupted([&] { return system().fchmod(file.get(), (status.st_mode & 0700) | mode); }) == 0;
  if (!is_set && !is_unsupported(errno)) fail_os(errno, name, "set its permissions");
}

}  // namespace keg::io
