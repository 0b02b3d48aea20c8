#pragma once

#include <utility>

#include "base/attempt.h"
#include "twinrun/capabilities.h"

namespace twinrun {

/// Calls a method of a capability. The error is of the kind `unsupported` if `executable` lacks that capability.
template <class Capability, class Returned, class... Parameters>
Result<Returned> call_capability(Executable& executable, Returned (Capability::*method)(Parameters...),
                                 std::type_identity_t<Parameters>... arguments) {
  auto* capability = dynamic_cast<Capability*>(&executable);
  if (capability == nullptr)
    return std::unexpected(ModelError(ModelError::Kind::unsupported, "its runtime does not support that"));
  return try_run([&] { return (capability->*method)(arguments...); });
}

}  // namespace twinrun
