#include "cuda/memory.h"

#include <algorithm>
#include <atomic>
#include <limits>

#include "cuda/context.h"
#include "cuda/error.h"

namespace twinrun::cuda {
namespace {

constexpr std::uint64_t idle_cache_bytes = 32 << 20;
constexpr int release_threshold_attribute = 4;

/// The driver returns a pool's unused memory above its release threshold whenever the stream is synchronized.
class MemoryPools {
 public:
  static MemoryPools& get_instance() {
    static auto& instance = *new MemoryPools;
    return instance;
  }

  Handle get_pool(int device_index) {
    const std::scoped_lock lock(mutex_);
    if (const auto found = pools_.find(device_index); found != pools_.end()) return found->second;
    const PoolProperties properties{.device_index = device_index};
    Handle pool = nullptr;
    get_driver().create_pool(&pool, &properties);
    set_release_threshold(pool);
    return pools_[device_index] = pool;
  }

  bool is_caching() const { return scope_count_ > 0; }

  void add_scopes(int count) {
    const std::scoped_lock lock(mutex_);
    scope_count_ += count;
    for (const auto& [device_index, pool] : pools_) {
      ignore_device_errors([&] {
        const ContextScope scope(device_index);
        set_release_threshold(pool);
        if (!is_caching()) synchronize_stream(device_index);
      });
    }
  }

 private:
  void set_release_threshold(Handle pool) const {
    std::uint64_t threshold = is_caching() ? std::numeric_limits<std::uint64_t>::max() : idle_cache_bytes;
    get_driver().set_pool_attribute(pool, release_threshold_attribute, &threshold);
  }

  std::mutex mutex_;
  std::map<int, Handle> pools_;
  std::atomic<int> scope_count_ = 0;
};

}  // namespace

std::shared_ptr<void> allocate_memory(int device_index, std::size_t byte_count) {
  const ContextScope scope(device_index);
  Handle pool = MemoryPools::get_instance().get_pool(device_index);
  void* address = nullptr;
  try {
    get_driver().allocate_from_pool(&address, std::max<std::size_t>(byte_count, 1), pool, nullptr);
  } catch (const OutOfDeviceMemory&) {
    throw OutOfDeviceMemory(text("cuda:{} is out of memory: {} bytes cannot be allocated", device_index, byte_count));
  }
  return {address, [device_index, byte_count](void* freed) {
            ignore_device_errors([&] {
              const ContextScope free_scope(device_index);
              get_driver().free_to_pool(freed, nullptr);
              if (byte_count > idle_cache_bytes && !MemoryPools::get_instance().is_caching())
                synchronize_stream(device_index);
            });
          }};
}

MemoryCacheScope::MemoryCacheScope() { MemoryPools::get_instance().add_scopes(1); }
MemoryCacheScope::~MemoryCacheScope() { MemoryPools::get_instance().add_scopes(-1); }

void copy_to_device(int device_index, void* destination, const void* source, std::size_t byte_count) {
  const ContextScope scope(device_index);
  get_driver().copy_to_device(destination, source, byte_count);
}

void copy_to_host(int device_index, void* destination, const void* source, std::size_t byte_count) {
  const ContextScope scope(device_index);
  get_driver().copy_to_host(destination, source, byte_count);
}

void copy_on_device(int device_index, void* destination, const void* source, std::size_t byte_count) {
  const ContextScope scope(device_index);
  get_driver().copy_on_device(destination, source, byte_count, nullptr);
}

}  // namespace twinrun::cuda
