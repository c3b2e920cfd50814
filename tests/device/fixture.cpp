#include "device/fixture.hpp"

#include <cstdlib>

#include "core/tree.hpp"

namespace keg::test {

void DeviceTest::SetUp() {
  const char* given = std::getenv("KEG_TEST_DEVICE");
  const std::string_view kind = given != nullptr ? given : "late";
  if (kind == "late") rig = late_rig();
#ifdef TENSORKEG_CUDA
  if (kind == "mock" || kind == "gpu") {
    try {
      rig = cuda_rig();
    } catch (const Error& error) {
      if (kind != "gpu") throw;
      GTEST_SKIP() << "no GPU: " << error.what();
    }
  }
#endif
  ASSERT_TRUE(rig) << "this build has no test device called " << kind;
}

void DeviceTest::TearDown() {
  if (!rig) return;
  EXPECT_EQ(rig->leftovers(), 0);
}

Tensor DeviceTest::to_device(const Tensor& tensor, Device device) const {
  std::shared_ptr<std::byte> memory;
  if (tensor.byte_size() != 0) {
    memory = device::driver_for(device).allocate(device, tensor.byte_size());
    rig->put(device.index, memory.get(), tensor.bytes());
  }
  return Tensor::share(memory, memory.get(), tensor.dtype(), tensor.shape(), {.device = device});
}

Tensor DeviceTest::to_host(const Tensor& tensor) const {
  EXPECT_EQ(tensor.device().type, Device::kCuda);
  Tensor copy = Tensor::empty(tensor.dtype(), tensor.shape());
  if (copy.byte_size() != 0) rig->get(tensor.device().index, tensor.data(), {copy.data(), copy.byte_size()});
  return copy;
}

Value DeviceTest::all_to_device(Value tree, Device device) const {
  replace_tensors(tree, [&](Tensor& tensor) { tensor = to_device(tensor, device); });
  return tree;
}

Value DeviceTest::all_to_host(Value tree) const {
  replace_tensors(tree, [&](Tensor& tensor) { tensor = to_host(tensor); });
  return tree;
}

}  // namespace keg::test
