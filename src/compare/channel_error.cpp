#include "compare/channel_error.h"

#include <algorithm>
#include <cmath>

#include "base/text.h"

namespace twinrun {
namespace {

/// A rounded weight gives all elements of its channel one error, which can be several times the usual one.
constexpr double shared_rounding_margin = 3;
constexpr double standard_error_margin = 6, min_centered_count = 64;
constexpr std::int64_t min_channel_size = 4, max_element_count = 1 << 18;

struct Sums {
  double count = 0, expected = 0, error = 0, expected_squares = 0, error_squares = 0, products = 0;
};

/// At most about `max_element_count` elements, with every channel of `axis`.
Shape get_cropped_shape(Shape shape, std::size_t axis) {
  for (std::size_t k = 0; k < shape.size(); ++k) {
    while (k != axis && shape[k] > 1 &&
           element_count(shape) > std::max(max_element_count, 2 * min_channel_size * shape[axis]))
      shape[k] = (shape[k] + 1) / 2;
  }
  return shape;
}

std::vector<Sums> sum_by_channel(const Tensor& actual, const Tensor& expected, std::size_t axis) {
  const Shape shape = get_cropped_shape(expected.shape(), axis);
  const std::vector<double> ours = to_doubles(expected.cropped(shape));
  const std::vector<double> theirs = to_doubles(actual.cropped(shape));
  const std::int64_t inner = element_count(Shape(shape.begin() + static_cast<std::ptrdiff_t>(axis) + 1, shape.end()));
  std::vector<Sums> channels(shape[axis]);
  for (std::size_t k = 0; k < ours.size();) {
    for (Sums& sums : channels) {
      for (const std::size_t end = k + inner; k < end; ++k) {
        const double error = theirs[k] - ours[k];
        if (!std::isfinite(error)) continue;
        sums = {sums.count + 1,
                sums.expected + ours[k],
                sums.error + error,
                sums.expected_squares + (ours[k] * ours[k]),
                sums.error_squares + (error * error),
                sums.products + (error * ours[k])};
      }
    }
  }
  return channels;
}

}  // namespace

std::optional<ChannelError> find_channel_error(const Tensor& actual, const Tensor& expected, double allowed_rms,
                                               double epsilon) {
  if (expected.rank() < 2 || expected.size() == 0 || is_complex(expected.dtype()) || actual.shape() != expected.shape())
    return std::nullopt;
  std::optional<ChannelError> worst;
  double worst_excess = 1;
  for (const std::size_t axis :
       expected.rank() == 2 ? std::vector<std::size_t>{1} : std::vector{expected.rank() - 1, std::size_t{1}}) {
    const std::vector<Sums> channels = sum_by_channel(actual, expected, axis);
    double mean_square = 0;
    for (const Sums& sums : channels)
      mean_square += sums.expected_squares / std::max(sums.count, 1.0) / static_cast<double>(channels.size());
    for (std::size_t channel = 0; channel < channels.size(); ++channel) {
      const Sums& sums = channels[channel];
      if (sums.count < min_channel_size) continue;
      const double gain = sums.expected_squares > 0 ? sums.products / sums.expected_squares : 0;
      const double bias = sums.error / sums.count;
      const double gain_power = gain * sums.products / sums.count;
      const double shared_power = std::max(gain_power, bias * bias);
      const double standard_error =
          std::sqrt(std::max(0.0, (sums.error_squares / sums.count) - shared_power) / sums.count);
      const double rms = std::sqrt(sums.expected_squares / sums.count);
      const double scale = mean_square > 0 ? std::max(1.0, rms / std::sqrt(mean_square)) : 1;
      const double excess = std::sqrt(shared_power) / ((shared_rounding_margin * allowed_rms * scale) +
                                                       (epsilon * rms) + (standard_error_margin * standard_error));
      if (!(excess > worst_excess)) continue;
      worst_excess = excess;
      const bool is_gain = gain_power >= bias * bias;
      worst = {axis, static_cast<std::int64_t>(channel), is_gain ? gain : 0, is_gain ? 0 : bias};
    }
  }
  return worst;
}

std::optional<double> find_centered_gain(const Tensor& actual, const Tensor& expected, double epsilon) {
  if (expected.rank() < 2 || expected.size() == 0 || is_complex(expected.dtype()) || actual.shape() != expected.shape())
    return std::nullopt;
  double count = 0, squares = 0, variation = 0, error_variation = 0, products = 0;
  for (const Sums& sums : sum_by_channel(actual, expected, expected.rank() > 3 ? 1 : expected.rank() - 1)) {
    if (sums.count < min_channel_size) continue;
    count += sums.count - 1;
    squares += sums.expected_squares;
    variation += sums.expected_squares - (sums.expected * sums.expected / sums.count);
    error_variation += sums.error_squares - (sums.error * sums.error / sums.count);
    products += sums.products - (sums.error * sums.expected / sums.count);
  }
  if (count < min_centered_count || !(variation > 0)) return std::nullopt;
  const double gain = products / variation;
  const double standard_error = std::sqrt(std::max(0.0, error_variation - (gain * products)) / variation / count);
  // A variation of under one ULP can vanish in rounding.
  const double allowed = epsilon + (epsilon * epsilon * squares / variation) + (standard_error_margin * standard_error);
  return std::abs(gain) > allowed ? std::optional(gain) : std::nullopt;
}

std::string describe(const ChannelError& error) {
  const std::string subject = text("channel {} of axis {}", error.channel, error.axis);
  if (error.gain != 0) return text("{} is {:.3g} times the reference's", subject, 1 + error.gain);
  return text("{} is {:+.3g} from the reference's", subject, error.bias);
}

}  // namespace twinrun
