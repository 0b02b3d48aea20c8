#pragma once

#include <cstddef>
#include <functional>

namespace twinrun {

/// The cores this process may use, capped by TWINRUN_NUM_THREADS.
std::size_t thread_limit();

/// Calls work(0) to work(count - 1) on up to `threads` threads, and throws what the earliest failing call threw.
void for_each_index(std::size_t count, std::size_t threads, const std::function<void(std::size_t)>& work);

/// Calls work(0) to work(count - 1) at once, the first on this thread. The work must not throw.
void in_parallel(std::size_t count, const std::function<void(std::size_t)>& work);

}  // namespace twinrun
