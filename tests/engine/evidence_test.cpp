#include "verdict/evidence.h"

#include <cmath>

#include "signature/dimension.h"
#include "support.h"

namespace twinrun {
namespace {

using enum Verdict;

TEST(DecideVerdict, Table) {
  const CoverageGoal met{"met", true, true};
  const CoverageGoal required{"required", true, false};
  const CoverageGoal optional{"optional", false, false};
  const OutputComparison agrees{0, "y"};
  const OutputComparison mismatch{0, "y", 1};
  const OutputComparison waived{0, "y", 0, 5, WaiverKind::tie};
  const OutputComparison mismatch_beside_waiver{0, "y", 1, 5, WaiverKind::tie};
  const CandidateFailure crash{3, "SIGSEGV"};
  const struct {
    const char* name;
    Evidence evidence;
    Verdict usual, strict;
  } rows[] = {
      {"no evidence", {}, inconclusive, inconclusive},
      {"agreement that meets no goal", {{agrees}, {}, {optional}}, inconclusive, inconclusive},
      {"all goals met", {{agrees}, {}, {met}}, same, same},
      {"an optional goal unmet", {{agrees}, {}, {met, optional}}, same, same},
      {"a required goal unmet", {{agrees}, {}, {met, required}}, inconclusive, inconclusive},
      {"a mismatch", {{agrees, mismatch}, {}, {met}}, differs, differs},
      {"a mismatch and an unmet goal", {{mismatch}, {}, {required}}, differs, differs},
      {"a waiver", {{waived}, {}, {met}}, same, differs},
      {"a waiver and an unmet goal", {{waived}, {}, {met, required}}, inconclusive, differs},
      {"a mismatch beside a waiver", {{mismatch_beside_waiver}, {}, {met}}, differs, differs},
      {"a crash", {{agrees}, {crash}, {met}}, differs, differs},
      {"a crash before any goal", {{}, {crash}, {}}, differs, differs},
  };
  for (const auto& row : rows) {
    EXPECT_EQ(decide_verdict(row.evidence, false), row.usual) << row.name;
    EXPECT_EQ(decide_verdict(row.evidence, true), row.strict) << row.name;
  }
}

TEST(CombineVerdicts, TakesTheWorst) {
  EXPECT_EQ(combine_verdicts({}), inconclusive);
  EXPECT_EQ(combine_verdicts({same, same}), same);
  EXPECT_EQ(combine_verdicts({same, inconclusive}), inconclusive);
  EXPECT_EQ(combine_verdicts({inconclusive, differs, same}), differs);
}

RunnerPtr create_clipped_sine(double limit) {
  return mapping([limit](double x) { return std::sin(std::min(x, limit)); });
}

TEST(Verdict, BudgetNeverGivesSameToAFaultyCandidate) {
  expect_property([](std::uint64_t seed) {
    const double budget = std::pow(10.0, *rc::gen::inRange(-9, 1));
    const Report report = check(create_clipped_sine(HUGE_VAL), create_clipped_sine(*rc::gen::inRange(5, 200)),
                                {random_tensor({64}, seed)}, {.seed = seed, .budget = budget});
    RC_ASSERT(report.verdict != same);
  });
}

TEST(Verdict, SecondCandidateChangesNoVerdict) {
  expect_property([](std::uint64_t seed) {
    const auto create_candidate = [] {
      const double limit = *rc::gen::element(1.0, 20.0, HUGE_VAL);
      return Candidate{std::to_string(limit), create_clipped_sine(limit)};
    };
    Job job{"reference", create_clipped_sine(HUGE_VAL), {create_candidate()}, {{random_tensor({32}, seed)}}};
    const TargetResult alone = check(job, {.seed = seed}).targets.at(0);
    job.candidates.insert(job.candidates.begin(), create_candidate());
    const TargetResult beside = check(job, {.seed = seed}).targets.at(1);
    RC_ASSERT(alone.verdict == beside.verdict);
    RC_ASSERT(alone.trials == beside.trials);
  });
}

TEST(EvaluateDimension, Table) {
  const std::map<std::string, std::int64_t> sizes{{"past", 5}, {"length", 3}};
  const std::pair<const char*, std::optional<std::int64_t>> rows[] = {
      {"past + length", 8},        {"2*past - 1", 9},
      {"(past + length)//3", 2},   {"floor(past/2)", 2},
      {"ceiling(past/2)", 3},      {"max(past, 2*length)", 6},
      {"past % length", 2},        {"length - past", std::nullopt},
      {"past // 0", std::nullopt}, {"batch + 1", std::nullopt},
      {"(past", std::nullopt},     {"", std::nullopt},
  };
  for (const auto& [expression, expected] : rows)
    EXPECT_EQ(evaluate_dimension(expression, sizes), expected) << expression;
  EXPECT_EQ(evaluate_dimension(std::string(100'000, '('), sizes), std::nullopt);
}

}  // namespace
}  // namespace twinrun
