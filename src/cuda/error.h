#pragma once

#include "twinrun/error.h"

// The cuda layer throws OutOfDeviceMemory when an allocation fails, ModelError with Kind::crashed when an earlier
// fault, such as a device-side assert, has broken the context, and Unavailable for any other failure.

namespace twinrun {

/// An allocation on a CUDA device failed. The device is still usable, and the message contains "out of memory".
struct OutOfDeviceMemory : Unavailable {
  using Unavailable::Unavailable;
};

}  // namespace twinrun
