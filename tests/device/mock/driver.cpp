// A libcuda.so.1 with two devices and no hardware. It ends the program when a caller breaks a rule that
// cuda.h documents, and runs queued work as late as stream order allows: only when something waits for it.

#include <cuda.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <deque>
#include <functional>
#include <mutex>
#include <set>
#include <utility>
#include <vector>

#include "device/far_memory.hpp"

using keg::test::require;

struct CUctx_st {
  int device;
  int max_pitch;
  bool is_retained = false;
};

struct CUstream_st {
  struct Work {
    std::uint64_t number;
    std::function<void()> run;
  };
  CUcontext context;
  bool is_blocking;
  bool is_capturing = false;
  std::deque<Work> queue{};
};

struct CUevent_st {
  CUcontext context;
  CUstream stream = nullptr;
  std::uint64_t number = 0;
};

namespace {

struct Pinned {
  std::size_t size;
  CUcontext only_for;  // null if portable
};

struct State {
  std::mutex mutex;
  bool is_initialised = false;
  // The second has a small limit, so that tests can pass it.
  std::array<CUctx_st, 2> contexts{{{0, INT32_MAX}, {1, 1 << 12}}};
  std::deque<CUstream_st> streams{{contexts.data(), true}, {&contexts[1], true}};  // the legacy ones first
  std::set<CUevent> events;
  keg::test::FarMemory memory;
  std::map<std::byte*, Pinned> pinned;
  std::uint64_t queued = 0;
  int calls_left = -1;
};

State& state = *new State;
thread_local std::vector<CUcontext> context_stack;

// Holds the lock for one call.
struct Call {
  Call() { require(state.is_initialised, "cuInit must come first"); }

  [[nodiscard]] static CUcontext context() {
    require(!context_stack.empty(), "this call needs a current context");
    return context_stack.back();
  }
  [[nodiscard]] static bool fails() {
    return std::exchange(state.calls_left, std::max(state.calls_left - 1, -1)) == 0;
  }

  [[nodiscard]] static CUstream stream(CUstream handle) {
    if (handle == nullptr || handle == CU_STREAM_LEGACY) return &state.streams[context()->device];
    if (handle != CU_STREAM_PER_THREAD) return handle;
    thread_local std::array<CUstream, 2> own{};
    CUstream& stream = own.at(context()->device);
    if (stream == nullptr) stream = &state.streams.emplace_back(CUstream_st{context(), true});
    return stream;
  }

  std::lock_guard<std::mutex> lock{state.mutex};
};

// Runs a stream's work up to a number. The legacy stream and the blocking streams wait for each other.
void run(CUstream stream, std::uint64_t last) {
  CUstream legacy = &state.streams[stream->context->device];
  while (!stream->queue.empty() && stream->queue.front().number <= last) {
    const std::uint64_t number = stream->queue.front().number;
    for (CUstream_st& other : state.streams) {
      if (&other != stream && other.context == stream->context && other.is_blocking && stream->is_blocking &&
          (stream == legacy || &other == legacy)) {
        run(&other, number);
      }
    }
    stream->queue.front().run();
    stream->queue.pop_front();
  }
}

std::uint64_t enqueue(CUstream handle, std::function<void()> work) {
  CUstream stream = Call::stream(handle);
  require(stream->context == Call::context(), "a stream must be of the current context");
  require(!stream->is_capturing, "work must not be added to the caller's graph");
  stream->queue.push_back({++state.queued, std::move(work)});
  return state.queued;
}

void synchronise(CUstream handle) {
  run(Call::stream(handle), enqueue(handle, [] {}));
}

std::byte* pointer(CUdeviceptr address) {
  return reinterpret_cast<std::byte*>(address);  // NOLINT(performance-no-int-to-ptr)
}
std::byte* far(CUcontext context, CUdeviceptr address, std::size_t size) {
  return state.memory.bytes(context->device, pointer(address), size);
}

std::byte* pinned(CUcontext context, const void* host, std::size_t size) {
  auto* bytes = static_cast<std::byte*>(const_cast<void*>(host));
  auto after = state.pinned.upper_bound(bytes);
  require(after != state.pinned.begin(), "an asynchronous copy needs pinned memory");
  const auto& [start, block] = *--after;
  require(bytes + size <= start + block.size, "an asynchronous copy needs pinned memory");
  require(block.only_for == nullptr || block.only_for == context, "pinned memory of another context");
  return bytes;
}

// Both ends are looked up again when the copy runs, by when they must not have been freed.
CUresult copy_rows(bool up, CUdeviceptr device, std::size_t device_pitch, const void* host,
                   std::size_t host_pitch, std::size_t width, std::size_t height, CUstream stream) {
  CUcontext context = Call::context();
  if (Call::fails()) return CUDA_ERROR_UNKNOWN;
  const auto ends = [=] {
    return std::pair(far(context, device, (height - 1) * device_pitch + width),
                     pinned(context, host, (height - 1) * host_pitch + width));
  };
  ends();
  enqueue(stream, [=] {
    const auto [on_device, on_host] = ends();
    for (std::size_t row = 0; row < height; ++row) {
      std::byte* to = on_device + row * device_pitch;
      std::byte* from = on_host + row * host_pitch;
      std::memcpy(up ? to : from, up ? from : to, width);
    }
  });
  return CUDA_SUCCESS;
}

}  // namespace

extern "C" {

int mock_fail_after(int calls) {
  const Call call;
  return std::exchange(state.calls_left, calls) >= 0 ? 1 : 0;
}

int mock_leftovers() {
  const Call call;
  std::size_t count = state.events.size() + state.memory.block_count();
  for (const CUstream_st& stream : state.streams) count += stream.queue.size();
  return static_cast<int>(count);
}

CUresult cuInit(unsigned flags) {
  const std::lock_guard lock(state.mutex);
  require(flags == 0, "cuInit takes no flags");
  state.is_initialised = true;
  return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult error, const char** text) {
  *text = error == CUDA_ERROR_OUT_OF_MEMORY ? "out of memory" : nullptr;
  return *text != nullptr ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuDeviceGetCount(int* count) {
  const Call call;
  *count = state.contexts.size();
  return CUDA_SUCCESS;
}

// A handle need not be its ordinal.
CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  const Call call;
  if (ordinal < 0 || ordinal >= std::ssize(state.contexts)) return CUDA_ERROR_INVALID_DEVICE;
  *device = 100 + ordinal;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  const Call call;
  require(attribute == CU_DEVICE_ATTRIBUTE_MAX_PITCH, "the mock has no such attribute");
  *value = state.contexts.at(device - 100).max_pitch;
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  const Call call;
  *context = &state.contexts.at(device - 100);
  (*context)->is_retained = true;
  return CUDA_SUCCESS;
}

// torch asks this with an ordinal in place of a handle, as real drivers allow.
CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned* flags, int* is_active) {
  const Call call;
  *flags = 0;
  *is_active = state.contexts.at(device % 100).is_retained ? 1 : 0;
  return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) {
  const Call call;
  require(context != nullptr && context->is_retained, "a context must be retained before it is used");
  context_stack.push_back(context);
  return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext* context) {
  const Call call;
  *context = Call::context();
  context_stack.pop_back();
  return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  *context = context_stack.empty() ? nullptr : context_stack.back();
  return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr* address, std::size_t size) {
  const Call call;
  require(size != 0, "cuMemAlloc refuses 0 bytes");
  if (Call::fails()) return CUDA_ERROR_UNKNOWN;
  *address = reinterpret_cast<CUdeviceptr>(state.memory.allocate(Call::context()->device, size));
  return *address != 0 ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuMemFree(CUdeviceptr address) {
  const Call call;
  far(Call::context(), address, 1);
  state.memory.free(pointer(address));
  return CUDA_SUCCESS;
}

CUresult cuMemHostAlloc(void** memory, std::size_t size, unsigned flags) {
  const Call call;
  CUcontext context = Call::context();
  if (Call::fails()) return CUDA_ERROR_UNKNOWN;
  auto* bytes = new std::byte[size];
  state.pinned[bytes] = {size, (flags & CU_MEMHOSTALLOC_PORTABLE) != 0 ? nullptr : context};
  *memory = bytes;
  return CUDA_SUCCESS;
}

CUresult cuMemFreeHost(void* memory) {
  const Call call;
  require(state.pinned.erase(pinned(Call::context(), memory, 1)) == 1, "only what was pinned may be freed");
  delete[] static_cast<std::byte*>(memory);
  return CUDA_SUCCESS;
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute* asked, void** answers,
                                CUdeviceptr address) {
  const Call call;
  if (Call::fails()) return CUDA_ERROR_UNKNOWN;
  const keg::test::FarMemory::Block block = state.memory.find(pointer(address));
  for (unsigned i = 0; i < count; ++i) {
    int& answer = *static_cast<int*>(answers[i]);
    answer = 0;
    if (asked[i] == CU_POINTER_ATTRIBUTE_MEMORY_TYPE && block.size != 0) answer = CU_MEMORYTYPE_DEVICE;
    if (asked[i] == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL) answer = block.device;
  }
  return CUDA_SUCCESS;
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, std::size_t size, CUstream stream) {
  const Call call;
  return copy_rows(true, to, size, from, size, size, 1, stream);
}

CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, std::size_t size, CUstream stream) {
  const Call call;
  return copy_rows(false, from, size, to, size, size, 1, stream);
}

CUresult cuMemcpy2DAsync(const CUDA_MEMCPY2D* copy, CUstream stream) {
  const Call call;
  const CUDA_MEMCPY2D& c = *copy;
  const bool up = c.srcMemoryType == CU_MEMORYTYPE_HOST;
  require((up ? c.dstMemoryType : c.srcMemoryType) == CU_MEMORYTYPE_DEVICE &&
              (up || c.dstMemoryType == CU_MEMORYTYPE_HOST) &&
              (c.srcXInBytes | c.srcY | c.dstXInBytes | c.dstY) == 0,
          "the mock has no such copy");
  for (const std::size_t pitch : {c.srcPitch, c.dstPitch}) {
    require(pitch >= c.WidthInBytes, "a pitch must not be less than the width");
    require(std::cmp_less_equal(pitch, Call::context()->max_pitch),
            "a pitch must not pass the device's limit");
  }
  return up ? copy_rows(true, c.dstDevice, c.dstPitch, c.srcHost, c.srcPitch, c.WidthInBytes, c.Height,
                        stream)
            : copy_rows(false, c.srcDevice, c.srcPitch, c.dstHost, c.dstPitch, c.WidthInBytes, c.Height,
                        stream);
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, std::size_t size, CUstream stream) {
  const Call call;
  CUcontext context = Call::context();
  enqueue(stream, [=] { std::memcpy(far(context, to, size), far(context, from, size), size); });
  return CUDA_SUCCESS;
}

CUresult cuMemcpyHtoD(CUdeviceptr to, const void* from, std::size_t size) {
  const Call call;
  synchronise(nullptr);
  std::memcpy(far(Call::context(), to, size), from, size);
  return CUDA_SUCCESS;
}

CUresult cuMemcpyDtoH(void* to, CUdeviceptr from, std::size_t size) {
  const Call call;
  synchronise(nullptr);
  std::memcpy(to, far(Call::context(), from, size), size);
  return CUDA_SUCCESS;
}

CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void* data) {
  const Call call;
  enqueue(stream, [=] { function(data); });
  return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream* stream, unsigned flags) {
  const Call call;
  *stream = &state.streams.emplace_back(CUstream_st{Call::context(), (flags & CU_STREAM_NON_BLOCKING) == 0});
  return CUDA_SUCCESS;
}

CUresult cuStreamGetCtx(CUstream stream, CUcontext* context) {
  const Call call;
  if (Call::fails()) return CUDA_ERROR_UNKNOWN;
  *context = Call::stream(stream)->context;
  return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream stream) {
  const Call call;
  synchronise(stream);
  return CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
  const Call call;
  if (Call::fails()) return CUDA_ERROR_UNKNOWN;
  *status =
      Call::stream(stream)->is_capturing ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE;
  return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode /*mode*/) {
  const Call call;
  Call::stream(stream)->is_capturing = true;
  return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
  const Call call;
  Call::stream(stream)->is_capturing = false;
  *graph = nullptr;
  return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph /*graph*/) { return CUDA_SUCCESS; }

CUresult cuEventCreate(CUevent* event, unsigned /*flags*/) {
  const Call call;
  if (Call::fails()) return CUDA_ERROR_UNKNOWN;
  *event = *state.events.insert(new CUevent_st{Call::context()}).first;
  return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  const Call call;
  require(state.events.contains(event), "there is no such event");
  require(event->context == Call::stream(stream)->context, "an event and its stream must have one context");
  if (Call::fails()) return CUDA_ERROR_UNKNOWN;
  event->stream = Call::stream(stream);
  event->number = enqueue(stream, [] {});
  return CUDA_SUCCESS;
}

CUresult cuEventSynchronize(CUevent event) {
  const Call call;
  require(state.events.contains(event), "there is no such event");
  if (Call::fails()) return CUDA_ERROR_UNKNOWN;
  if (event->stream != nullptr) run(event->stream, event->number);
  return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event) {
  const Call call;
  require(state.events.erase(event) == 1, "there is no such event");
  delete event;
  return CUDA_SUCCESS;
}

}  // extern "C"
