#pragma once

#include <map>
#include <mutex>

#include "cuda/driver.h"

namespace twinrun::cuda {

/// One instance of State for each device, constructed from the device's index on first use and never destroyed, as the
/// driver may be unloaded before static destructors run.
template <class State>
State& get_device_state(int device_index) {
  static std::mutex mutex;
  static auto& states = *new std::map<int, State>;
  const std::scoped_lock lock(mutex);
  return states.try_emplace(device_index, device_index).first->second;
}

/// Makes a device's primary context current on this thread, and restores the caller's context afterwards.
class ContextScope {
 public:
  explicit ContextScope(int device_index);
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;
  ~ContextScope();

 private:
  int capture_mode_;
};

/// Blocks until the work on the engine's stream is complete.
void synchronize_stream(int device_index);
/// Blocks until the work on all of the device's streams is complete.
void synchronize_device(int device_index);
/// Orders later work on `consumer_stream`, a CUstream, after the work that is now on the engine's stream.
void make_stream_wait(int device_index, Handle consumer_stream);

/// Calls `cleanup` from a destructor. A failure means a broken context, which the next use of the device reports.
template <class Cleanup>
void ignore_device_errors(Cleanup cleanup) noexcept {
  try {
    cleanup();
  } catch (const std::runtime_error&) {  // NOLINT(bugprone-empty-catch)
  }
}

}  // namespace twinrun::cuda
