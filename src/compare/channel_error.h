#pragma once

#include <optional>
#include <string>

#include "twinrun/tensor.h"

namespace twinrun {

/// An error that the elements of one channel share.
struct ChannelError {
  std::size_t axis;
  std::int64_t channel;
  double gain, bias;  ///< The actual values are about `(1 + gain) * expected + bias`.
};

/// The channel, along the last axis or the second, whose shared error is furthest past what rounding explains.
/// `allowed_rms` bounds the error of the whole tensor, and `epsilon` is that of the type which it was computed in.
std::optional<ChannelError> find_channel_error(const Tensor& actual, const Tensor& expected, double allowed_rms,
                                               double epsilon);

/// The gain error of what varies within the channels, if rounding does not explain it. A large bias in each channel
/// hides that from the gain of the whole tensor. For the result of one linear layer on equal inputs.
std::optional<double> find_centered_gain(const Tensor& actual, const Tensor& expected, double epsilon);

/// As in "channel 5 of axis 1 is 1.5 times the reference's".
std::string describe(const ChannelError& error);

}  // namespace twinrun
