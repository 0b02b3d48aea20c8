#pragma once

#include "twinrun/error.h"
#include "twinrun/libtorch.h"

namespace twinrun::libtorch {

/// A copy.
at::Tensor to_torch(const Tensor& tensor);
c10::IValue to_ivalue(const Value& value, const c10::TypePtr& type);
/// Like to_value(), but with tensors that no later call can change.
Value copied(const c10::IValue& value);

/// The defined tensors among some arguments, in order.
Inputs tensors_in(const Arguments& arguments);
/// The arguments with copies of other tensors in those places.
Arguments with_tensors(const Arguments& arguments, const Inputs& tensors);

/// Calls `attempt`, and turns what libtorch throws into the engine's kind of error.
template <class Error = ModelError, class Attempt>
auto guarded(Attempt attempt) {
  const auto error = [](const std::string& message) {
    if constexpr (std::is_same_v<Error, ModelError>) {
      return ModelError(ModelError::Kind::raised, message);
    } else {
      return Error(message);
    }
  };
  try {
    return attempt();
  } catch (const c10::Error& cause) {
    throw error(cause.what_without_backtrace());
  } catch (const std::exception& cause) {
    throw error(cause.what());
  }
}

}  // namespace twinrun::libtorch
