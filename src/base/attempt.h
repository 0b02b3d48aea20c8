#pragma once

#include <stdexcept>

#include "twinrun/error.h"

namespace twinrun {

/// Calls `function`, and returns as an error what it throws because a model or its runtime cannot do the work.
template <class Function>
auto try_run(Function function) -> Result<decltype(function())> {
  try {
    return function();
  } catch (const ModelError& error) {
    return std::unexpected(error);
  } catch (const Unavailable& error) {
    return std::unexpected(ModelError(ModelError::Kind::unsupported, error.what()));
  } catch (const std::runtime_error& error) {
    return std::unexpected(ModelError(ModelError::Kind::raised, error.what()));
  }
}

/// The value of `result`. Throws its error.
template <class T>
T get_or_throw(Result<T> result) {
  if (!result) throw ModelError(std::move(result).error());
  return *std::move(result);
}

}  // namespace twinrun
