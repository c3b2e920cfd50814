#include "formats/tvm/tvm.hpp"

#include "core/tree.hpp"
#include "engine/write.hpp"
#include "formats/typed.hpp"

namespace keg::formats::tvm {
namespace {

using serial::TvmHeader;
using wire::Tvm;

constexpr std::uint64_t kParamsMagic = 0xF7E58D4F05049CB7;

template <std::uint64_t kMagic>
bool starts_with(const io::Reader& /*reader*/, std::string_view head) {
  return head.size() >= sizeof(std::uint64_t) && load_number<std::uint64_t>(head.data()) == kMagic;
}

Tensor read_tensor(TypedReader& in, const std::string& name) {
  TvmHeader header;
  in.read<Tvm>(name.empty() ? "the tensor's header" : "the header of tensor " + quote(name), header);
  // The header is checked first, so that a damaged length is not taken for a file that is cut off.
  serial::TensorType type = in.checked(name, [&] { return serial::checked_type(header); });
  return typed_tensor(in.blob(name, header.byte_size), std::move(type));
}

void add_tensor(engine::Layout& layout, HeaderBudget& budget, const Tensor& tensor) {
  const Bytes header = encode<Tvm>(serial::tvm_header(tensor));
  budget.spend(header.size());
  layout.add(header);
  layout.add(tensor);
}

std::unique_ptr<Index> open_tensor(const io::ReaderPtr& reader, const ReadOptions& options) {
  TypedReader in(reader, options.limits);
  Tensor tensor = read_tensor(in, "");
  in.expect_end("the tensor");
  return std::make_unique<Index>(std::move(tensor));
}

void write_tensor(const Value& tree, const WriteOptions& options, const OpenTarget& target) {
  engine::Layout layout;
  HeaderBudget budget(options.limits);
  add_tensor(layout, budget,
             only_tensor(tree, options,
                         {.format = kTensor.name, .objection = objects_to_dtype(serial::tvm_header)}));
  engine::write(layout, target(), options);
}

// TVM ignores bytes after the last tensor, so unless they are more tensors only `verify` objects.
class ParamsIndex final : public Index {
 public:
  ParamsIndex(Map tensors, TypedReader rest) : Index(std::move(tensors)), rest_(std::move(rest)) {}
  void verify_framing() const override { rest_.expect_end("the last tensor"); }

 private:
  TypedReader rest_;
};

std::unique_ptr<Index> open_params(const io::ReaderPtr& reader, const ReadOptions& options) {
  TypedReader in(reader, options.limits);
  std::uint64_t magic = 0;
  std::uint64_t reserved = 0;
  std::uint64_t count = 0;
  in.read<Tvm>("the header", magic);
  if (magic != kParamsMagic) reader->fail(Code::kCorrupt, "this is not a TVM parameter list");
  in.read<Tvm>("the header", reserved, count);
  TreeLimits limits(options.limits, reader->name());
  limits.add_entries(1);
  limits.add_entries(count);

  std::vector<std::string> names;
  std::uint64_t tensor_count = 0;
  in.read<Tvm>("the names", raw(names, count), tensor_count);
  if (tensor_count != count)
    reader->fail(Code::kCorrupt, "there are {} names but {} tensors", count, tensor_count);

  Map tensors;
  for (const std::string& name : names) {
    if (!tensors.insert(name, read_tensor(in, name)))
      reader->fail(Code::kCorrupt, "tensor {} is listed twice", quote(name));
  }
  if (in.remaining() >= sizeof magic &&
      load_number<std::uint64_t>(reader->read(in.offset(), sizeof magic).data()) == kParamsMagic) {
    reader->fail(Code::kCorrupt, "a second parameter list starts at offset {}: split the file there",
                 in.offset());
  }
  return std::make_unique<ParamsIndex>(std::move(tensors), std::move(in));
}

void write_params(const Value& tree, const WriteOptions& options, const OpenTarget& target) {
  refuse_metadata(options, kParams.name);
  const std::vector<Named> tensors =
      flatten(tree, options, {.format = kParams.name, .objection = objects_to_dtype(serial::tvm_header)});
  std::vector<std::string_view> names;
  names.reserve(tensors.size());
  for (const Named& one : tensors) names.emplace_back(one.name);

  engine::Layout layout;
  HeaderBudget budget(options.limits);
  layout.add(encode<Tvm>(kParamsMagic, std::uint64_t{0}, names, std::uint64_t{names.size()}));
  budget.spend(layout.end());
  for (const Named& one : tensors) add_tensor(layout, budget, one.tensor);
  engine::write(layout, target(), options);
}

}  // namespace

const Format kTensor{.name = "tvm-tensor",
                     .extensions = {".tvm"},
                     .recognise = starts_with<TvmHeader::kMagic>,
                     .open = open_tensor,
                     .write = write_tensor};

const Format kParams{.name = "tvm-params",
                     .extensions = {".params"},
                     .recognise = starts_with<kParamsMagic>,
                     .open = open_params,
                     .write = write_params};

}  // namespace keg::formats::tvm
