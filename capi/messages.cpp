#include "options.hpp"
#include "tensorkeg/message.hpp"
#include "values.hpp"

struct keg_message : keg::capi::Handle {
  static constexpr char kType[] = "keg_message";
  explicit keg_message(keg::Message encoded) : Handle(kType), message(std::move(encoded)) {
    for (const auto buffer : message.buffers()) buffers.push_back({buffer.data(), buffer.size()});
  }

  keg::Message message;
  std::vector<keg_buffer> buffers;
};

using namespace keg;
using namespace keg::capi;

keg_status keg_message_new(const keg_value* tree, const keg_options* options, keg_message** out,
                           keg_error** error) {
  return giving(out, error, [&] {
    return new keg_message(Message(value_of(tree, "tree"), Options(options).for_encoding()));
  });
}

keg_status keg_message_buffers(const keg_message* message, const keg_buffer** buffers, size_t* count,
                               keg_error** error) {
  return guarded(error, [&] {
    *present(buffers, "buffers") = checked(message, "message").buffers.data();
    *present(count, "count") = message->buffers.size();
  });
}

keg_status keg_message_decode(const keg_buffer* buffers, size_t count, const keg_options* options,
                              keg_value** out, keg_error** error) {
  return giving_value(out, error, [&] {
    std::vector<std::span<const std::byte>> parts;
    for (const keg_buffer& buffer : array(buffers, count, "buffers"))
      parts.push_back(bytes(buffer.data, buffer.size, "a buffer's data"));
    return decode_message(parts, {}, Options(options).for_decoding(Into::kNewMemory));
  });
}
