#include "codec/zstd.hpp"

#include <zstd.h>
#include <zstd_errors.h>

#include <cstring>
#include <memory>
#include <new>

namespace keg::codec {
namespace {

// Making a context costs more than coding a small chunk, so each thread keeps its own.
template <auto create, auto destroy>
auto* context() {
  thread_local std::unique_ptr<std::remove_pointer_t<decltype(create())>, decltype(destroy)> kept(nullptr,
                                                                                                  destroy);
  if (!kept) kept.reset(create());
  if (!kept) throw std::bad_alloc();
  return kept.get();
}

}  // namespace

std::optional<std::size_t> zstd_encode(std::span<const std::byte> bytes, int level,
                                       std::span<std::byte> out) {
  const std::size_t size = ZSTD_compressCCtx(context<ZSTD_createCCtx, ZSTD_freeCCtx>(), out.data(),
                                             out.size(), bytes.data(), bytes.size(), level);
  if (ZSTD_getErrorCode(size) == ZSTD_error_memory_allocation) throw std::bad_alloc();
  if (ZSTD_isError(size)) return {};
  return size;
}

bool zstd_decode(std::span<const std::byte> stored, std::span<std::byte> bytes) {
  // The library would also take skippable frames, several frames, and the formats from before its 1.0.
  if (stored.size() < 4 || std::memcmp(stored.data(), "\x28\xb5\x2f\xfd", 4) != 0) return false;
  if (ZSTD_findFrameCompressedSize(stored.data(), stored.size()) != stored.size()) return false;
  return ZSTD_decompressDCtx(context<ZSTD_createDCtx, ZSTD_freeDCtx>(), bytes.data(), bytes.size(),
                             stored.data(), stored.size()) == bytes.size();
}

}  // namespace keg::codec
