#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <complex>

#include "layouts.h"
#include "twinrun/compare.h"

// The properties of measure(), for any device. The reference shares no code with the element rule.

namespace twinrun {

inline std::vector<std::complex<double>> to_complex_values(const Tensor& tensor) {
  const std::vector<double> parts = to_doubles(tensor);
  std::vector<std::complex<double>> values;
  for (std::int64_t k = 0; k < tensor.size(); ++k)
    values.push_back(is_complex(tensor.dtype()) ? std::complex(parts[2 * k], parts[(2 * k) + 1]) : parts[k]);
  return values;
}

/// The definition, one element at a time, for integers that a double holds and distances that do not overflow.
inline Statistics measure_with_scalars(const Tensor& actual, const Tensor& expected, const Tolerance& tolerance) {
  const auto actual_values = to_complex_values(actual), expected_values = to_complex_values(expected);
  const auto is_nan = [](std::complex<double> x) { return std::isnan(x.real()) || std::isnan(x.imag()); };
  const auto is_finite = [](std::complex<double> x) { return std::isfinite(x.real()) && std::isfinite(x.imag()); };
  const auto is_close = [&](auto a, auto e) {
    return std::abs(a - e) <= tolerance.atol + (tolerance.rtol * std::abs(e));
  };
  const auto parts_agree = [&](double a, double e) {
    if (std::isfinite(a) && std::isfinite(e)) return is_close(a, e);
    return a == e || (tolerance.equal_nan && std::isnan(a) && std::isnan(e));
  };
  Statistics result{.count = expected.size()};
  for (std::int64_t k = 0; k < expected.size(); ++k) {
    const std::complex<double> a = actual_values[k], e = expected_values[k];
    if (!is_finite(a)) ++(is_nan(a) ? result.actual_nans : result.actual_infinities);
    if (!is_finite(e)) ++(is_nan(e) ? result.expected_nans : result.expected_infinities);
    const double error = std::abs(a - e);
    if (is_finite(a) && is_finite(e)) {
      result.max_absolute = std::max(result.max_absolute, error);
      result.max_expected = std::max(result.max_expected, std::abs(e));
      result.squared_error += error * error;
      if (is_close(a, e)) continue;
    } else {
      if (parts_agree(a.real(), e.real()) && parts_agree(a.imag(), e.imag())) continue;
      ++result.nonfinite_mismatches;
    }
    result.worst.push_back({k, a.real(), e.real(), error, error / std::abs(e)});
  }
  if (is_exact(actual.dtype()) && is_exact(expected.dtype())) result.max_expected = 0;
  result.mismatches = std::ssize(result.worst);
  const auto rank_by = [](double Element::* error) {
    return [error](const Element& element) {
      return std::tuple(!std::isnan(element.*error), std::isnan(element.*error) ? 0 : -(element.*error),
                        element.position);
    };
  };
  if (result.mismatches > 0) result.worst_relative = std::ranges::min(result.worst, {}, rank_by(&Element::relative));
  std::ranges::sort(result.worst, {}, rank_by(&Element::absolute));
  result.worst.resize(std::min(result.worst.size(), Statistics::kept));
  return result;
}

inline void expect_same_statistics(const Statistics& actual, const Statistics& expected) {
  for (const auto counter :
       {&Statistics::count, &Statistics::mismatches, &Statistics::nonfinite_mismatches, &Statistics::actual_nans,
        &Statistics::expected_nans, &Statistics::actual_infinities, &Statistics::expected_infinities}) {
    EXPECT_EQ(actual.*counter, expected.*counter);
  }
  const auto is_near = [](double a, double e, double rtol) {
    return a == e || (std::isnan(a) && std::isnan(e)) || std::abs(a - e) <= (rtol * std::abs(e)) + DBL_MIN;
  };
  EXPECT_PRED3(is_near, actual.max_absolute, expected.max_absolute, 1e-6);
  EXPECT_PRED3(is_near, actual.max_expected, expected.max_expected, 1e-15);
  EXPECT_PRED3(is_near, actual.squared_error, expected.squared_error, 1e-3);
  const auto expect_same_element = [&](const Element& a, const Element& e) {
    EXPECT_EQ(a.position, e.position);
    for (const auto member : {&Element::actual, &Element::expected, &Element::absolute, &Element::relative})
      EXPECT_PRED3(is_near, a.*member, e.*member, 1e-15);
  };
  expect_same_element(actual.worst_relative, expected.worst_relative);
  ASSERT_EQ(actual.worst.size(), expected.worst.size());
  for (std::size_t k = 0; k < expected.worst.size(); ++k) expect_same_element(actual.worst[k], expected.worst[k]);
}

/// Generates a shape, layouts, a tolerance and values from `seed`. `shape` replaces the generated one.
inline void expect_measure_agrees_with_reference(DType actual_dtype, DType expected_dtype, std::uint64_t seed,
                                                 Device device, std::optional<Shape> shape = {}) {
  Random random(seed);
  if (!shape) shape = make_random_shape(random);
  const auto choose = [&](auto... choices) { return std::array{choices...}[random.below(sizeof...(choices))]; };
  const Tolerance tolerance{choose(0.0, 1.3e-6, 0x1p-7), choose(0.0, 1e-5, 0x1p-4), random.chance(0.5)};
  const double fault_rate = choose(0.0, 0.001, 0.3);
  const bool has_complex = is_complex(actual_dtype) || is_complex(expected_dtype);
  const auto choose_special = [&](DType dtype) {
    return choose(std::nan(""), HUGE_VAL, -HUGE_VAL, std::min(highest(dtype), has_complex ? 1e3 : 1e300),
                  tiniest(dtype));
  };

  std::vector<double> values(element_count(*shape) * 2);
  for (double& value : values) value = random.normal() * (is_exact(expected_dtype) ? 20 : 1);
  const Tensor rounded = cast(from_doubles(DType::complex128, *shape, values), expected_dtype);
  std::vector<double> expected_values = to_doubles(cast(rounded, DType::complex128));
  std::vector<double> actual_values = expected_values;
  for (std::size_t k = 0; k < actual_values.size(); ++k) {
    // Errors on both sides of the bound, and at it.
    const double bound = tolerance.atol + (tolerance.rtol * std::abs(expected_values[k]));
    actual_values[k] +=
        bound * (random.chance(fault_rate) ? choose(1.0, 1.000001, 0.999999, 3.0) : random.uniform(-0.4, 0.4));
    if (random.chance(fault_rate / 4)) actual_values[k] = choose_special(actual_dtype);
    if (random.chance(fault_rate / 4))
      expected_values[k] = random.chance(0.5) ? actual_values[k] : choose_special(expected_dtype);
  }
  const Tensor actual = cast(from_doubles(DType::complex128, *shape, actual_values), actual_dtype);
  const Tensor expected = cast(from_doubles(DType::complex128, *shape, expected_values), expected_dtype);

  SCOPED_TRACE(describe(actual) + " against " + describe(expected) + ", seed " + std::to_string(seed));
  const Tensor actual_copy = copy_to_random_layout(actual, random, device);
  const Tensor expected_copy = copy_to_random_layout(expected, random, device);
  expect_same_statistics(measure(actual_copy, expected_copy, tolerance),
                         measure_with_scalars(actual, expected, tolerance));
}

inline void expect_exact_measure_at_range_ends(Device device) {
  const auto count_mismatches = [&](DType dtype, auto actual, auto expected, const Tolerance& tolerance) {
    return measure(Tensor(dtype, {}, {}, &actual, nullptr).to(device),
                   Tensor(dtype, {}, {}, &expected, nullptr).to(device), tolerance)
        .mismatches;
  };
  constexpr std::int64_t large = std::int64_t{1} << 62;
  EXPECT_EQ(count_mismatches(DType::int64, large + 1, large, {}), 1);
  EXPECT_EQ(count_mismatches(DType::int64, -large - 1, -large, {0, 1}), 0);
  EXPECT_EQ(count_mismatches(DType::int64, INT64_MIN, INT64_MAX, {0, 1}), 1);
  EXPECT_EQ(count_mismatches(DType::uint64, UINT64_MAX, UINT64_MAX - 2, {0, 1}), 1);
  EXPECT_EQ(count_mismatches(DType::uint64, UINT64_MAX, UINT64_MAX - 2, {0, 2}), 0);
  EXPECT_EQ(count_mismatches(DType::float64, DBL_MAX, -DBL_MAX, {1.5, 0}), 1);
  EXPECT_EQ(count_mismatches(DType::float64, DBL_MAX, -DBL_MAX, {2, 0}), 0);
  EXPECT_EQ(count_mismatches(DType::float64, DBL_TRUE_MIN, 0.0, {}), 1);
  EXPECT_EQ(count_mismatches(DType::float32, FLT_MAX, -FLT_MAX, {2, 0}), 0);
  EXPECT_EQ(count_mismatches(DType::float32, FLT_TRUE_MIN, 0.0F, {}), 1);
  EXPECT_EQ(count_mismatches(DType::float32, 1.0F, HUGE_VALF, {HUGE_VAL, HUGE_VAL}), 1);
  EXPECT_EQ(count_mismatches(DType::complex128, std::complex(0.0, 0.0), std::complex(DBL_MAX, DBL_MAX), {0.9, 0}), 1);
  EXPECT_EQ(count_mismatches(DType::complex128, std::complex(3e-200, 4e-200), std::complex(0.0), {0, 4.9e-200}), 1);
}

}  // namespace twinrun
