#include "cuda/launch.h"

#include <algorithm>
#include <unordered_map>

#include "cuda/context.h"

namespace twinrun::cuda {
namespace {

struct LoadedKernel {
  Handle function = nullptr;
  std::int64_t resident_block_count = 0;  ///< How many blocks the device runs at once.
};

class KernelCache {
 public:
  explicit KernelCache(int device_index) {
    const auto get_attribute = [&](int attribute) {
      int value = 0;
      get_driver().get_device_attribute(&value, attribute, device_index);
      return value;
    };
    constexpr int multiprocessor_count = 16, capability_major = 75, capability_minor = 76;
    multiprocessor_count_ = get_attribute(multiprocessor_count);
    architecture_ = (10 * get_attribute(capability_major)) + get_attribute(capability_minor);
  }

  LoadedKernel get_kernel(const Launch& launch) {
    const std::scoped_lock lock(mutex_);
    if (const auto found = kernels_.find(launch.kernel.expression); found != kernels_.end()) return found->second;
    const CompiledKernel compiled = compile_kernel(launch.kernel, architecture_);
    Handle module = nullptr;
    Handle function = nullptr;
    int blocks_per_multiprocessor = 0;
    get_driver().load_module(&module, compiled.image.data());
    get_driver().get_function(&function, module, compiled.symbol.c_str());
    get_driver().get_occupancy(&blocks_per_multiprocessor, function, launch.thread_count, 0);
    return kernels_[launch.kernel.expression] = {function,
                                                 std::max(blocks_per_multiprocessor, 1) * multiprocessor_count_};
  }

 private:
  int multiprocessor_count_ = 0, architecture_ = 0;
  std::mutex mutex_;
  std::unordered_map<std::string, LoadedKernel> kernels_;
};

/// With unified addressing, a kernel writes to pinned host memory through the host's own pointer.
struct ResultBuffer {
  static constexpr std::size_t capacity = 1 << 20;
  static constexpr unsigned mapped_flag = 2;

  explicit ResultBuffer(int /*device_index*/) { get_driver().allocate_pinned(&address, capacity, mapped_flag); }

  void* address = nullptr;
  std::mutex mutex;
};

void enqueue_kernel(Handle function, std::int64_t block_count, int thread_count, const void* const* arguments) {
  get_driver().launch_kernel(function, block_count, 1, 1, thread_count, 1, 1, 0, nullptr, arguments, nullptr);
}

}  // namespace

void launch_kernel(const Launch& launch, std::initializer_list<const void*> arguments) {
  if (launch.tile_count == 0) return;
  constexpr std::int64_t max_block_count = 1 << 30;
  const ContextScope scope(launch.device_index);
  const LoadedKernel kernel = get_device_state<KernelCache>(launch.device_index).get_kernel(launch);
  enqueue_kernel(kernel.function, std::min(launch.tile_count, max_block_count), launch.thread_count, arguments.begin());
}

void run_reduction(const Launch& launch, std::initializer_list<const void*> arguments, std::size_t result_size,
                   const std::function<void(const void*)>& add_result) {
  if (launch.tile_count == 0) return;
  const ContextScope scope(launch.device_index);
  const LoadedKernel kernel = get_device_state<KernelCache>(launch.device_index).get_kernel(launch);
  auto& results = get_device_state<ResultBuffer>(launch.device_index);
  const std::int64_t block_count = std::min({launch.tile_count, kernel.resident_block_count,
                                             static_cast<std::int64_t>(ResultBuffer::capacity / result_size)});
  std::vector<const void*> all_arguments(arguments);
  all_arguments.push_back(static_cast<const void*>(&results.address));

  const std::scoped_lock lock(results.mutex);
  enqueue_kernel(kernel.function, block_count, launch.thread_count, all_arguments.data());
  get_driver().synchronize_stream(nullptr);
  for (std::int64_t block = 0; block < block_count; ++block)
    add_result(static_cast<const std::byte*>(results.address) + (block * result_size));
}

}  // namespace twinrun::cuda
