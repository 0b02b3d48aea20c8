#include "compare/count.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "compare/count.cpp"
#include <hwy/foreach_target.h>
// foreach_target.h must come first.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace twinrun::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

#if HWY_HAVE_FLOAT64
template <bool IsComplex>
std::optional<Count> count_as(const double* actual, const double* expected, std::size_t count,
                              const Tolerance& tolerance) {
  const hn::CappedTag<double, 32> d;
  const auto rtol = hn::Set(d, tolerance.rtol);
  const auto atol = hn::Set(d, tolerance.atol);
  const auto zero = hn::Zero(d);
  auto largest = zero, signal = zero, squares = zero, worst = zero, worst_share = zero;
  auto undecided = hn::MaskFalse(d);
  Count found;
  for (std::size_t k = 0; k < count; k += hn::Lanes(d)) {
    auto error = zero, magnitude = zero;
    if constexpr (IsComplex) {
      auto a_real = zero, a_imaginary = zero, e_real = zero, e_imaginary = zero;
      hn::LoadInterleaved2(d, actual + (2 * k), a_real, a_imaginary);
      hn::LoadInterleaved2(d, expected + (2 * k), e_real, e_imaginary);
      const auto length = [&](auto real, auto imaginary) HWY_ATTR {
        const auto power = hn::MulAdd(real, real, hn::Mul(imaginary, imaginary));
        undecided = hn::Or(
            undecided, hn::And(hn::Lt(power, hn::Set(d, 1e-280)), hn::Or(hn::Ne(real, zero), hn::Ne(imaginary, zero))));
        return hn::Sqrt(power);
      };
      error = length(hn::Sub(a_real, e_real), hn::Sub(a_imaginary, e_imaginary));
      magnitude = length(e_real, e_imaginary);
    } else {
      const auto a = hn::LoadU(d, actual + k);
      const auto e = hn::LoadU(d, expected + k);
      const auto infinite = hn::And(hn::IsInf(e), hn::Eq(a, e));
      const auto nan = hn::And(hn::And(hn::IsNaN(a), hn::IsNaN(e)), hn::SetMask(d, tolerance.equal_nan));
      found.totals.expected_infinities += static_cast<std::int64_t>(hn::CountTrue(d, infinite));
      found.totals.expected_nans += static_cast<std::int64_t>(hn::CountTrue(d, nan));
      error = hn::IfThenZeroElse(hn::Or(infinite, nan), hn::AbsDiff(a, e));
      magnitude = hn::IfThenZeroElse(hn::Or(infinite, nan), hn::Abs(e));
    }
    const auto bound = hn::MulAdd(rtol, magnitude, atol);
    const auto fails = hn::Gt(error, hn::Mul(bound, hn::Set(d, 1 + 1e-14)));
    const auto passes = hn::Le(error, hn::Mul(bound, hn::Set(d, 1 - 1e-14)));
    const auto fits = hn::Lt(hn::Add(error, magnitude), hn::Set(d, 0x1p52));
    undecided = hn::Or(undecided, hn::Not(hn::And(fits, hn::Or(fails, passes))));
    largest = hn::Max(largest, error);
    signal = hn::Max(signal, magnitude);
    squares = hn::MulAdd(error, error, squares);
    if (hn::AllFalse(d, fails)) continue;
    found.totals.mismatches += static_cast<std::int64_t>(hn::CountTrue(d, fails));
    worst = hn::Max(worst, hn::IfThenElseZero(fails, error));
    worst_share = hn::Max(worst_share, hn::IfThenElseZero(fails, hn::Div(error, magnitude)));
  }
  if (!hn::AllFalse(d, undecided)) return std::nullopt;
  found.totals.actual_nans = found.totals.expected_nans;
  found.totals.actual_infinities = found.totals.expected_infinities;
  found.totals.max_absolute = hn::ReduceMax(d, largest);
  found.totals.max_expected = hn::ReduceMax(d, signal);
  found.totals.squared_error = hn::ReduceSum(d, squares);
  found.worst_absolute = hn::ReduceMax(d, worst);
  found.worst_relative = hn::ReduceMax(d, worst_share);
  return found;
}
#else
template <bool IsComplex>
std::optional<Count> count_as(const double*, const double*, std::size_t, const Tolerance&) {
  return std::nullopt;
}
#endif

std::optional<Count> count_doubles(const double* actual, const double* expected, std::size_t count, bool is_complex,
                                   const Tolerance& tolerance) {
  return is_complex ? count_as<true>(actual, expected, count, tolerance)
                    : count_as<false>(actual, expected, count, tolerance);
}

}  // namespace
}  // namespace twinrun::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace twinrun {

HWY_EXPORT(count_doubles);

std::optional<Count> count_errors(const double* actual, const double* expected, std::size_t count, bool is_complex,
                                  const Tolerance& tolerance) {
  return HWY_DYNAMIC_DISPATCH(count_doubles)(actual, expected, count, is_complex, tolerance);
}

}  // namespace twinrun
#endif
