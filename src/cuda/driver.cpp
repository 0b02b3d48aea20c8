#include "cuda/driver.h"

#include <algorithm>
#include <array>

#include "cuda/error.h"

namespace twinrun::cuda {
namespace {

constexpr int out_of_memory_status = 2;
/// After one of these, every later call in the process fails: an uncorrectable ECC error, an illegal address, a launch
/// timeout, a device-side assert, and the hardware exceptions.
constexpr std::array sticky_statuses{214, 700, 702, 710, 714, 715, 716, 717, 718, 719};

const Driver& load_driver() {
  static const Driver driver = [] {
    void* library = dlopen("libcuda.so.1", RTLD_NOW);
    if (library == nullptr) throw Unavailable(text("the CUDA driver cannot be loaded: {}", dlerror()));
    return Driver{library};
  }();
  return driver;
}

}  // namespace

void check_status(int status, const char* function_name) {
  if (status == 0) return;
  const char* description = nullptr;
  load_driver().get_error_string.call(status, &description);
  const std::string message =
      text("CUDA error {} in {}: {}", status, function_name, description != nullptr ? description : "unknown error");
  if (status == out_of_memory_status) throw OutOfDeviceMemory(message);
  if (std::ranges::contains(sticky_statuses, status)) throw ModelError(ModelError::Kind::crashed, message);
  throw Unavailable(message);
}

const Driver& get_driver() {
  static const Driver& driver = (load_driver().initialize(0), load_driver());
  return driver;
}

}  // namespace twinrun::cuda
