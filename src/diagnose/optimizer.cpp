#include "diagnose/optimizer.h"

#include "base/text.h"
#include "diagnose/blame.h"
#include "diagnose/minimize.h"

namespace twinrun {
namespace {

using Names = std::vector<std::string>;

bool is_case_fixed(Case small, const ExecutablePtr& maker, double timeout) {
  small.maker = maker;
  return !run_case(small, timeout);
}

}  // namespace

std::vector<Cause> locate_by_cutting(const Failure& failure, const Trace& trace) {
  const double timeout = failure.baseline.reference().timeout();
  const auto failing_case = [&](const std::vector<int>& nodes) -> std::optional<Case> {
    std::optional<Case> small = case_of_nodes(trace, nodes, failure.candidate, failure.policy.precision);
    if (small) small->earlier_dtype = failure.baseline.trial().earlier_dtype;
    const auto result = small ? run_case(*small, timeout) : std::nullopt;
    return result && result->mismatch.kind == failure.comparison.mismatches.front().kind ? small : std::nullopt;
  };
  std::vector<int> remaining = trace.use_def().nodes_behind(result_value_ids(trace.graph()), [](int) { return false; });
  // A subgraph of a recording is converted anew, which takes seconds where a session takes milliseconds.
  const bool costly = trace.interpreter()->is_recording();

  std::vector<Cause> causes;
  for (std::optional<Case> small; causes.size() < (costly ? 1 : 3) && (small = failing_case(remaining));) {
    const std::vector<int> nodes = minimize(remaining, costly ? 12 : 200, [&](const std::vector<int>& fewer) {
      const std::optional<Case> smaller = failing_case(fewer);
      if (smaller) small = smaller;
      return smaller.has_value();
    });
    causes.push_back({.culprits = culprits_of(trace.graph(), nodes),

                      .neighbours = list_neighbors(trace.graph(), nodes),
                      .cases = {*small}});
    std::erase_if(remaining, [&](int node) { return std::ranges::binary_search(nodes, node); });
  }
  return causes;
}

void name_passes(const Failure& failure, Cause& cause, bool is_only_cause) {
  Executable& candidate = *failure.candidate;
  const Names all = call_capability(candidate, &PassControl::list_passes).value_or({});
  if (all.empty()) return;
  auto& control = dynamic_cast<PassControl&>(candidate);
  const auto fixes_model = [&](const Names& off) {
    return compare_trial(failure.baseline, *control.disable_passes(off), failure.policy).mismatches.empty();
  };
  const auto fixes_case = [&](const Names& off) {
    return is_case_fixed(cause.cases.front(), control.disable_passes(off), failure.baseline.reference().timeout());
  };
  constexpr int budget = 200;
  Names passes;
  if (!cause.cases.empty() && fixes_case(all)) passes = minimize(all, budget, fixes_case);
  // In the whole model, another pass may take over from the one that was switched off.
  if (passes.empty() || (is_only_cause && !fixes_model(passes)))
    passes = fixes_model(all) ? minimize(all, budget, fixes_model) : Names{};

  cause.pass = join(passes);
  cause.remedy = control.describe_remedy(passes);
  const std::string& runtime = candidate.description().runtime;
  cause.why =
      passes.empty()
          ? text("{}'s optimiser; the graph is right without it", runtime)
          : text("{}'s {} {}; the graph is right without {}", runtime,
                 candidate.description().pass_word +
                     (passes.size() == 1 ? "" : (candidate.description().pass_word.ends_with('s') ? "es" : "s")),
                 cause.pass, passes.size() == 1 ? "it" : "them");
}

}  // namespace twinrun
