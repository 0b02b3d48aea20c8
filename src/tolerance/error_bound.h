#pragma once

#include <optional>

#include "compare/channel_error.h"
#include "twinrun/compare.h"

namespace twinrun {

/// Saturating functions are accurate only to a few ULPs of 1.
inline constexpr double saturation_ulps = 8;

/// Whether a float stands for "left out" in an additive mask.
inline bool is_sentinel(double value) { return value <= -1e4; }

inline bool is_low_precision(DType dtype) { return epsilon(dtype) > epsilon(DType::float32); }

/// How far rounding moves one tensor, learned from perturbation runs, which differ from the reference by rounding
/// alone. docs/method.md gives the formulas.
class ErrorBound {
 public:
  /// `precision` is the coarsest float that the candidate computes in, if that is coarser than float32, or int8.
  ErrorBound(Tensor expected, std::optional<DType> precision);

  const Tensor& expected() const { return expected_; }
  /// The largest finite magnitude.
  double signal() const { return signal_; }
  /// The largest error that runs showed, apart from jumps, and at least one ULP of the signal.
  double noise() const { return std::max(limits_.noise, epsilon_ * signal_); }
  /// The bound of every element, before what runs showed of that element alone.
  Tolerance tolerance() const;
  /// Whether so much error is allowed that agreement shows little.
  bool is_wide() const;
  /// Whether a run is within reach of rounding without a jump.
  bool is_close(const Tensor& perturbed) const;

  /// The error that a candidate may have, in multiples of a run's.
  struct Margin {
    double element, rms;
  };
  /// Widens the bounds that hold for the whole tensor.
  void widen_overall(const Tensor& perturbed, Margin margin);
  /// Widens the bounds of the elements that the run moved.
  void widen_elements(const Tensor& perturbed, double margin);
  /// Starts from what runs showed of the same output on other inputs, up to a few ULPs.
  void borrow(const ErrorBound& usual);

  /// All that runs have shown, in a form that can be stored.
  struct Limits {
    double noise = 0, largest = 0, rms = 0, gain = 0;
    /// For each element of the real view, a bound on top of `largest`. Its sign is minus where a run was not finite.
    std::optional<Tensor> each = {};
  };
  const Limits& get_limits() const { return limits_; }
  void set_limits(Limits limits) { limits_ = std::move(limits); }

  /// Which elements may be outside their bounds.
  struct Waivers {
    bool nan = false, plus_infinity = false, minus_infinity = false;  ///< Where the reference holds that.
    bool unstable = false;              ///< Where a run flipped an integer, or was not finite.
    std::optional<Tensor> bounds = {};  ///< Where the error is within this, which may be infinite.
  };
  struct Assessment {
    Statistics statistics;  ///< Against tolerance(). Of the mismatches alone, if others are waived.
    std::int64_t mismatch_count = 0;
    std::int64_t jump_count = 0;  ///< Elements past tolerance() that runs moved as far.
    std::int64_t non_finite_count = 0, unstable_count = 0, waived_count = 0;
    double gain = 0;  ///< The relative error that all elements share, if that is what fails.
    double bias = 0;  ///< Likewise the absolute error.
    std::optional<ChannelError> channel = {};
  };
  Assessment assess(const Tensor& actual, const Waivers& waivers) const;

 private:
  double get_least(double signal) const;
  /// Tests the bias of a low-precision tensor, and the gain and bias of each channel.
  void assess_shared_errors(const Tensor& actual, double allowed_rms, Assessment& result) const;

  Tensor expected_;
  double epsilon_, tiniest_, signal_;
  /// A quantizer may clip outliers, so only the errors that many elements share are bounded.
  bool is_quantized_;
  Limits limits_;
};

/// Whether two tensors have the same dtype and bits, where all NaN count as one.
bool has_same_bits(const Tensor& actual, const Tensor& expected);

}  // namespace twinrun
