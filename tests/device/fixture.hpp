#pragma once

#include "device/rig.hpp"
#include "support/values.hpp"

namespace keg::test {

/// Runs on the devices that KEG_TEST_DEVICE names: "late" (the default), "mock" or "gpu". Only the last may
/// be missing. Each test must leave the device as it found it.
class DeviceTest : public testing::Test {
 protected:
  static constexpr Device kFirst{Device::kCuda, 0};

  void SetUp() override;
  void TearDown() override;

  /// The second device, where there are two.
  [[nodiscard]] Device last() const { return {Device::kCuda, rig->device_count() > 1 ? 1 : 0}; }

  /// Copies of dense tensors, made without the code under test.
  [[nodiscard]] Tensor to_device(const Tensor& tensor, Device device = kFirst) const;
  [[nodiscard]] Tensor to_host(const Tensor& tensor) const;
  [[nodiscard]] Value all_to_device(Value tree, Device device = kFirst) const;
  [[nodiscard]] Value all_to_host(Value tree) const;

  std::unique_ptr<Rig> rig;
};

}  // namespace keg::test
