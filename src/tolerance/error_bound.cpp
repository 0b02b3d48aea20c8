#include "tolerance/error_bound.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "compare/agreement.h"
#include "compare/statistics.h"
#include "tensor/elementwise.h"
#include "tolerance/bound_kernel.h"

namespace twinrun {
namespace {

using Summary = ErrorSummaryKernel;

/// The ULPs that are always allowed, as a reference can be exact by luck.
constexpr double min_ulps = 4;
/// A low-precision float is stored with half a ULP of error, and computed with far less.
constexpr double min_low_precision_ulps = 1.5;
/// The most ULPs that are allowed on the strength of another trial's runs.
constexpr double max_borrowed_ulps = 32;
/// An error of more ULPs than this is a jump or a pole, and says nothing about the other elements.
constexpr double smooth_ulps = 1024;
/// How far an element may exceed its own noise, which a few runs estimate only loosely.
constexpr double element_slack = 256;
/// The ULPs of a typical element that even the smallest may be off by, since it may be a difference of such.
constexpr double typical_ulps = 64;

/// An output shows nothing if the error that it is allowed is more than this share of its magnitude.
constexpr double widest_useful_bound = 0.25;
/// The gain or bias that rounding a constant which all elements share may cause, in ULPs.
constexpr double min_shared_ulps = 0.75;

constexpr Tolerance anything{0, std::numeric_limits<double>::max(), true};

/// The error that nine in ten elements stay under.
double get_ninth_decile(const Tensor& perturbed, const Tensor& expected) {
  std::vector<double> errors = to_doubles(perturbed);
  std::ranges::transform(errors, to_doubles(expected), errors.begin(), gap);
  const auto decile = errors.begin() + ((std::ssize(errors) - 1) * 9 / 10);
  std::ranges::nth_element(errors, decile);
  return *decile;
}

}  // namespace

ErrorBound::ErrorBound(Tensor expected, std::optional<DType> precision)
    : expected_(std::move(expected)), is_quantized_(precision == DType::int8 && !is_exact(expected_.dtype())) {
  if (precision == DType::int8) precision = DType::bfloat16;  // Which has as many significant bits.
  const DType own = expected_.dtype();
  const DType coarsest = precision && !is_exact(own) && epsilon(*precision) > epsilon(own) ? *precision : own;
  epsilon_ = epsilon(coarsest);
  // Runtimes differ in whether they flush subnormal float32 and float64 to zero.
  tiniest_ = is_exact(own) ? 0 : tiniest(coarsest) / (real_part(coarsest) == DType::float16 ? 1 : epsilon_);
  signal_ = measure(expected_, expected_, anything).max_expected;
}

Tolerance ErrorBound::tolerance() const {
  return {0, std::max({limits_.largest, get_least(signal_), is_quantized_ ? 2 * signal_ : 0}), true};
}

bool ErrorBound::is_wide() const {
  if (!is_quantized_) return !is_exact(expected_.dtype()) && tolerance().atol > widest_useful_bound * signal_;
  const Moments moments = moments_of(expected_, expected_);
  return limits_.rms > 2 * widest_useful_bound * std::sqrt(moments.expected_squares / moments.count);
}

double ErrorBound::get_least(double signal) const {
  return std::max((epsilon_ > epsilon(DType::float32) ? min_low_precision_ulps : min_ulps) * epsilon_ * signal,
                  tiniest_);
}

bool ErrorBound::is_close(const Tensor& perturbed) const {
  return measure(perturbed, expected_, {0, smooth_ulps * epsilon_ * signal_, true}).mismatches == 0;
}

void ErrorBound::borrow(const ErrorBound& usual) {
  const Limits& shown = usual.limits_;
  if (epsilon_ != usual.epsilon_ || epsilon_ > epsilon(DType::float32) || shown.largest == 0) return;
  const double scale = signal_ * std::min(1 / usual.signal_, max_borrowed_ulps * epsilon_ / shown.largest);
  limits_ = {shown.noise * scale, shown.largest * scale, shown.rms * scale};
}

void ErrorBound::widen_overall(const Tensor& perturbed, Margin margin) {
  if (perturbed.shape() != expected_.shape() || is_exact(expected_.dtype())) return;
  const Statistics moved = measure(perturbed, expected_, anything);
  double spread = moved.max_absolute;
  if (spread > std::min(smooth_ulps * epsilon_, 0.05) * signal_)
    spread = std::min(spread, 8 * get_ninth_decile(perturbed, expected_));
  limits_.noise = std::max(limits_.noise, spread);
  limits_.largest = std::max(limits_.largest, margin.element * spread);
  limits_.rms = std::max(limits_.rms, margin.rms * moved.rms_error());
  if (epsilon_ <= epsilon(DType::float32) || moved.max_absolute == 0 || signal_ == 0) return;
  const Totals totals = reduce_elements(Summary{}, perturbed, expected_);
  limits_.gain =
      std::max(limits_.gain, 3 * std::abs(totals.sums[Summary::product] / totals.sums[Summary::squared_signal]));
}

void ErrorBound::widen_elements(const Tensor& perturbed, double margin) {
  const Tensor real = expected_.as_real();
  if (perturbed.as_real().shape() != real.shape()) return;
  const DType dtype = real.dtype() == DType::float64 ? DType::float64 : DType::float32;
  const WidenKernel kernel{margin, highest(dtype)};
  limits_.each = limits_.each ? map_elements(kernel, dtype, real.shape(), real.device(), perturbed, real, *limits_.each)
                              : map_elements(kernel, dtype, real.shape(), real.device(), perturbed, real);
}

ErrorBound::Assessment ErrorBound::assess(const Tensor& actual, const Waivers& waivers) const {
  const Tolerance overall = tolerance();
  Assessment result{measure(actual, expected_, overall)};
  const Statistics& statistics = result.statistics;
  if (statistics.mismatches == 0 && statistics.max_absolute == 0) return result;

  const bool is_integer = is_exact(expected_.dtype());
  const Tensor real = expected_.as_real();
  const double rtol = 4 * element_slack * epsilon_;
  const Totals summary = reduce_elements(Summary{rtol}, actual, real);
  // Scales come from the elements that differ, so that a masked logit of -1e9 hides nothing beside it.
  const double differing_count = summary.sums[Summary::differing_count];
  const double typical = differing_count > 0 ? std::exp2(summary.sums[Summary::exponent_sum] / differing_count) : 0;
  const double atol = std::max({epsilon_ * saturation_ulps * std::min(signal_, 1.0), epsilon_ * typical_ulps * typical,
                                tiniest_, is_quantized_ ? overall.atol : 0});
  double squared_error = summary.sums[Summary::squared_error];
  double product = summary.sums[Summary::product];

  if (statistics.mismatches > 0 || summary.maxima[Summary::excess] > atol || waivers.bounds) {
    const BoundRule rule{overall.atol,
                         rtol,
                         atol,
                         element_slack,
                         limits_.largest,
                         is_integer,
                         waivers.nan,
                         waivers.plus_infinity,
                         waivers.minus_infinity,
                         waivers.unstable};
    const Tensor each = limits_.each
                            ? *limits_.each
                            : map_elements(WidenKernel{}, DType::float32, real.shape(), real.device(), real, real);
    const Totals counts = waivers.bounds ? reduce_elements(BoundKernel{rule}, actual, real, each, *waivers.bounds)
                                         : reduce_elements(BoundKernel{rule}, actual, real, each);
    const auto get_count = [&](BoundRule::Class kind) { return static_cast<std::int64_t>(counts.sums[kind]); };
    result = {statistics,
              get_count(BoundRule::mismatch),
              get_count(BoundRule::jump),
              get_count(BoundRule::non_finite_reference),
              get_count(BoundRule::unstable),
              get_count(BoundRule::waived)};
    const std::int64_t waived_count = result.non_finite_count + result.unstable_count + result.waived_count;
    // Integers past 2^53 can differ where their doubles do not.
    if (is_integer) result.mismatch_count = statistics.mismatches - waived_count;
    if (result.mismatch_count > 0 && !is_integer && (waived_count > 0 || statistics.mismatches == 0)) {
      const KeepMismatchKernel keep{rule};
      const Tensor kept =
          waivers.bounds
              ? map_elements(keep, actual.dtype(), actual.shape(), real.device(), actual, real, each, *waivers.bounds)
              : map_elements(keep, actual.dtype(), actual.shape(), real.device(), actual, real, each);
      result.statistics = measure(kept, cast(expected_, actual.dtype()), {0, 0, true});
    }
    if (result.mismatch_count > 0 || is_integer) return result;
    squared_error = counts.sums[BoundKernel::squared_error];
    product = counts.sums[BoundKernel::product];
  }

  // The whole tensor is bounded too: a small bias everywhere can stay under the noise of the worst element.
  const auto count = static_cast<double>(expected_.size());
  const double squared_signal = summary.sums[Summary::squared_signal];
  const bool is_coarse = epsilon_ > epsilon(DType::float32);
  const double min_rms = is_coarse ? std::max(epsilon_ * std::sqrt(squared_signal / count), tiniest_)
                                   : std::max(get_least(summary.maxima[Summary::differing_signal]), atol / 2);
  const double sampling_margin = is_coarse ? 1 + (4 / std::sqrt(count)) : 1;
  const double allowed_rms = std::max(limits_.rms, min_rms);
  bool fails = std::isfinite(squared_error) && std::sqrt(squared_error / count) > allowed_rms * sampling_margin;
  if (is_coarse && squared_signal > 0 && std::isnormal(squared_error)) {
    const double gain = product / squared_signal;
    const double rms = std::sqrt(squared_signal / count);
    const double standard_error = std::sqrt(std::max(0.0, squared_error - (gain * product)) / squared_signal / count);
    const double allowed_gain =
        std::max({min_shared_ulps * epsilon_, tiniest_ / rms, (epsilon_ / 2) + limits_.gain}) + (6 * standard_error);
    if (std::abs(gain) > allowed_gain) result.gain = gain;
    const bool is_plain = result.jump_count + result.waived_count + result.unstable_count == 0;
    if (result.gain == 0 && is_plain) assess_shared_errors(actual, allowed_rms, result);
    fails |= result.gain != 0 || result.bias != 0 || result.channel;
  }
  if (fails) result.mismatch_count = std::max<std::int64_t>(1, static_cast<std::int64_t>(differing_count));
  return result;
}

void ErrorBound::assess_shared_errors(const Tensor& actual, double allowed_rms, Assessment& result) const {
  const Moments moments = moments_of(actual, expected_);
  const double bias = (moments.actual - moments.expected) / moments.count;
  const double standard_error =
      std::sqrt(std::max(0.0, (moments.error_squares / moments.count) - (bias * bias)) / moments.count);
  const double rms = std::sqrt(moments.expected_squares / moments.count);
  if (std::abs(bias) > std::max({min_shared_ulps * epsilon_ * rms, tiniest_, limits_.rms}) + (6 * standard_error))
    result.bias = bias;
  if (result.bias == 0) result.channel = find_channel_error(actual, expected_, allowed_rms, epsilon_);
}

bool has_same_bits(const Tensor& actual, const Tensor& expected) {
  if (identical(actual, expected)) return true;
  if (actual.dtype() != expected.dtype() || is_exact(expected.dtype())) return false;
  return measure(actual, expected, {0, 0, true}).mismatches == 0 &&
         reduce_elements(Summary{}, actual, expected).sums[Summary::zero_sign_count] == 0;
}

}  // namespace twinrun
