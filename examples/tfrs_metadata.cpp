// A TFRS record with a name, a time, a field and requires_grad, as TenfloweRS's BinarySerializer reads it.
#include <tensorkeg/tensorkeg.hpp>
#include <tensorkeg/tfrs.hpp>

#include <cstdio>
#include <sstream>
#include <vector>

int main() {
  std::vector<float> values = {1, 2, 3, 4};
  const keg::Attributes attributes{.requires_grad = true,
                                   .metadata = {{"created_at", "2025-01-02T03:04:05Z"}, {"version", "1.0"}}};
  keg::Value tree;
  tree["weight"] = keg::Tensor::borrow(std::span(values), {2, 2}).with_attributes(attributes);

  // With a path in place of the buffer, the extension .tfrs would choose the format.
  keg::Bytes file;
  keg::save(file, tree, {.format = "tfrs"});

  const keg::Value loaded = keg::load(file);
  const keg::Attributes& found = loaded["weight"].as_tensor().attributes();
  for (const auto& [key, text] : found.metadata) std::printf("%s: %s\n", key.c_str(), text.c_str());

  // On a stream that stays open, records go one at a time.
  std::stringstream stream;
  keg::tfrs::Writer writer(stream);
  keg::tfrs::Reader reader(stream);
  writer.write(tree["weight"].as_tensor(), "weight");
  const keg::tfrs::Record record = reader.next().value();
  const bool streamed = record.name == "weight" && record.tensor.attributes() == attributes;
  return loaded == tree && found == attributes && streamed ? 0 : 1;
}
