#include "base/threads.h"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <exception>
#include <thread>
#include <vector>

namespace twinrun {

std::size_t thread_limit() {
  cpu_set_t allowed;
  long cores = sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
  if (const char* cap = std::getenv("TWINRUN_NUM_THREADS")) {
    if (const long count = std::strtol(cap, nullptr, 10); count > 0) cores = std::min(cores, count);
  }
  return static_cast<std::size_t>(cores);
}

// No pool: callers hand each thread a millisecond or more, and a pool would not survive the fork of a Python host.
void in_parallel(std::size_t count, const std::function<void(std::size_t)>& work) {
  std::vector<std::jthread> threads;
  for (std::size_t k = 1; k < count; ++k) threads.emplace_back(work, k);
  work(0);
}

void for_each_index(std::size_t count, std::size_t threads, const std::function<void(std::size_t)>& work) {
  std::atomic<std::size_t> next = 0;
  std::vector<std::exception_ptr> errors(count);
  in_parallel(std::min(count, threads), [&](std::size_t /*thread*/) {
    for (std::size_t k = next++; k < count; k = next++) {
      try {
        work(k);
      } catch (...) {
        errors[k] = std::current_exception();
        next = count;
      }
    }
  });
  for (const std::exception_ptr& error : errors) {
    if (error) std::rethrow_exception(error);
  }
}

}  // namespace twinrun
