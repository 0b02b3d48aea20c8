#include <hwy/highway.h>
#include <hwy/targets.h>

#include <cmath>

#include "measure_property.h"
#include "support.h"

namespace twinrun {
namespace {

class EachVectorTarget : public testing::TestWithParam<std::int64_t> {
 protected:
  void SetUp() override { hwy::SetSupportedTargetsForTest(GetParam()); }
  void TearDown() override { hwy::SetSupportedTargetsForTest(0); }
};

TEST_P(EachVectorTarget, AgreesWithTheScalarReference) {
  for (std::uint64_t seed = 0; seed < 250; ++seed) {
    // Mostly one dtype on both sides, which has vector paths of its own.
    const DType dtype = all_dtypes[seed % all_dtypes.size()];
    expect_measure_agrees_with_reference(seed % 3 == 0 ? all_dtypes[seed / 7 % all_dtypes.size()] : dtype, dtype, seed,
                                         {});
  }
}

TEST_P(EachVectorTarget, FindsOneWrongElementAtEveryIndex) {
  const Tensor expected = random_tensor({150});
  for (std::int64_t k = 0; k < expected.size(); ++k) {
    for (const double wrong : {100.0, std::nan("")}) {
      std::vector<double> values = to_doubles(expected);
      values[k] = wrong;
      const Statistics found = measure(tensor_of(values), expected, {1e-3, 1e-3});
      ASSERT_EQ(found.mismatches, 1);
      ASSERT_EQ(found.worst.at(0).position, k);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, EachVectorTarget, testing::ValuesIn(hwy::SupportedAndGeneratedTargets()),
                         [](const auto& target) { return hwy::TargetName(target.param); });

TEST_P(EachVectorTarget, MeasuresComplexNumbersByTheirDistance) {
  expect_property([](std::uint64_t seed) {
    const Shape shape{*rc::gen::inRange<std::int64_t>(1, 1500)};
    const auto dtype = *rc::gen::element(DType::complex64, DType::complex128);
    const std::vector<double> actual_values = to_doubles(random_tensor(shape, seed, dtype));
    const std::vector<double> expected_values = to_doubles(random_tensor(shape, ~seed, dtype));
    std::int64_t mismatches = 0;
    for (std::size_t k = 0; k < actual_values.size(); k += 2) {
      mismatches += std::hypot(actual_values[k] - expected_values[k], actual_values[k + 1] - expected_values[k + 1]) >
                            1 + (0.5 * std::hypot(expected_values[k], expected_values[k + 1]))
                        ? 1
                        : 0;
    }
    RC_ASSERT(measure(from_doubles(dtype, shape, actual_values), from_doubles(dtype, shape, expected_values), {0.5, 1})
                  .mismatches == mismatches);
  });
}

TEST(Measure, ThreadsFindWhatOneDoes) {
  const Tensor expected = random_tensor({3000, 1001});
  std::vector<double> values = to_doubles(expected);
  for (const std::size_t k : {0, 1'500'000, 3'002'999}) values[k] += 1 + static_cast<double>(k);
  const Statistics found = measure(from_doubles(DType::float32, expected.shape(), values), expected, {});
  EXPECT_THAT(found.worst, testing::ElementsAre(testing::Field(&Element::position, 3'002'999),
                                                testing::Field(&Element::position, 1'500'000),
                                                testing::Field(&Element::position, 0)));
}

TEST(Measure, IsExactAtTheEndsOfEachRange) { expect_exact_measure_at_range_ends({}); }

TEST(Measure, AnyByteButZeroIsTrue) {
  const std::array<std::uint8_t, 2> actual_values{2, 0};
  EXPECT_EQ(
      measure(Tensor(DType::boolean, {2}, {}, actual_values.data(), nullptr), tensor_of({1, 0}, DType::boolean), {})
          .mismatches,
      0);
}

}  // namespace
}  // namespace twinrun
