#include <cmath>

#include "formats/json.h"
#include "report/data.h"
#include "support.h"
#include "twinrun/error.h"

namespace twinrun {
namespace {

using testing::HasSubstr;

RunnerPtr sigmoid() {
  return mapping([](double x) { return 1 / (1 + std::exp(-x)); });
}
RunnerPtr clipped_sigmoid() {
  return mapping([](double x) { return 1 / (1 + std::exp(-std::max(x, -6.0))); });
}

TEST(Check, AnotherRoundingIsTheSame) {
  const RunnerPtr in_floats = mapping([](double x) { return double{1 / (1 + std::exp(-static_cast<float>(x)))}; });
  EXPECT_THAT(check(sigmoid(), in_floats, {random_tensor({64})}), IsSame());
}

TEST(Check, AnyVisibleScaleErrorDiffers) {
  expect_property([](std::uint64_t seed) {
    const Report report =
        check(mapping([](double x) { return std::sin(x); }), mapping([](double x) { return 1.0001 * std::sin(x); }),
              {random_tensor({*rc::gen::inRange<std::int64_t>(4, 200)}, seed)}, {.trials = 3, .seed = seed});
    RC_ASSERT(report.verdict == Verdict::differs);
  });
}

TEST(Check, FindsWhatTheExampleHides) {
  const Report report = check(sigmoid(), clipped_sigmoid(), {random_tensor({64})});
  ASSERT_THAT(report, Differs());
  EXPECT_THAT(report.findings.at(0).when, HasSubstr("the example passes"));
  EXPECT_LT(std::ranges::min(to_doubles(report.findings[0].inputs.at(0))), -6);
  EXPECT_THAT(testing::PrintToString(report), HasSubstr("fault: output"));
}

TEST(Check, CandidateThatCouldNotBeMadeIsInconclusive) {
  EXPECT_EQ(check({"reference", sigmoid(), {{"absent", nullptr, "why"}}, {{random_tensor({4})}}}).verdict,
            Verdict::inconclusive);
}

TEST(Recording, GivesTheVerdictsOfTheLiveCheck) {
  const ScratchDirectory directory;
  const Job job{"reference", sigmoid(), {{"right", sigmoid()}, {"wrong", clipped_sigmoid()}}, {{random_tensor({64})}}};
  record(job, directory / "r.safetensors");
  const Report live = check(job);
  const Report replayed = check_recording(directory / "r.safetensors", job.candidates);
  for (const std::size_t k : {0, 1}) EXPECT_EQ(replayed.targets.at(k).verdict, live.targets.at(k).verdict);
  EXPECT_EQ(replayed.targets[0].trials, live.targets[0].trials);
  EXPECT_TRUE(identical(replayed.findings.at(0).inputs[0], live.findings.at(0).inputs[0]));
}

TEST(Report, ReadsTheSameAfterJson) {
  const Report report = check(sigmoid(), clipped_sigmoid(), {random_tensor({8, 8})});
  const Report again = report_from(read_json(own(to_json(report))));
  EXPECT_EQ(to_html(again), to_html(report));
  EXPECT_EQ(to_junit(again), to_junit(report));
  EXPECT_EQ(to_markdown(again), to_markdown(report));
}

}  // namespace
}  // namespace twinrun
