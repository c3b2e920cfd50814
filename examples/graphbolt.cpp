// Writes a graph as GraphBolt's FusedCSCSamplingGraph::Save does, and reads it back, without libtorch.
#include <tensorkeg/tensorkeg.hpp>

#include <cstdint>
#include <cstdio>
#include <string>
#include <vector>

namespace {

constexpr auto kMagic = static_cast<std::int64_t>(0xDD2E60F0F6B4A128);

std::string key(const std::string& name) { return "FusedCSCSamplingGraph/" + name; }

// A part that may be absent is a flag, and then the part.
void put_optional(keg::Value& graph, const std::string& name, const keg::Value& part) {
  graph[key("has_" + name)] = !part.is_null();
  if (!part.is_null()) graph[key(name)] = part;
}

}  // namespace

int main() {
  const std::vector<std::int64_t> indptr = {0, 1, 3, 4};
  const std::vector<std::int64_t> indices = {1, 0, 2, 1};
  const std::vector<float> weights = {0.5F, 1, 1.5F, 2};

  keg::Value graph;
  graph[key("magic_num")] = kMagic;
  graph[key("indptr")] = keg::Tensor::borrow(std::span(indptr), {4});
  graph[key("indices")] = keg::Tensor::borrow(std::span(indices), {4});
  for (const char* name :
       {"node_type_offset", "type_per_edge", "node_type_to_id", "edge_type_to_id", "node_attributes"}) {
    put_optional(graph, name, nullptr);
  }
  put_optional(graph, "edge_attributes", keg::Map{{"weight", keg::Tensor::borrow(std::span(weights), {4})}});

  // The format is named even for a path, since the extension .pt stands for torch.save's.
  keg::Bytes file;
  keg::save(file, graph, {.format = "torch-archive"});

  const keg::Archive archive = keg::open(file);
  if (archive.at(key("magic_num")).as_int() != kMagic) return 1;
  const keg::Tensor edge_weights = archive.read({key("edge_attributes"), "weight"});
  std::printf("%lld nodes, %zu edges\n",
              static_cast<long long>(archive.at(key("indptr")).as_tensor().shape()[0] - 1),
              edge_weights.values<const float>().size());
  return keg::read(archive.tree()) == graph ? 0 : 1;
}
