// The three serializing calls of a TensorRT plugin, in its second release. It reads what the first one
// sealed, and the bare bytes that Paddle's helpers wrote before that.
#include <tensorkeg/serial/envelope.hpp>

#include <cstdio>
#include <vector>

enum class DataType : std::int32_t { kFloat, kHalf };
bool keg_valid(DataType type) { return type == DataType::kFloat || type == DataType::kHalf; }

struct Dims {
  std::int32_t count;
  std::int32_t sizes[8];
};

// What the first release stored. It never changes again.
struct FirstState {
  std::vector<Dims> inputs;
  DataType type = DataType::kFloat;
  float epsilon = 1e-5F;
  std::vector<float> scale;
};

struct State {
  std::vector<Dims> inputs;
  DataType type = DataType::kFloat;
  bool centred = true;
  float epsilon = 1e-5F;
  std::vector<float> scale;
};

template <>
struct keg::History<State> {
  static constexpr std::uint32_t kVersion = 2;
  using Previous = FirstState;
  static State upgrade(FirstState old) {
    return {.inputs = std::move(old.inputs),
            .type = old.type,
            .epsilon = old.epsilon,
            .scale = std::move(old.scale)};
  }
};

class LayerNormPlugin {
 public:
  using Wire = keg::wire::Plugin;

  explicit LayerNormPlugin(State state = {}) : state_(std::move(state)) {}

  [[nodiscard]] std::size_t getSerializationSize() const noexcept {
    return keg::encoded_size<Wire>(keg::sealed(state_));
  }

  bool serialize(void* buffer) const noexcept {
    return keg::Encoder<Wire>(buffer, getSerializationSize()).try_write(keg::sealed(state_));
  }

  keg::Status deserialize(const void* data, std::size_t size) noexcept {
    keg::Decoder<Wire> in(data, size);
    const bool done = keg::is_sealed(data, size) ? in.try_read(keg::sealed(state_)) : read_bare(in);
    return done ? keg::Status() : in.status();
  }

  [[nodiscard]] const State& state() const { return state_; }

 private:
  // The weights have no count of their own: it is an earlier field.
  bool read_bare(keg::Decoder<Wire>& in) noexcept {
    FirstState old;
    std::int32_t width = 0;
    if (!in.try_read(old.inputs, old.type, old.epsilon, width) || !in.try_read(keg::raw(old.scale, width)))
      return false;
    state_ = keg::History<State>::upgrade(std::move(old));
    return true;
  }

  State state_;
};

int main() {
  using Wire = LayerNormPlugin::Wire;
  const FirstState first{.inputs = {{2, {128, 3}}}, .scale = {1.0F, 0.5F, 0.25F}};
  const LayerNormPlugin plugin(keg::History<State>::upgrade(first));
  std::vector<std::byte> buffer(plugin.getSerializationSize());
  if (!plugin.serialize(buffer.data())) return 1;

  const auto bare = keg::encode<Wire>(first.inputs, first.type, first.epsilon, 3, keg::raw(first.scale));
  for (const auto& bytes : {bare, keg::encode<Wire>(keg::sealed(first)), buffer}) {
    LayerNormPlugin restored;
    if (!restored.deserialize(bytes.data(), bytes.size())) return 1;
    if (restored.state().scale != first.scale || !restored.state().centred) return 1;
    std::printf("restored from %zu bytes\n", bytes.size());
  }

  buffer[40] ^= std::byte{1};
  const keg::Status damaged = LayerNormPlugin().deserialize(buffer.data(), buffer.size());
  std::printf("one bit changed: %s\n", damaged.message().c_str());
  return damaged ? 1 : 0;
}
