#pragma once

#include <cstddef>
#include <cstdint>

#include "cuda/library.h"

// The part of the CUDA driver API that the engine uses. It is declared here so that building needs no CUDA toolkit.
// All work goes to the legacy default stream of a device's primary context.

namespace twinrun::cuda {

/// A context, stream, event, memory pool, module or function. Null is the legacy default stream.
using Handle = void*;

void check_status(int status, const char* function_name);

template <class... Parameters>
struct DriverFunction : LibraryFunction<Parameters...> {
  using LibraryFunction<Parameters...>::LibraryFunction;
  /// Throws as cuda/error.h describes. call() returns the status instead.
  void operator()(Parameters... arguments) const { check_status(this->call(arguments...), this->name); }
};

/// CUmemPoolProps.
struct PoolProperties {
  int allocation_type = 1;  // CU_MEM_ALLOCATION_TYPE_PINNED
  int handle_types = 0;
  int location_type = 1;  // CU_MEM_LOCATION_TYPE_DEVICE
  int device_index = 0;
  std::uint64_t reserved[9] = {};
};

struct Driver {
  void* library;
  DriverFunction<unsigned> initialize{library, "cuInit"};
  DriverFunction<int*> get_version{library, "cuDriverGetVersion"};
  DriverFunction<int, const char**> get_error_string{library, "cuGetErrorString"};
  DriverFunction<int*> get_device_count{library, "cuDeviceGetCount"};
  DriverFunction<int*, int, int> get_device_attribute{library, "cuDeviceGetAttribute"};

  DriverFunction<Handle*, int> retain_primary_context{library, "cuDevicePrimaryCtxRetain"};
  DriverFunction<Handle> push_context{library, "cuCtxPushCurrent_v2"};
  DriverFunction<Handle*> pop_context{library, "cuCtxPopCurrent_v2"};
  DriverFunction<> synchronize_context{library, "cuCtxSynchronize"};
  DriverFunction<Handle> synchronize_stream{library, "cuStreamSynchronize"};
  DriverFunction<int*> exchange_capture_mode{library, "cuThreadExchangeStreamCaptureMode"};
  DriverFunction<Handle*, unsigned> create_event{library, "cuEventCreate"};
  DriverFunction<Handle, Handle> record_event{library, "cuEventRecord"};
  DriverFunction<Handle, Handle, unsigned> wait_for_event{library, "cuStreamWaitEvent"};

  DriverFunction<Handle*, const PoolProperties*> create_pool{library, "cuMemPoolCreate"};
  DriverFunction<Handle, int, void*> set_pool_attribute{library, "cuMemPoolSetAttribute"};
  DriverFunction<void**, std::size_t, Handle, Handle> allocate_from_pool{library, "cuMemAllocFromPoolAsync"};
  DriverFunction<void*, Handle> free_to_pool{library, "cuMemFreeAsync"};
  DriverFunction<void**, std::size_t, unsigned> allocate_pinned{library, "cuMemHostAlloc"};
  DriverFunction<void*, const void*, std::size_t> copy_to_device{library, "cuMemcpyHtoD_v2"};
  DriverFunction<void*, const void*, std::size_t> copy_to_host{library, "cuMemcpyDtoH_v2"};
  DriverFunction<void*, const void*, std::size_t, Handle> copy_on_device{library, "cuMemcpyDtoDAsync_v2"};

  DriverFunction<Handle*, const void*> load_module{library, "cuModuleLoadData"};
  DriverFunction<Handle*, Handle, const char*> get_function{library, "cuModuleGetFunction"};
  DriverFunction<int*, Handle, int, std::size_t> get_occupancy{library, "cuOccupancyMaxActiveBlocksPerMultiprocessor"};
  DriverFunction<Handle, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, Handle,
                 const void* const*, void**>
      launch_kernel{library, "cuLaunchKernel"};
};

/// Loads and initializes the driver on first use. Throws Unavailable if there is no driver or no device.
const Driver& get_driver();

}  // namespace twinrun::cuda
