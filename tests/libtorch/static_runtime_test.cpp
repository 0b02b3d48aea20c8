#include <ATen/ATen.h>
#include <torch/csrc/jit/api/module.h>
#include <torch/csrc/jit/runtime/static/impl.h>

#include "twinrun/error.h"
#include "twinrun/gtest.h"
#include "twinrun/libtorch.h"

namespace twinrun::libtorch {
namespace {

using testing::Contains;
using testing::HasSubstr;
using testing::Not;

constexpr const char* affine = R"(
def forward(self, a: Tensor, b: Tensor, scale: float = 2.0):
    c = torch.matmul(a, b) * scale
    return c.clone(), [c + 1], {"sum": c.sum()}
)";

StaticOptions few_trials(std::optional<Arguments> other = {}) {
  return {.other_arguments = std::move(other), .check = {.trials = 12}};
}

TEST(StaticRuntime, SourceUnderEverySetting) {
  const Report report = check_static_runtime(affine, {at::randn({2, 3}), at::randn({3, 4})},
                                             few_trials({{at::randn({9, 3}), at::randn({3, 7})}}));
  ASSERT_THAT(report, IsSame());
  EXPECT_THAT(report.targets[0].notes, Contains("each trial ran under 10 settings of the runtime"));
  EXPECT_THAT(report.targets[0].trial_results,
              Contains(testing::Field(&TrialResult::when, "the example comes again after sample 2")));
}

TEST(StaticRuntime, TextualIrBitForBit) {
  const char* ir = R"(
graph(%a : Tensor, %b : Tensor):
  %c : Tensor = aten::mul(%a, %b)
  %d : Tensor = aten::neg(%c)
  return (%d))";
  EXPECT_THAT(check_static_runtime(ir, {at::randn({5}), at::randn({5})}, {.check = {.trials = 6, .exact = true}}),
              IsSame());
}

TEST(StaticRuntime, SavedFile) {
  const std::string path = testing::TempDir() + "twinrun-" + std::to_string(getpid()) + ".pt";
  Script(affine).module()->save(path);
  const Script script = Script::load(path);
  std::filesystem::remove(path);
  EXPECT_THAT(check_static_runtime(script, {at::randn({2, 3}), at::randn({3, 4})}, few_trials()), IsSame());
  EXPECT_THROW(Script::load(path), UsageError);
  EXPECT_THROW(Script("def forward(self"), UsageError);
}

TEST(StaticRuntime, OtherArgumentsMayDifferInMoreThanTensors) {
  const char* source = "def forward(self, x: Tensor, dim: int):\n    return x.cumsum(dim).clone()\n";
  EXPECT_THAT(check_static_runtime(source, {at::randn({3}), 0}, few_trials({{at::randn({2, 5}), 1}})), IsSame());
}

TEST(StaticRuntime, FindsReluOfFloat64AfterFloat32) {
  const char* source = "def forward(self, x: Tensor):\n    return torch.relu(x).clone().cos().exp()\n";
  const Report report = check_static_runtime(source, {at::randn({8})}, few_trials({{at::randn({8}, at::kDouble)}}));
  ASSERT_THAT(report, Differs());
  const Finding& finding = report.findings[0];
  EXPECT_EQ(finding.kind, Finding::Kind::dtype);
  EXPECT_EQ(finding.optimizer_pass, "enable_out_variant");
  EXPECT_THAT(finding.culprits, Contains(testing::Field(&Culprit::op, "relu")));
  EXPECT_LE(finding.culprits.size(), 2U);
}

TEST(StaticRuntime, RuntimeThatTheCallerHolds) {
  const Script script(affine);
  const torch::jit::StaticModule module(*script.module());
  torch::jit::StaticRuntime runtime(module);
  const Arguments arguments{at::randn({2, 3}), at::randn({3, 4})};
  EXPECT_THAT(check_static_runtime(runtime, script, arguments, {.check = {.trials = 3}}), IsSame());
  std::string other = affine;
  other.replace(other.find("c + 1"), 5, "c + 2");
  EXPECT_THAT(check_static_runtime(runtime, other, arguments, {.check = {.trials = 3}}), Differs());
}

TEST(StaticRuntime, InputThatOnlyTheRuntimeChanges) {
  const torch::jit::StaticModule module(
      *Script("def forward(self, x: Tensor):\n    return x.neg_().clone()\n").module());
  torch::jit::StaticRuntime runtime(module);
  const Report report =
      check_static_runtime(runtime, "def forward(self, x: Tensor):\n    return x.neg().clone()\n", {at::randn({4})});
  EXPECT_EQ(report.findings.at(0).kind, Finding::Kind::mutation);
}

TEST(StaticRuntime, PlannerMustGrowOnRequest) {
  const auto with = [](std::int64_t rows) {
    return check_static_runtime(affine, {at::randn({8, 3}), at::randn({3, 4})},
                                {{{at::randn({rows, 3}), at::randn({3, 4})}}, true, {.trials = 2}});
  };
  EXPECT_THAT(with(64), IsSame());
  EXPECT_THAT(with(2).findings.at(0).message, HasSubstr("did not grow"));
}

TEST(StaticRuntime, WarnsWhereTheOnlyNodeEscapesThePlanner) {
  const auto notes = [](const std::string& result) {
    return check_static_runtime("def forward(self, x: Tensor):\n    return " + result + "\n", {at::randn({4})},
                                {.check = {.trials = 1}})
        .targets.at(0)
        .notes;
  };
  EXPECT_THAT(notes("x * x"), Contains(HasSubstr("manages nothing")));
  EXPECT_THAT(notes("(x * x).clone()"), Not(Contains(HasSubstr("manages nothing"))));
}

TEST(StaticRuntime, SaysWhichNodesSurviveItsPasses) {
  const Script script(
      "def forward(self, x: Tensor):\n    return (torch.sign(x) * torch.log1p(torch.abs(x))).clone()\n");
  EXPECT_TRUE(has_node(script, "aten::clone"));
  EXPECT_FALSE(has_node(script, "aten::mm"));
}

TEST(Matchers, OptionsReachNestedValues) {
  const auto nested = [](const at::Tensor& tensor) {
    c10::Dict<std::string, at::Tensor> dict;
    dict.insert("key", tensor);
    return c10::IValue(c10::ivalue::Tuple::create(c10::List<at::Tensor>{tensor}, dict, at::Tensor(), 3));
  };
  const at::Tensor x = at::tensor({1.0F, NAN});
  EXPECT_THAT(nested(x + 0.01), IsCloseTo(nested(x), {.atol = 0.1, .equal_nan = true}));
  EXPECT_THAT(nested(x + 0.01), Not(IsCloseTo(nested(x), {.equal_nan = true})));
  EXPECT_THAT(nested(x), Not(IsCloseTo(nested(x))));
  EXPECT_THAT(x, HasBitsOf(x.clone()));
}

TEST(Matchers, UndefinedTensorsAgreeOnlyWithEachOther) {
  EXPECT_THAT(at::Tensor(), IsCloseTo(at::Tensor()));
  EXPECT_THAT(at::Tensor(), Not(IsCloseTo(at::zeros({0}))));
  EXPECT_THAT(c10::IValue(at::Tensor()), Not(IsCloseTo(c10::IValue())));
}

}  // namespace
}  // namespace twinrun::libtorch
