#include "compare/screen.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "compare/element_rule_kernel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "compare/screen.cpp"
#include <hwy/foreach_target.h>
// foreach_target.h must come first.
#include <hwy/highway.h>

#include <cstring>

HWY_BEFORE_NAMESPACE();
namespace twinrun::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

/// The first or second of the two vectors that two vectors' worth of elements widen to. It loads bytes, as the
/// elements need not be aligned.
template <class Stored, bool Second, class D>
HWY_INLINE hn::Vec<D> load_widened(D d, const std::byte* source) {
  const auto load = [](auto tag, const std::byte* start) HWY_ATTR {
    const hn::Repartition<std::uint8_t, decltype(tag)> bytes;
    return hn::BitCast(tag, hn::LoadU(bytes, reinterpret_cast<const std::uint8_t*>(start)));
  };
  [[maybe_unused]] const std::byte* half = source + (Second ? hn::Lanes(d) * sizeof(Stored) : 0);
  if constexpr (std::is_same_v<Stored, hwy::bfloat16_t>) {
    // The order does not matter, and even and odd elements widen with one shift or mask.
    const auto bits = load(hn::RebindToUnsigned<D>(), source);
    return hn::BitCast(
        d, Second ? hn::And(bits, hn::Set(hn::RebindToUnsigned<D>(), 0xffff0000)) : hn::ShiftLeft<16>(bits));
  } else if constexpr (sizeof(Stored) == 2) {
    return hn::PromoteTo(d, load(hn::Rebind<Stored, D>(), half));
  } else {
    return load(d, half);
  }
}

/// Calls use(actual, expected) on each vector. The last ones are padded with zeros.
template <class Stored, class D, class Use>
HWY_INLINE void for_each_pair(D d, const std::byte* actual, const std::byte* expected, std::size_t count, Use use) {
  const std::size_t step = 2 * hn::Lanes(d) * sizeof(Stored);
  const std::size_t size = count * sizeof(Stored);
  const auto visit = [&](const std::byte* a, const std::byte* e) HWY_ATTR {
    use(load_widened<Stored, false>(d, a), load_widened<Stored, false>(d, e));
    use(load_widened<Stored, true>(d, a), load_widened<Stored, true>(d, e));
  };
  std::size_t at = 0;
  for (; at + step <= size; at += step) visit(actual + at, expected + at);
  if (at == size) return;
  std::byte rest[2][2 * HWY_MAX_BYTES] = {};
  std::copy(actual + at, actual + size, rest[0]);
  std::copy(expected + at, expected + size, rest[1]);
  visit(rest[0], rest[1]);
}

/// Floats that are not negative order as their bits do, and the integer units are idle.
template <class D>
HWY_INLINE hn::Vec<D> max_of_magnitudes(D d, hn::Vec<D> a, hn::Vec<D> b) {
  if constexpr (sizeof(hn::TFromD<D>) == 8) return hn::Max(a, b);
  const hn::RebindToSigned<D> integers;
  return hn::BitCast(d, hn::Max(hn::BitCast(integers, a), hn::BitCast(integers, b)));
}

/// Only the second attempt, which is slower, allows for the equal infinities of a mask.
template <class Stored, bool IsMasked = false>
bool screen_as(const std::byte* actual, const std::byte* expected, std::size_t count, const Tolerance& tolerance,
               Statistics& statistics) {
  using T = std::conditional_t<sizeof(Stored) == 8, double, float>;
  using Limits = std::numeric_limits<T>;
  const hn::ScalableTag<T> d;
  const auto rtol = hn::Set(d, narrow_tolerance<T>(tolerance.rtol));
  auto largest = hn::Zero(d);
  auto signal = hn::Zero(d);
  auto excess = hn::Zero(d);
  auto squares = hn::Zero(d);
  auto other_squares = hn::Zero(d);  // Two sums take turns, so that neither waits for its last addition.
  std::size_t infinities = 0;
  for_each_pair<Stored>(d, actual, expected, count, [&](auto a, auto e) HWY_ATTR {
    auto error = hn::AbsDiff(a, e);
    auto magnitude = hn::Abs(e);
    if constexpr (IsMasked) {
      const auto masked = hn::And(hn::IsInf(e), hn::Eq(a, e));
      infinities += hn::CountTrue(d, masked);
      error = hn::IfThenZeroElse(masked, error);
      magnitude = hn::IfThenZeroElse(masked, magnitude);
    }
    largest = max_of_magnitudes(d, largest, error);
    signal = max_of_magnitudes(d, signal, magnitude);
    excess = hn::Max(excess, hn::NegMulAdd(rtol, magnitude, error));
    squares = std::exchange(other_squares, hn::MulAdd(error, error, squares));
  });

  // The sum of squares is the one accumulator that NaN and infinity are sure to reach.
  const T sum = hn::ReduceSum(d, hn::Add(squares, other_squares));
  if (!IsMasked && std::isnan(sum)) return screen_as<Stored, true>(actual, expected, count, tolerance, statistics);
  const T max_error = hn::ReduceMax(d, largest);
  const bool underflows = max_error > 0 && max_error * max_error < Limits::min() * 1024;
  if (!std::isfinite(sum) || underflows || !(hn::ReduceMax(d, excess) <= narrow_tolerance<T>(tolerance.atol)))
    return false;

  statistics.max_absolute = std::max<double>(statistics.max_absolute, max_error);
  statistics.max_expected = std::max<double>(statistics.max_expected, hn::ReduceMax(d, signal));
  statistics.squared_error += sum;
  statistics.actual_infinities += static_cast<std::int64_t>(infinities);
  statistics.expected_infinities += static_cast<std::int64_t>(infinities);
  return true;
}

bool screen_floats(DType dtype, const std::byte* actual, const std::byte* expected, std::size_t count,
                   const Tolerance& tolerance, Statistics& statistics) {
  switch (dtype) {
    case DType::float16:
      return screen_as<hwy::float16_t>(actual, expected, count, tolerance, statistics);
    case DType::bfloat16:
      return screen_as<hwy::bfloat16_t>(actual, expected, count, tolerance, statistics);
    case DType::float32:
      return screen_as<float>(actual, expected, count, tolerance, statistics);
#if HWY_HAVE_FLOAT64
    case DType::float64:
      return screen_as<double>(actual, expected, count, tolerance, statistics);
#endif
    default:
      return false;
  }
}

}  // namespace
}  // namespace twinrun::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace twinrun {

HWY_EXPORT(screen_floats);

bool screen(DType dtype, const std::byte* actual, const std::byte* expected, std::size_t count,
            const Tolerance& tolerance, Statistics& statistics) {
  if (is_exact(dtype)) return std::memcmp(actual, expected, count * item_size(dtype)) == 0;
  return HWY_DYNAMIC_DISPATCH(screen_floats)(dtype, actual, expected, count, tolerance, statistics);
}

}  // namespace twinrun
#endif
