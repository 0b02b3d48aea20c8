#pragma once

#include <cstddef>
#include <memory>

namespace twinrun::cuda {

/// Device memory from the engine's pool, allocated and freed in the order of the engine's stream.
/// Throws OutOfDeviceMemory.
std::shared_ptr<void> allocate_memory(int device_index, std::size_t byte_count);

/// While one of these exists, freed memory stays in the pool for reuse. Otherwise the pool keeps at most 32 MiB that
/// is not in use. Constructing one does not load the driver.
class MemoryCacheScope {
 public:
  MemoryCacheScope();
  MemoryCacheScope(const MemoryCacheScope&) = delete;
  MemoryCacheScope& operator=(const MemoryCacheScope&) = delete;
  ~MemoryCacheScope();
};

/// The host memory may be reused as soon as these two return.
void copy_to_device(int device_index, void* destination, const void* source, std::size_t byte_count);
void copy_to_host(int device_index, void* destination, const void* source, std::size_t byte_count);
/// Asynchronous.
void copy_on_device(int device_index, void* destination, const void* source, std::size_t byte_count);

}  // namespace twinrun::cuda
