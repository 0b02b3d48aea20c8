#include "check/findings.h"

#include <algorithm>

namespace twinrun {
namespace {

/// An error of this share of the signal is plain to see with any tool.
constexpr double plain_strength = 1e-3;

/// In trials that `are_apart`, one line of the user's can be blamed through different nodes.
bool share_a_culprit(const std::vector<Culprit>& ours, const std::vector<Culprit>& theirs, bool are_apart) {
  const auto same = [&](const Culprit& a, const Culprit& b) {
    const bool same_call = !a.source.empty() && a.source == b.source && a.module == b.module && a.op == b.op;
    if (!a.node.empty() && !b.node.empty()) return a.node == b.node || (same_call && are_apart);
    return a.module == b.module && a.source == b.source && (a.op == b.op || !a.source.empty());
  };
  return std::ranges::find_first_of(ours, theirs, same) != ours.end();
}

std::string first_output(const Finding& finding) { return finding.outputs.empty() ? "" : finding.outputs.front().name; }

}  // namespace

Record record_of(Cause cause, const Trial& trial, ExecutablePtr runner, double strength) {
  Finding finding;
  finding.when = trial.when;
  finding.inputs = trial.inputs;
  finding.earlier_calls = trial.history;
  finding.trial = trial.number;
  finding.culprits = cause.culprits;
  finding.stage = cause.stage;
  finding.optimizer_pass = cause.pass;
  finding.why = cause.why;
  finding.remedy = cause.remedy;
  finding.paired_values = cause.paired_values;
  finding.candidate_values = cause.candidate_values;
  finding.levels = std::move(cause.levels);
  finding.neighbours = std::move(cause.neighbours);
  return {std::move(finding), std::move(cause), trial, std::move(runner), strength};
}

void merge(std::vector<Record>& records, Record fresh, bool example_passes) {
  const Trial& trial = fresh.trial;
  const auto known = std::ranges::find_if(records, [&](const Record& old) {
    const bool both_located = !old.finding.culprits.empty() && !fresh.finding.culprits.empty();
    // State that one side keeps shows wherever it is read.
    if (old.finding.kind == Finding::Kind::state && fresh.finding.kind == Finding::Kind::state) return true;
    const bool same_words = old.finding.kind != Finding::Kind::value && old.finding.message == fresh.finding.message;
    if (same_words && old.trial.number != trial.number) return true;
    if (old.trial.number == trial.number || both_located)
      return share_a_culprit(old.finding.culprits, fresh.finding.culprits, old.trial.number != trial.number);
    const bool same_symptom =
        old.finding.kind == fresh.finding.kind && first_output(old.finding) == first_output(fresh.finding);
    return (same_symptom && old.finding.severity <= fresh.finding.severity) ||
           (!trial.history.empty() && !example_passes);
  });
  if (known == records.end()) {
    records.push_back(std::move(fresh));
    return;
  }
  fresh.finding.trials_showing = known->finding.trials_showing += known->trial.number == trial.number ? 0 : 1;
  // The witness that is kept is the first, unless a later one is more severe, or has a large error where the first had
  // a small one.
  const bool is_more_severe = fresh.finding.severity < known->finding.severity;
  const bool is_clearer = fresh.finding.severity == known->finding.severity && known->strength < plain_strength / 10 &&
                          fresh.strength > 4 * known->strength &&
                          fresh.finding.culprits.size() == known->finding.culprits.size();
  // What an earlier call raised is better shown by a call alone.
  const bool simpler = fresh.finding.severity == known->finding.severity &&
                       known->finding.kind != Finding::Kind::state && !known->trial.history.empty() &&
                       trial.history.empty() && (!fresh.finding.culprits.empty() || known->finding.culprits.empty());
  if (is_more_severe || is_clearer || simpler) *known = std::move(fresh);
}

}  // namespace twinrun
