#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "device/driver.hpp"

namespace keg::test {

/// What a program would do with its CUDA devices, behind the library's back.
class Rig {
 public:
  virtual ~Rig() = default;

  virtual int device_count() = 0;
  /// A stream that waits for no other.
  virtual void* new_stream(int device) = 0;
  /// The handle that means another stream on each thread. Null if there is none.
  virtual void* per_thread_stream() { return nullptr; }

  /// Both are complete on return, and wait for no stream from `new_stream`.
  virtual void put(int device, std::byte* to, std::span<const std::byte> bytes) = 0;
  virtual void get(int device, std::byte* from, std::span<std::byte> bytes) = 0;
  /// Queues a copy within the device that will not run soon.
  virtual void copy_later(device::Queue queue, std::byte* to, std::byte* from, std::size_t size) = 0;
  virtual void synchronise(device::Queue queue) = 0;
  /// Starts or ends the capture of a graph.
  virtual void capture(device::Queue queue, bool on) = 0;

  /// Makes one call fail, after `calls` that succeed. A negative number undoes it. Returns whether an earlier
  /// failure was still to come. A real device has none.
  virtual bool fail_after(int /*calls*/) { return true; }
  /// The allocations, events and unfinished copies that a simulated device has now.
  virtual int leftovers() { return 0; }
};

/// Two devices that take the CUDA back end's place. Each copy is made only when it is waited for, and those
/// of one transfer are made backwards.
std::unique_ptr<Rig> late_rig();

/// The devices of whichever libcuda.so.1 the system finds. Throws an Error if there is none.
std::unique_ptr<Rig> cuda_rig();

}  // namespace keg::test
