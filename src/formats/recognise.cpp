#include "formats/recognise.hpp"

#include <algorithm>
#include <cctype>

#include "formats/zip/directory.hpp"

namespace keg::formats {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view kGzipStart = "\x1f\x8b";
constexpr std::string_view kZipStart = "PK\x03\x04";
constexpr std::uint64_t kLongestMagic = 24;

const Format* recognise(const io::Reader& reader, std::string_view head, const ReadOptions& options) {
  const auto matches = [&](const Format* format) { return format->recognise(reader, head); };
  if (!options.format.empty()) {
    const Format* wanted = &named(options.format);
    return matches(wanted) ? wanted : nullptr;
  }
  const auto found = std::ranges::find_if(all(), matches);
  return found != all().end() ? *found : nullptr;
}

// Lower case, from the first character that is not white space.
std::string as_words(std::string_view head) {
  head = without_byte_order_mark(head);
  std::string words(head.substr(std::min(head.find_first_not_of(" \t\r\n"), head.size())));
  for (char& c : words) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return words;
}

// What people end up with in place of a checkpoint. Empty if it is none of those.
std::string impostor(std::string_view head) {
  if (head.empty()) return "it is empty (0 bytes). Whatever wrote or downloaded it failed: get it again";
  const std::string words = as_words(head);
  if (words.starts_with("version https://git-lfs")) {
    return "it is a Git LFS pointer, not the file itself. Run `git lfs install` and `git lfs pull` in its "
           "repository";
  }
  if (words.starts_with("<!doctype html") ||
      (words.starts_with('<') && words.find("<html") != std::string::npos)) {
    return "it is an HTML page, such as a server sends for an error or a sign-in. Download it again from the "
           "file's direct address, with any access token that it needs";
  }
  if (words.starts_with("<?xml") || words.starts_with("<error>")) {
    return "it is an XML document, such as an object store sends for an error. Read it, and download the "
           "file again";
  }
  return {};
}

// Each pickle ends with a full stop. From protocol 2 on it starts with its protocol, and before that with a
// container or a class.
bool is_bare_pickle(const io::Reader& reader, std::string_view head) {
  const auto starts = [&](std::initializer_list<std::string_view> all) {
    return std::ranges::any_of(all, [&](std::string_view start) { return head.starts_with(start); });
  };
  if (starts({"\x80\x02}q", "\x80\x03}q", "\x80\x04\x95", "\x80\x05\x95"})) return true;
  const bool is_newer = head.size() > 3 && head[0] == '\x80' && head[1] >= 2 && head[1] <= 5 && head[2] != 0;
  return (is_newer ||
          starts({"(dp", "(lp", "}q", "]q", "ccopy_reg\n", "ccollections\n", "cnumpy", "ctorch"})) &&
         reader.read(reader.size() - 1, 1)[0] == std::byte{'.'};
}

// What it is, if that is a kind of file which no format reads. Otherwise empty.
std::string other_kind(const io::Reader& reader, std::string_view head) {
  constexpr std::pair<std::string_view, std::string_view> kKnown[] = {
      {"\x28\xb5\x2f\xfd", "compressed with zstd: decompress it first"},
      {kGzipStart, "compressed with gzip: decompress it first"},
      {"\xfd"
       "7zXZ",
       "compressed with xz: decompress it first"},
      {"BZh", "compressed with bzip2: decompress it first"},
      {kZipStart, "a zip archive that neither torch nor NumPy wrote: unpack it first"},
      {"\x89HDF", "an HDF5 file, which tensorkeg does not read"},
      {"TENFLWRS", "in TenfloweRS's legacy format, which is not TFRS: save it again as TFRS"},
  };
  for (const auto& [magic, what] : kKnown) {
    if (head.starts_with(magic)) return fmt::format("it is {}", what);
  }
  if (is_bare_pickle(reader, head)) {
    return "it is a pickle that torch.save did not write: if you trust it, unpickle it and save the result "
           "with "
           "tensorkeg";
  }
  if (head.size() > 262 && head.substr(257, 5) == "ustar"sv) return "it is a tar archive: unpack it first";
  if (head.find_first_not_of('\0') == std::string_view::npos) {
    return "it starts with zeros, as an unfinished download or copy does: get it again";
  }
  const std::string_view start = head.substr(0, 48);
  const bool is_text =
      std::ranges::all_of(start, [](unsigned char c) { return std::isprint(c) || std::isspace(c); });
  return is_text ? fmt::format("it is text, not a file of tensors. It starts {}", quote(start)) : "";
}

std::string last_guess(const io::Reader& reader, std::string_view head) {
  if (std::string what = other_kind(reader, head); !what.empty()) return what;
  if (reader.size() < 16)
    return fmt::format("it has only {} bytes, so it may have been cut off: get it again", reader.size());
  return fmt::format("it is in no format that tensorkeg reads. It starts {}", quote(head.substr(0, 16)));
}

// Whether a damaged file in that format could start like this, though it is not recognised.
bool may_be_damaged(const Format& format, const io::Reader& reader, std::string_view head) {
  if (is_bare_pickle(reader, head)) return reader.size() < kLongestMagic && !head.ends_with('.');
  if (head.starts_with(kZipStart))
    return (format.name.starts_with("torch") || format.name == "npz") && zip::names(reader).empty();
  return reader.size() < kLongestMagic || head.starts_with('\0') ||
         (format.name == "torsh" && head.starts_with(kGzipStart));
}

}  // namespace

Head::Head(const io::Reader& reader) : size_(std::min<std::uint64_t>(reader.size(), kHeadBytes)) {
  reader.read(0, {bytes_, size_});
}

std::string_view without_byte_order_mark(std::string_view text) {
  return text.substr(text.starts_with("\xef\xbb\xbf") ? 3 : 0);
}

const Format* format_of(const io::Reader& reader) { return recognise(reader, Head(reader).text(), {}); }

Opened open_file(const io::ReaderPtr& reader, const Head& start, const ReadOptions& options) {
  const std::string_view head = start.text();
  const Format* format = recognise(*reader, head, options);
  if (format == nullptr) {
    if (const std::string what = impostor(head); !what.empty())
      reader->fail(Code::kUnknownFormat, "{}", what);
    if (options.format.empty()) reader->fail(Code::kUnknownFormat, "{}", last_guess(*reader, head));
    format = &named(options.format);
    try {
      return {format, format->open(reader, options), reader->size(), reader->stamp()};
    } catch (const Error& error) {
      if (error.code() == Code::kIo || error.code() == Code::kCancelled) throw;
      const Format* actual = recognise(*reader, head, {});
      if (actual != nullptr)
        reader->fail(Code::kUnknownFormat, "it is in the {} format, not {}", actual->name, format->name);
      const std::string what = may_be_damaged(*format, *reader, head) ? "" : other_kind(*reader, head);
      if (what.empty()) throw;
      reader->fail(Code::kUnknownFormat, "{}", what);
    }
  }
  return {format, format->open(reader, options), reader->size(), reader->stamp()};
}

}  // namespace keg::formats
