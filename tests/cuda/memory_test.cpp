// These need a CUDA device.

#include "cuda/memory.h"

#include <gtest/gtest.h>

#include "cuda/context.h"

namespace twinrun::cuda {
namespace {

constexpr std::size_t block_bytes = std::size_t{1} << 30;

std::size_t get_free_bytes() {
  const ContextScope scope(0);
  std::size_t free_bytes = 0, total_bytes = 0;
  DriverFunction<std::size_t*, std::size_t*>(get_driver().library, "cuMemGetInfo_v2")(&free_bytes, &total_bytes);
  return free_bytes;
}

TEST(DeviceMemory, FreedMemoryIsCachedOnlyInsideAScope) {
  const std::size_t threshold = get_free_bytes() - (block_bytes / 2);
  allocate_memory(0, block_bytes);
  EXPECT_GT(get_free_bytes(), threshold);
  {
    const MemoryCacheScope memory_cache;
    allocate_memory(0, block_bytes);
    synchronize_stream(0);
    EXPECT_LT(get_free_bytes(), threshold);
  }
  EXPECT_GT(get_free_bytes(), threshold);
}

TEST(DeviceMemory, AFrameworkCanAllocateCachedMemory) {
  const MemoryCacheScope memory_cache;
  const std::size_t byte_count = get_free_bytes() / 3 * 2;
  allocate_memory(0, byte_count);
  const ContextScope scope(0);
  void* address = nullptr;
  ASSERT_EQ((DriverFunction<void**, std::size_t>(get_driver().library, "cuMemAlloc_v2").call(&address, byte_count)), 0);
  DriverFunction<void*>(get_driver().library, "cuMemFree_v2")(address);
}

}  // namespace
}  // namespace twinrun::cuda
