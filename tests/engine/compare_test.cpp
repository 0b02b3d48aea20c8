#include <cmath>

#include "compare/error_map.h"
#include "support.h"
#include "twinrun/error.h"

namespace twinrun {
namespace {

using testing::HasSubstr;
using testing::Not;

TEST(Compare, NeverBroadcasts) {
  EXPECT_EQ(compare(tensor_of({1}), tensor_of({1, 1})).differences.at(0).kind, Difference::Kind::shape);
}

TEST(Compare, ReportsEveryLeafByItsPath) {
  const auto tree = [](double value) {
    return Value::map({{"a", Value::List{tensor_of({value}), 1}}, {"b", tensor_of({value})}});
  };
  const Comparison comparison = compare(tree(1), tree(2));
  EXPECT_THAT(comparison.differences, testing::ElementsAre(testing::Field(&Difference::path, "['a'][0]"),
                                                           testing::Field(&Difference::path, "['b']")));
}

TEST(Compare, NothingShownIsInconclusive) {
  EXPECT_EQ(compare(Value::List{}, Value::List{}).verdict, Verdict::inconclusive);
  EXPECT_EQ(compare(tensor_of({NAN}), tensor_of({NAN}), {.equal_nan = true}).verdict, Verdict::inconclusive);
  EXPECT_EQ(compare(tensor_of({0}), tensor_of({1e-9})).verdict, Verdict::inconclusive);
  EXPECT_EQ(compare(tensor_of({0}), tensor_of({1e-9}), {.atol = 1e-5}).verdict, Verdict::same);
}

TEST(Compare, RefusesABadTolerance) { EXPECT_THROW(compare(1.0, 1.0, {.rtol = NAN}), UsageError); }

TEST(Matchers, PassAndFailWithTheSameMessage) {
  EXPECT_THAT(tensor_of({1, 2}), IsCloseTo(tensor_of({1, 2 + 1e-6})));
  EXPECT_THAT(tensor_of({0.0}), Not(HasBitsOf(tensor_of({-0.0}))));
  EXPECT_THAT(tensor_of({0}), Not(IsCloseTo(tensor_of({1e-9}))));
  testing::StringMatchResultListener explanation;
  EXPECT_FALSE(testing::ExplainMatchResult(IsCloseTo(tensor_of({1, 2})), tensor_of({1, 3}), &explanation));
  EXPECT_THAT(explanation.str(), HasSubstr("Mismatched elements: 1 / 2"));
}

TEST(ErrorMap, ShowsWhereAndHowLarge) {
  const Tensor expected = from_doubles(DType::float32, {2, 3}, std::array<double, 6>{});
  const Tensor actual = from_doubles(DType::float32, {2, 3}, std::array<double, 6>{0, 0, 0.5, 0, NAN, 20});
  const ErrorMap map = error_map(actual, expected, {});
  EXPECT_THAT(map.cells, testing::ElementsAre(0, 0, 0.5, 0, HUGE_VAL, 20));
  EXPECT_EQ(map.lowest_decade, -1);
  EXPECT_THAT(map.histogram, testing::ElementsAre(3, 1, 0, 1, 1));
}

}  // namespace
}  // namespace twinrun
