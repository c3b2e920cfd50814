// A worker's gradients for ToRSh's parameter server, inside an RPC call, and a compressed tensor in a frame.
#include <tensorkeg/torsh.hpp>

#include <cstdio>
#include <map>

using keg::wire::Oxicode;
using Parameters = std::map<std::string, std::vector<float>>;

// A Rust enum is a std::variant with its alternatives in the same order. Later ones may be left out.
struct PushGradients {
  std::uint32_t worker_id;
  Parameters gradients;
  std::uint64_t version;
};
struct PullParameters {
  std::uint32_t worker_id;
  std::vector<std::string> names;
};
struct InitializeParameters {
  Parameters parameters;
};
struct GetStats {};
using ParameterServerMessage = std::variant<PushGradients, PullParameters, InitializeParameters, GetStats>;

struct FunctionCall {
  std::string id;
  std::string function_name;
  std::vector<std::byte> args;
};
using RpcMessage = std::variant<FunctionCall>;

int main() {
  const ParameterServerMessage push = PushGradients{1, {{"w", {0.5F, -1.0F}}}, 7};
  const RpcMessage call =
      FunctionCall{"123e4567-e89b-42d3-a456-426614174000", "ps_push_gradients", keg::encode<Oxicode>(push)};
  const std::vector<std::byte> sent = keg::encode<Oxicode>(call);

  const auto arrived = std::get<FunctionCall>(keg::decode<RpcMessage, Oxicode>(sent));
  auto pushed = std::get<PushGradients>(keg::decode<ParameterServerMessage, Oxicode>(arrived.args));
  std::printf("%s from worker %u, in %zu bytes\n", arrived.function_name.c_str(), pushed.worker_id,
              sent.size());

  const keg::Tensor gradient = keg::Tensor::borrow(std::span(pushed.gradients["w"]), {2});
  const std::vector<std::byte> framed =
      keg::torsh::frame(keg::torsh::compress(keg::encode<Oxicode>(gradient)));

  std::span<const std::byte> received = framed;
  const std::vector<std::byte> message = keg::torsh::decompress(keg::torsh::take_frame(received).value());
  return keg::torsh::decode_tensor(message, keg::DType::kF32, {2}).values<float>()[1] == -1.0F ? 0 : 1;
}
