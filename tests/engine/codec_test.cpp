#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "tensor/elements.h"

namespace twinrun {
namespace {

/// Every finite value of a format of one or two bytes, in ascending order, with its code.
std::vector<std::pair<double, unsigned>> list_finite_values(DType dtype) {
  std::vector<std::pair<double, unsigned>> values;
  for (unsigned code = 0; code < 1U << (8 * item_size(dtype)); ++code) {
    const double value = element_at(Tensor(dtype, {}, {}, &code, nullptr), 0);
    if (std::isfinite(value) && !(value == 0 && std::signbit(value))) values.emplace_back(value, code);
  }
  std::ranges::sort(values);
  return values;
}

double round_to(DType dtype, double value) { return element_at(from_doubles(dtype, {}, {&value, 1}), 0); }

class NarrowFloat : public testing::TestWithParam<DType> {};

TEST_P(NarrowFloat, RoundsADoubleOnceToNearestEven) {
  const DType dtype = GetParam();
  const auto values = list_finite_values(dtype);
  EXPECT_EQ(values.front().first, lowest(dtype));
  EXPECT_EQ(values.back().first, highest(dtype));
  EXPECT_EQ(std::ranges::upper_bound(values, std::pair(0.0, 0U))->first, tiniest(dtype));
  for (std::size_t k = 1; k < values.size(); ++k) {
    const double lower = values[k - 1].first, upper = values[k].first, middle = (lower + upper) / 2;
    ASSERT_EQ(round_to(dtype, upper), upper);
    ASSERT_EQ(round_to(dtype, std::nextafter(middle, lower)), lower);
    ASSERT_EQ(round_to(dtype, std::nextafter(middle, upper)), upper);
    const bool rounds_up = dtype != DType::float8_e8m0fnu && values[k].second % 2 == 0;
    ASSERT_EQ(round_to(dtype, middle), rounds_up ? upper : lower);
  }
}

TEST_P(NarrowFloat, KeepsNanAndOverflowsOnlyInTwoBytes) {
  const DType dtype = GetParam();
  const bool has_infinity = item_size(dtype) == 2 || dtype == DType::float8_e5m2;
  EXPECT_TRUE(std::isnan(round_to(dtype, std::nan(""))));
  EXPECT_EQ(round_to(dtype, 1e300), item_size(dtype) == 2 ? HUGE_VAL : highest(dtype));
  EXPECT_EQ(round_to(dtype, -HUGE_VAL), has_infinity ? -HUGE_VAL : lowest(dtype));
}

INSTANTIATE_TEST_SUITE_P(, NarrowFloat,
                         testing::Values(DType::float16, DType::bfloat16, DType::float8_e4m3fn, DType::float8_e4m3fnuz,
                                         DType::float8_e5m2, DType::float8_e5m2fnuz, DType::float8_e8m0fnu),
                         [](const auto& dtype) { return std::string(name(dtype.param)); });

TEST(Codec, IntegersRoundAndSaturate) {
  for (const DType dtype : {DType::int8, DType::uint16, DType::int32, DType::int64, DType::uint64}) {
    EXPECT_EQ(round_to(dtype, 2.5), 3);
    EXPECT_EQ(round_to(dtype, std::nan("")), 0);
    EXPECT_EQ(round_to(dtype, HUGE_VAL), highest(dtype));
    EXPECT_EQ(round_to(dtype, -HUGE_VAL), lowest(dtype));
  }
}

}  // namespace
}  // namespace twinrun
