#pragma once

#include "tensor/codec_kernel.h"

// The definition of agreement for one pair of elements, and of the order of mismatches, for the host and for CUDA.

namespace twinrun {

/// An element of any dtype, without rounding.
struct Number {
  double real = 0, imaginary = 0;
  double remainder = 0;  ///< What `real` rounds off a 64-bit integer.
};

template <class Stored>
TWINRUN_KERNEL_FUNCTION Number decode_number(Stored stored) {
  if constexpr (ComplexStorage<Stored>) {
    return {decode_element<double>(stored.real), decode_element<double>(stored.imaginary)};
  } else if constexpr (IntegerStorage<Stored> && sizeof(Stored) == 8) {
    const auto low = static_cast<double>(stored & 0xffffffff);
    const auto high = static_cast<double>(stored - (stored & 0xffffffff));
    const double rounded = high + low;
    return {rounded, 0, (high - rounded) + low};
  } else {
    return {decode_element<double>(stored)};
  }
}

/// hypot() from correctly rounded operations, so that the host and a device give the same bits.
TWINRUN_KERNEL_FUNCTION double get_modulus(double real, double imaginary) {
  if (imaginary == 0) return fabs(real);
  const double largest = fmax(fabs(real), fabs(imaginary));
  if (!isfinite(largest)) return largest;
  const double scale = largest > 0x1p500 ? 0x1p-600 : (largest < 0x1p-500 ? 0x1p600 : 1.0);
  const double inverse = largest > 0x1p500 ? 0x1p600 : (largest < 0x1p-500 ? 0x1p-600 : 1.0);
  return sqrt(((real * scale) * (real * scale)) + ((imaginary * scale) * (imaginary * scale))) * inverse;
}

/// |actual - expected| and |expected|, both times `scale`.
struct Distance {
  double error, magnitude, scale;

  TWINRUN_KERNEL_FUNCTION double get_absolute() const { return scale == 1 ? error : error * 4; }
  TWINRUN_KERNEL_FUNCTION double get_relative() const { return error / magnitude; }
  TWINRUN_KERNEL_FUNCTION bool is_within(double rtol, double atol) const {
    return error <= (atol * scale) + (magnitude > 0 ? rtol * magnitude : 0);
  }
};

TWINRUN_KERNEL_FUNCTION Distance get_distance(const Number& actual, const Number& expected) {
  const auto get_scaled = [&](double scale) {
    const double real = ((actual.real * scale) - (expected.real * scale)) + (actual.remainder - expected.remainder);
    return Distance{get_modulus(real, (actual.imaginary * scale) - (expected.imaginary * scale)),
                    get_modulus(expected.real * scale, expected.imaginary * scale), scale};
  };
  const Distance distance = get_scaled(1);
  // A quarter of the distance between any two finite numbers is finite.
  return isfinite(distance.error + distance.magnitude) ? distance : get_scaled(0.25);
}

/// Adds a pair to `totals`, which has the counts and errors of a Statistics, and returns whether it is a mismatch.
/// `distance` is get_distance(actual, expected), and `tolerance` has the members of a Tolerance.
template <class Accumulator, class Bounds>
TWINRUN_KERNEL_FUNCTION bool add_pair(Accumulator& totals, const Number& actual, const Number& expected,
                                      const Distance& distance, const Bounds& tolerance) {
  const auto is_finite = [](const Number& number) { return isfinite(number.real) && isfinite(number.imaginary); };
  const auto is_nan = [](const Number& number) { return isnan(number.real) || isnan(number.imaginary); };
  if (is_finite(actual) && is_finite(expected)) {
    const double absolute = distance.get_absolute();
    totals.max_absolute = fmax(totals.max_absolute, absolute);
    totals.max_expected = fmax(totals.max_expected, distance.scale == 1 ? distance.magnitude : distance.magnitude * 4);
    totals.squared_error += absolute * absolute;
    if (distance.is_within(tolerance.rtol, tolerance.atol)) return false;
  } else {
    totals.actual_nans += is_nan(actual);
    totals.expected_nans += is_nan(expected);
    totals.actual_infinities += !is_finite(actual) && !is_nan(actual);
    totals.expected_infinities += !is_finite(expected) && !is_nan(expected);
    // Part by part, so that NaN in one part of a complex number hides nothing in the other.
    const auto parts_agree = [&](double a, double e) {
      if (isfinite(a) && isfinite(e)) return get_distance({a}, {e}).is_within(tolerance.rtol, tolerance.atol);
      return a == e || (tolerance.equal_nan && isnan(a) && isnan(e));
    };
    if (parts_agree(actual.real, expected.real) && parts_agree(actual.imaginary, expected.imaginary)) return false;
    ++totals.nonfinite_mismatches;
  }
  ++totals.mismatches;
  return true;
}

/// Adds the counts and errors that add_pair() accumulates.
template <class Whole, class Part>
TWINRUN_KERNEL_FUNCTION void add_pair_totals(Whole& whole, const Part& part) {
  whole.mismatches += part.mismatches;
  whole.nonfinite_mismatches += part.nonfinite_mismatches;
  whole.actual_nans += part.actual_nans;
  whole.expected_nans += part.expected_nans;
  whole.actual_infinities += part.actual_infinities;
  whole.expected_infinities += part.expected_infinities;
  whole.max_absolute = fmax(whole.max_absolute, part.max_absolute);
  whole.max_expected = fmax(whole.max_expected, part.max_expected);
  whole.squared_error += part.squared_error;
}

/// Orders errors with NaN above all others.
TWINRUN_KERNEL_FUNCTION bool is_larger(double a, double b) { return isnan(a) ? !isnan(b) : a > b; }

/// A mismatch in the order of the worst: the larger error first, and of equal errors the lower row-major index.
struct RankedError {
  double error = -1;  ///< Negative for no mismatch, which ranks last.
  Index index = -1;

  TWINRUN_KERNEL_FUNCTION bool ranks_before(const RankedError& other) const {
    return is_larger(error, other.error) || (!is_larger(other.error, error) && index < other.index);
  }
};

/// A tolerance for a test in `Real` arithmetic. It is lower than `bound` by more than that test's rounding errors, so
/// a pair that passes the test also passes add_pair().
template <class Real>
TWINRUN_KERNEL_FUNCTION Real narrow_tolerance(double bound) {
  constexpr double largest = sizeof(Real) == 4 ? 0x1p127 : 0x1p1023, epsilon = sizeof(Real) == 4 ? 0x1p-23 : 0x1p-52;
  constexpr double smallest_normal = sizeof(Real) == 4 ? 0x1p-126 : 0x1p-1022;
  return bound < smallest_normal ? 0 : static_cast<Real>(fmin(bound, largest) * (1 - (8 * epsilon)));
}

}  // namespace twinrun
