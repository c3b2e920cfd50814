#include "cuda.hpp"

#include "destination.hpp"
#include "errors.hpp"

namespace keg::python::cuda {
namespace {

constinit Imported current_stream("tensorkeg._cuda", "current_stream");
constinit Imported find_device("tensorkeg._cuda", "find_device");

// False in a build that has no CUDA back end.
bool can_reach(Device device) {
  try {
    static_cast<void>(read({}, {.device = device}));
    return true;
  } catch (const Error& error) {
    if (error.code() != Code::kUnsupported) throw;
    return false;
  }
}

}  // namespace

std::optional<Place> place_of(nb::handle device) {
  const nb::object stream = invoke(*current_stream, device);
  if (stream.is_none()) return {};
  const Device found{Device::kCuda, nb::cast<std::int32_t>(device.attr("index"))};
  if (!can_reach(found)) return {};
  return Place{found, PyLong_AsVoidPtr(stream.ptr())};
}

Arrays::Arrays(ReadOptions& options, ArrayOptions& target) : target_(target) {
  target.on_device = this;
  if (target.device.is_none()) return;
  options.allocate = [this](const Tensor& wanted) {
    const GilHeld gil;
    return allocate(wanted);
  };
}

std::optional<Tensor> Arrays::allocate(const Tensor& wanted) {
  if (framework_for(wanted, target_) != Framework::kTorch) return {};
  try {
    if (!device_.is_valid()) {
      device_ = call_helper(find_device, target_.device, from_text(target_.file));
      is_reachable_ = place_of(device_).has_value();
    }
    if (!is_reachable_ || wanted.byte_size() == 0) return {};
    nb::object array = torch::empty_like(wanted, device_);
    std::optional<Tensor> memory = torch::view(array, keeper_);
    if (memory) made_.emplace(*memory, std::move(array));
    return memory;
  } catch (const Refusal&) {
    // The conversion refuses it again later, when the tensor's path is known.
    return {};
  }
}

void Arrays::add(const Destination& destination) {
  given_.insert(destination.of_torch.begin(), destination.of_torch.end());
}

bool Arrays::was_given(const Tensor& tensor) const { return !given_.empty() && given_.contains(tensor); }

nb::object Arrays::find(const Tensor& tensor, Framework framework) const {
  if (given_.empty() && made_.empty()) return {};
  if (const auto given = given_.find(tensor); given != given_.end()) {
    const bool is_wanted = framework == Framework::kTorch && target_.device.is_none();
    if (is_wanted || tensor.device().type != Device::kCpu) return invoke(given->second.attr("detach"));
  }
  const auto made = made_.find(tensor);
  return made != made_.end() && framework == Framework::kTorch ? made->second : nb::object();
}

Tensor to_host(const Tensor& tensor) {
  Tensor copy = Tensor::empty(tensor.dtype(), tensor.shape());
  without_gil([&] { read_into(tensor, copy); });
  return copy.with_attributes(tensor.attributes());
}

}  // namespace keg::python::cuda
