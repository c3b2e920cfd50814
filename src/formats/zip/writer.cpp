#include "formats/zip/writer.hpp"

#include <isa-l/igzip_lib.h>

#include <algorithm>
#include <cstddef>

#include "codec/checksum.hpp"
#include "core/bytes.hpp"
#include "engine/read.hpp"
#include "engine/write.hpp"
#include "formats/zip/directory.hpp"
#include "formats/zip/records.hpp"

namespace keg::formats::zip {
namespace {

constexpr std::uint64_t kAlignment = 64;
constexpr std::uint16_t kPaddingField = 0x4246;  // "FB", as in torch's files
constexpr std::uint16_t kZip64Version = 45;

template <class T>
void append(std::string& out, const T& record) {
  out.append(reinterpret_cast<const char*>(&record), sizeof record);
}

std::uint64_t size_of(const Member& member) {
  return member.bytes.size() + (member.tensor ? member.tensor->byte_size() : 0);
}

std::uint32_t narrow(std::uint64_t value) { return std::min<std::uint64_t>(value, kSeeZip64); }

// Each value that its own field cannot hold, as an extra field.
std::string zip64_field(std::initializer_list<std::uint64_t> values, bool all = false) {
  std::string data;
  for (const std::uint64_t value : values) {
    if (all || value >= kSeeZip64) append(data, value);
  }
  std::string field;
  if (data.empty()) return field;
  append(field, kZip64Field);
  append(field, static_cast<std::uint16_t>(data.size()));
  return field + data;
}

Common common_of(const Entry& entry) {
  Common common{.crc = entry.crc.value_or(0),
                .stored_size = narrow(entry.stored_size),
                .size = narrow(entry.size),
                .name_size = static_cast<std::uint16_t>(entry.name.size())};
  if (entry.deflated) {
    common.flags |= kHasDescriptor;
    common.method = kDeflated;
  }
  if (entry.deflated || std::max(entry.size, entry.header_offset) >= kSeeZip64) {
    common.version_needed = kZip64Version;
  }
  return common;
}

std::string local_header(const Entry& entry) {
  LocalHeader header{.common = common_of(entry)};
  std::string extra;
  if (entry.deflated) {
    // The sizes are not known yet. This field says that the descriptor gives them in 64 bits.
    header.common.size = header.common.stored_size = kSeeZip64;
    extra = zip64_field({0, 0}, true);
  } else {
    extra = zip64_field({entry.size, entry.stored_size});
    const std::uint64_t end = entry.header_offset + sizeof header + entry.name.size() + extra.size() + 4;
    const auto padding = static_cast<std::uint16_t>(round_up(end, kAlignment) - end);
    append(extra, kPaddingField);
    append(extra, padding);
    extra.append(padding, 'Z');
  }
  header.common.extra_size = static_cast<std::uint16_t>(extra.size());
  std::string out;
  append(out, header);
  return out + entry.name + extra;
}

// The directory and the end records, for placing at `offset`.
std::string directory(const std::vector<Entry>& entries, std::uint64_t offset) {
  std::string out;
  for (const Entry& entry : entries) {
    const std::string extra = zip64_field({entry.size, entry.stored_size, entry.header_offset});
    CentralHeader header{.common = common_of(entry), .offset = narrow(entry.header_offset)};
    header.common.extra_size = static_cast<std::uint16_t>(extra.size());
    append(out, header);
    out.append(entry.name).append(extra);
  }
  const std::uint64_t size = out.size();
  const std::uint64_t count = entries.size();
  if (count >= 0xffff || offset + size >= kSeeZip64) {
    append(
        out,
        Zip64End{
            .entries_on_disk = count, .entries = count, .directory_size = size, .directory_offset = offset});
    append(out, Zip64Locator{.offset = offset + size});
  }
  const auto short_count = static_cast<std::uint16_t>(std::min<std::uint64_t>(count, 0xffff));
  append(out, End{.entries_on_disk = short_count,
                  .entries = short_count,
                  .directory_size = narrow(size),
                  .directory_offset = narrow(offset)});
  return out;
}

void check_directory_size(std::uint64_t size, const Limits& limits) {
  if (size > limits.max_header_bytes) {
    fail(Code::kLimit, "the zip directory takes {} bytes, more than {} (the limit max_header_bytes)", size,
         limits.max_header_bytes);
  }
}

/// Part of a member, deflated on its own. Such parts, joined, are one deflate stream.
struct Part {
  static constexpr std::uint64_t kSize = 512 << 10;

  void deflate(const Member& member, const Tensor& tensor) {
    const std::size_t prefix = position == 0 ? member.bytes.size() : 0;
    const std::uint64_t size = std::min(kSize, tensor.byte_size() - position);
    is_last = position + size == tensor.byte_size();
    input.resize(prefix + size);
    std::ranges::copy(as_bytes(member.bytes).first(prefix), input.begin());
    if (size != 0) engine::read_range(tensor, position, std::span(input).subspan(prefix));
    crc = codec::crc32(input);

    output.resize(input.size() + input.size() / 8 + 1024);
    scratch.resize(ISAL_DEF_LVL1_DEFAULT);
    const auto stream = std::make_unique<isal_zstream>();
    isal_deflate_stateless_init(stream.get());
    stream->level = 1;
    stream->level_buf = scratch.data();
    stream->level_buf_size = static_cast<std::uint32_t>(scratch.size());
    stream->flush = is_last ? NO_FLUSH : FULL_FLUSH;
    stream->end_of_stream = is_last ? 1 : 0;
    stream->next_in = reinterpret_cast<std::uint8_t*>(input.data());
    stream->avail_in = static_cast<std::uint32_t>(input.size());
    stream->next_out = reinterpret_cast<std::uint8_t*>(output.data());
    stream->avail_out = static_cast<std::uint32_t>(output.size());
    if (const int status = isal_deflate_stateless(stream.get()); status != COMP_OK) {
      fail(Code::kIo, "zip entry {}: deflate failed with status {}", quote(member.name), status);
    }
    output.resize(stream->total_out);
  }

  std::size_t member_number = 0;
  std::uint64_t position = 0;  ///< In the tensor.
  bool is_last = false;
  std::uint32_t crc = 0;
  std::vector<std::byte> input;
  std::string output;
  std::vector<std::uint8_t> scratch;
};

}  // namespace

void write_stored(const std::vector<Member>& members, bool checksums, const WriteOptions& options,
                  const OpenTarget& target) {
  engine::Layout layout(checksums ? engine::Checksum::kWhole : engine::Checksum::kNone);
  const auto add_header = [&](const std::string& bytes, bool holds_checksums) {
    holds_checksums ? static_cast<void>(layout.add_unsealed(as_bytes(bytes))) : layout.add(bytes);
  };
  std::vector<Entry> entries;
  entries.reserve(members.size());
  for (const Member& member : members) {
    const Entry& entry =
        entries.emplace_back(Entry{.name = member.name,
                                   .header_offset = layout.end(),
                                   .stored_size = size_of(member),
                                   .size = size_of(member),
                                   .crc = checksums ? codec::crc32(as_bytes(member.bytes)) : 0});
    add_header(local_header(entry), checksums && member.tensor);
    layout.add(member.bytes);
    if (member.tensor) layout.add(*member.tensor);
  }
  const std::uint64_t directory_offset = layout.end();
  add_header(directory(entries, directory_offset), checksums);
  check_directory_size(layout.end() - directory_offset, options.limits);

  if (checksums) {
    layout.seal = [&](engine::Layout& sealed) {
      constexpr std::size_t kCrcOffset = offsetof(LocalHeader, common) + offsetof(Common, crc);
      for (std::size_t i = 0, tensor = 0; i < members.size(); ++i) {
        if (!members[i].tensor) continue;
        Entry& entry = entries[i];
        entry.crc =
            codec::crc32_share(*entry.crc, members[i].tensor->byte_size()) ^ sealed.checksums(tensor++)[0];
        store_number(sealed.framing(entry.header_offset + kCrcOffset, 4).data(), *entry.crc);
      }
      const std::string bytes = directory(entries, directory_offset);
      std::ranges::copy(as_bytes(bytes), sealed.framing(directory_offset, bytes.size()).begin());
    };
  }
  engine::write(layout, target(), options);
}

void write_deflated(const std::vector<Member>& members, const WriteOptions& options,
                    const OpenTarget& target) {
  engine::Control control(options);
  std::vector<Entry> entries;
  std::vector<Tensor> tensors;
  std::uint64_t total = 0;
  for (const Member& member : members) {
    entries.push_back({.name = member.name, .deflated = true});
    tensors.push_back(engine::streamable(member.tensor.value_or(Tensor())));
    total += tensors.back().byte_size();
  }
  check_directory_size(directory(entries, 0).size(), options.limits);
  control.expect(total);
  io::Target& output = target();

  // Sizes are not known ahead, so this cannot be a Layout. A batch takes under the least memory budget.
  std::vector<Part> batch(8);
  std::string bytes;
  std::uint64_t written = 0;
  for (std::uint64_t member = 0, position = 0; member < members.size();) {
    std::size_t count = 0;
    for (; count < batch.size() && member < members.size(); ++count) {
      batch[count].member_number = member;
      batch[count].position = position;
      position += Part::kSize;
      if (position >= tensors[member].byte_size()) {
        ++member;
        position = 0;
      }
    }
    control.run(count, control.threads(count, static_cast<int>(batch.size())), [&](std::size_t task, int) {
      Part& part = batch[task];
      part.deflate(members[part.member_number], tensors[part.member_number]);
      control.advance(std::min(Part::kSize, tensors[part.member_number].byte_size() - part.position));
    });
    bytes.clear();
    for (const Part& part : std::span(batch).first(count)) {
      Entry& entry = entries[part.member_number];
      if (part.position == 0) {
        entry.header_offset = written + bytes.size();
        bytes += local_header(entry);
      }
      bytes += part.output;
      entry.crc = codec::crc32_share(entry.crc.value_or(0), part.input.size()) ^ part.crc;
      entry.size += part.input.size();
      entry.stored_size += part.output.size();
      if (part.is_last) {
        append(bytes,
               Zip64Descriptor{.crc = *entry.crc, .stored_size = entry.stored_size, .size = entry.size});
      }
    }
    output.write(written, as_bytes(bytes));
    written += bytes.size();
  }
  output.write(written, as_bytes(directory(entries, written)));
}

}  // namespace keg::formats::zip
