// Built with no library and no exceptions. It fails if encoding, or decoding into views, allocates.
#include <cstdlib>
#include <map>

#include "tensorkeg/serial/envelope.hpp"

static bool allocation_is_fatal = false;

void* operator new(std::size_t size) {
  if (allocation_is_fatal) std::abort();
  return std::malloc(size);
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t /*size*/) noexcept { std::free(memory); }

enum class Mode { kOff, kOn };

struct Layer {
  std::string name;
  std::vector<float> weights;
  std::map<int, int> links;
};

int main() {
  const Layer layer{"a name that is too long to be stored in place", {1, 2, 3}, {{1, 2}}};
  alignas(8) std::byte buffer[128];
  allocation_is_fatal = true;

  Mode mode = Mode::kOn;
  const std::span envelope(buffer, keg::encoded_size(keg::sealed(mode)));
  if (!keg::try_encode_into(envelope, keg::sealed(mode)) ||
      !keg::try_decode_into(envelope, keg::sealed(mode)))
    return 3;

  const std::span bytes(buffer, keg::encoded_size(layer));
  if (keg::try_encode_into(bytes.first(10), layer) || !keg::try_encode_into(bytes, layer)) return 1;

  keg::Decoder in(bytes.subspan(1));
  std::string_view name;
  std::span<const float> weights;
  return in.try_read(name, weights) && name == layer.name && weights[2] == 3 ? 0 : 2;
}
