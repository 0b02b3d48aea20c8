#pragma once

#include "tensor/kernel.h"

namespace twinrun {

constexpr double largest_double = 0x1.fffffffffffffp1023;

TWINRUN_KERNEL_FUNCTION bool is_finite(double value) { return fabs(value) <= largest_double; }
/// Whether two elements are equal, where NaN equals NaN.
TWINRUN_KERNEL_FUNCTION bool is_equal(double a, double b) { return a == b || (a != a && b != b); }
TWINRUN_KERNEL_FUNCTION void keep_larger(double& maximum, double value) { maximum = value > maximum ? value : maximum; }

/// The sums that error bounds are scaled by, and that the tests of the whole tensor need.
struct ErrorSummaryKernel {
  using Real = double;
  static constexpr const char* header = "tolerance/bound_kernel.h";
  static constexpr const char* name = "twinrun::ErrorSummaryKernel";

  enum Sum : unsigned char { squared_error, squared_signal, product, exponent_sum, differing_count, zero_sign_count };
  enum Maximum : unsigned char { differing_signal, excess };

  double rtol;

  TWINRUN_KERNEL_FUNCTION void operator()(Totals& totals, Index /*index*/, double actual, double expected) const {
    const double error = actual - expected;
    if (!is_finite(error)) return;
    totals.sums[squared_signal] += expected * expected;
    const union {
      double real;
      unsigned long long bits;
    } ours{expected}, theirs{actual};
    if (error == 0) {
      if (ours.bits != theirs.bits) totals.sums[zero_sign_count] += 1;
      return;
    }
    totals.sums[squared_error] += error * error;
    totals.sums[product] += error * expected;
    keep_larger(totals.maxima[excess], fabs(error) - (rtol * fabs(expected)));
    if (expected == 0) return;
    totals.sums[exponent_sum] += static_cast<int>((ours.bits >> 52) & 0x7ff) - 1023;
    totals.sums[differing_count] += 1;
    keep_larger(totals.maxima[differing_signal], fabs(expected));
  }
};

/// Widens each element's bound to `margin` times its error in a perturbation run. The bound gets a minus sign where a
/// run is not finite, so that its magnitude stays finite.
struct WidenKernel {
  using Real = double;
  static constexpr const char* header = "tolerance/bound_kernel.h";
  static constexpr const char* name = "twinrun::WidenKernel";

  double margin;
  double highest;  ///< Of the type that stores the bounds.

  TWINRUN_KERNEL_FUNCTION double operator()(Index /*index*/, double perturbed, double expected,
                                            double bound = 0) const {
    if (is_equal(perturbed, expected)) return bound;
    const double error = margin * fabs(perturbed - expected);
    if (!(error <= highest)) return copysign(bound, -1.0);
    return copysign(error > fabs(bound) ? error : bound, bound);
  }
};

/// Classifies each element against its bound and its waivers.
struct BoundRule {
  using Real = double;
  static constexpr const char* header = "tolerance/bound_kernel.h";

  enum Class : unsigned char { within, jump, non_finite_reference, unstable, waived, mismatch };

  double largest;            ///< The bound of every element, before its own.
  double rtol, atol, slack;  ///< The bound of a small element: atol + rtol * |expected| + slack * its own.
  double zero_atol;          ///< What is added to that where the expected value is zero.
  bool is_exact;
  bool waives_nan, waives_plus_infinity, waives_minus_infinity, waives_unstable;

  TWINRUN_KERNEL_FUNCTION Class classify(double actual, double expected, double own, double waiver) const {
    if (is_equal(actual, expected)) return within;
    if (!is_finite(expected) &&
        (expected > 0 ? waives_plus_infinity : (expected < 0 ? waives_minus_infinity : waives_nan)))
      return non_finite_reference;
    const double error = fabs(actual - expected);
    const double small = atol + (rtol * fabs(expected)) + (slack * fabs(own)) + (expected == 0 ? zero_atol : 0);
    const bool passes = !is_exact && is_finite(error) && error <= largest + fabs(own) && error <= small;
    if (error <= waiver || waiver > largest_double) return passes ? jump : waived;
    if (passes) return error <= largest ? within : jump;
    // Which index an argmax flips to says nothing about how close the tie was.
    const bool is_unstable = is_exact ? own > 0 : copysign(1.0, own) < 0 && !(is_finite(actual) && is_finite(expected));
    return is_unstable && waives_unstable ? unstable : mismatch;
  }
};

/// Counts the elements of each class, and sums the errors of those that are `within`.
struct BoundKernel : BoundRule {
  static constexpr const char* name = "twinrun::BoundKernel";

  enum Sum : unsigned char { squared_error = within, product = mismatch + 1 };

  TWINRUN_KERNEL_FUNCTION void operator()(Totals& totals, Index /*index*/, double actual, double expected, double own,
                                          double waiver = 0) const {
    const Class kind = classify(actual, expected, own, waiver);
    for (int other = jump; other <= mismatch; ++other) totals.sums[other] += kind == other ? 1 : 0;
    if (kind != within || is_equal(actual, expected)) return;
    totals.sums[squared_error] += (actual - expected) * (actual - expected);
    totals.sums[product] += (actual - expected) * expected;
  }
};

/// The actual element where it is a mismatch, and elsewhere the expected one.
struct KeepMismatchKernel : BoundRule {
  static constexpr const char* name = "twinrun::KeepMismatchKernel";

  TWINRUN_KERNEL_FUNCTION double operator()(Index /*index*/, double actual, double expected, double own,
                                            double waiver = 0) const {
    return classify(actual, expected, own, waiver) == mismatch ? actual : expected;
  }
};

}  // namespace twinrun
