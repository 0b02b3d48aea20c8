#pragma once

#include <cstdint>
#include <expected>
#include <stdexcept>
#include <string>

namespace twinrun {

/// Misuse or unreadable input. The message names the cause and the fix.
struct UsageError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// A runtime that is not installed, or a facility that it lacks.
struct Unavailable : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// A model, or its conversion, did not give a result.
struct ModelError : std::runtime_error {
  enum class Kind : std::uint8_t {
    raised,
    refused,  ///< The inputs are outside what the model declares.
    absent,   ///< It has no result for this trial, as happens with outputs that come from files.
    crashed,
    hung,
    leaked,  ///< It gave a result, and kept memory that it should have freed.
    out_of_memory,
    unsupported,  ///< It lacks the capability that was asked for.
  };
  ModelError(Kind why, const std::string& message) : std::runtime_error(message), kind(why) {}
  Kind kind;
};

template <class T>
using Result = std::expected<T, ModelError>;

}  // namespace twinrun
