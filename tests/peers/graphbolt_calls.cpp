// Makes torch operators of GraphBolt's Save and Load, which its library exports and its Python does not
// reach.
#include <torch/library.h>
#include <torch/serialize/archive.h>

// DGL installs no headers. The graph is made by DGL, so these two declarations are all that is needed of it.
namespace graphbolt::sampling {

class FusedCSCSamplingGraph : public torch::CustomClassHolder {
 public:
  void Load(torch::serialize::InputArchive& archive);
  void Save(torch::serialize::OutputArchive& archive) const;
};

}  // namespace graphbolt::sampling

namespace {

using Graph = graphbolt::sampling::FusedCSCSamplingGraph;

Graph& graph_in(const c10::IValue& object) {
  return static_cast<Graph&>(*object.toObjectRef().getSlot(0).toCapsule());
}

void save(const c10::OperatorHandle& /*operator*/, torch::jit::Stack* stack) {
  torch::serialize::OutputArchive archive;
  graph_in(stack->at(0)).Save(archive);
  archive.save_to(stack->at(1).toStringRef());
  stack->clear();
}

void load(const c10::OperatorHandle& /*operator*/, torch::jit::Stack* stack) {
  torch::serialize::InputArchive archive;
  archive.load_from(stack->at(1).toStringRef());
  graph_in(stack->at(0)).Load(archive);
  stack->clear();
}

}  // namespace

TORCH_LIBRARY(graphbolt_calls, library) {
  library.def("save(Any graph, str path) -> ()", torch::CppFunction::makeFromBoxedFunction<save>());
  library.def("load(Any graph, str path) -> ()", torch::CppFunction::makeFromBoxedFunction<load>());
}
