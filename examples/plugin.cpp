// The three serializing calls of a TensorRT plugin, with the bytes that Paddle's helpers would give.
#include <tensorkeg/serial.hpp>

#include <cstdio>
#include <vector>

enum class DataType : std::int32_t { kFloat, kHalf };
bool keg_valid(DataType type) { return type == DataType::kFloat || type == DataType::kHalf; }

struct Dims {
  std::int32_t count;
  std::int32_t sizes[8];
};

class LayerNormPlugin {
 public:
  using Wire = keg::wire::Plugin;

  LayerNormPlugin() = default;
  LayerNormPlugin(Dims input, std::vector<float> scale)
      : inputs_{input}, width_(static_cast<std::int32_t>(scale.size())), scale_(std::move(scale)) {}

  [[nodiscard]] std::size_t getSerializationSize() const noexcept {
    return keg::encoded_size<Wire>(inputs_, type_, epsilon_, width_, keg::raw(scale_));
  }

  bool serialize(void* buffer) const noexcept {
    keg::Encoder<Wire> out(buffer, getSerializationSize());
    return out.try_write(inputs_, type_, epsilon_, width_, keg::raw(scale_));
  }

  keg::Status deserialize(const void* data, std::size_t size) noexcept {
    keg::Decoder<Wire> in(data, size);
    // The weights have no count of their own: it is an earlier field.
    const bool done = in.try_read(inputs_, type_, epsilon_, width_) && in.try_read(keg::raw(scale_, width_));
    return done ? keg::Status() : in.status();
  }

  [[nodiscard]] const std::vector<float>& scale() const { return scale_; }

 private:
  std::vector<Dims> inputs_;
  DataType type_ = DataType::kFloat;
  float epsilon_ = 1e-5F;
  std::int32_t width_ = 0;
  std::vector<float> scale_;
};

int main() {
  const LayerNormPlugin plugin({2, {128, 3}}, {1.0F, 0.5F, 0.25F});
  std::vector<char> buffer(plugin.getSerializationSize());
  if (!plugin.serialize(buffer.data())) return 1;

  LayerNormPlugin restored;
  if (!restored.deserialize(buffer.data(), buffer.size()) || restored.scale() != plugin.scale()) return 1;
  std::printf("restored from %zu bytes\n", buffer.size());

  const keg::Status cut_off = restored.deserialize(buffer.data(), buffer.size() - 1);
  std::printf("one byte short: %s\n", cut_off.message().c_str());
  return cut_off ? 1 : 0;
}
