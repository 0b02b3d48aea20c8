#pragma once

#include <cstdint>
#include <functional>
#include <initializer_list>

#include "cuda/compiler.h"

// Kernels are compiled on first use and kept in memory for the life of the process.

namespace twinrun::cuda {

/// A kernel whose blocks loop over `tile_count` tiles, in steps of the grid's size.
struct Launch {
  int device_index;
  KernelName kernel;
  std::int64_t tile_count;
  int thread_count;  ///< In each block.
};

/// Asynchronous. `arguments` holds the address of each of the kernel's arguments.
void launch_kernel(const Launch& launch, std::initializer_list<const void*> arguments);

/// Runs a kernel whose last parameter, after `arguments`, points to one result of `result_size` bytes for each block.
/// The results are in mapped host memory, so one launch and one synchronization suffice. Then calls `add_result` on
/// each, in the order of the blocks.
void run_reduction(const Launch& launch, std::initializer_list<const void*> arguments, std::size_t result_size,
                   const std::function<void(const void*)>& add_result);

}  // namespace twinrun::cuda
