// Writes a parameter list that tvm.runtime.load_param_dict opens, and reads one tensor of it back.
#include <tensorkeg/tensorkeg.hpp>

#include <cstdio>
#include <vector>

int main() {
  std::vector<float> weight = {1, 2, 3, 4, 5, 6};
  std::vector<float> bias = {0.5F, -0.5F};
  keg::Value params;
  params["dense.weight"] = keg::Tensor::borrow(std::span(weight), {2, 3});
  params["dense.bias"] = keg::Tensor::borrow(std::span(bias), {2});

  // With a path in place of the buffer, the extension .params would choose the format.
  keg::Bytes file;
  keg::save(file, params, {.format = "tvm-params"});

  const keg::Archive archive = keg::open(file);
  for (const auto& [name, value] : archive.tree().as_map()) {
    std::printf("%s %s\n", name.text().c_str(), keg::to_string(value.as_tensor().shape()).c_str());
  }
  return archive.read("dense.bias") == params["dense.bias"].as_tensor() ? 0 : 1;
}
