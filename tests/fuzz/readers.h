#pragma once

#include <string_view>

namespace twinrun {

/// The first byte chooses a reader, and the rest is its file. Returns whether the reader accepted it. Anything but a
/// result or a UsageError is a fault.
bool read_any(std::string_view input);

}  // namespace twinrun
