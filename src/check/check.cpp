#include "twinrun/check.h"

#include <algorithm>
#include <list>
#include <ranges>

#include "check/candidate_check.h"
#include "check/live_reference.h"
#include "check/recording.h"

namespace twinrun {
namespace {

Report check_candidates(ReferenceSource& source, const std::string& name, const std::vector<Candidate>& candidates,
                        const CheckOptions& options) {
  std::list<CandidateCheck> checks;
  std::vector<TrialConsumer*> consumers;
  for (const Candidate& candidate : candidates) consumers.push_back(&checks.emplace_back(candidate, source, options));
  const std::optional<NotRun> rejected = run_trials(source, consumers, options);

  const Description& description = source.reference().runner().description();
  Report report;
  report.reference = {name, description.runtime, description.version, description.location};
  report.input_names = source.reference().input_names;
  report.seed = options.seed;
  for (CandidateCheck& check : checks) check.conclude(report);
  if (rejected) report.not_run.push_back(*rejected);
  std::ranges::stable_sort(report.findings, {}, &Finding::severity);
  report.verdict =
      combine_verdicts(report.targets | std::views::transform(&TargetResult::verdict) | std::ranges::to<std::vector>());
  return report;
}

}  // namespace

Report check(const Job& job, const CheckOptions& options) {
  LiveReference source(job, options);
  return check_candidates(source, job.reference_name, job.candidates, options);
}

Report check_recording(const std::filesystem::path& recording, const std::vector<Candidate>& candidates,
                       const CheckOptions& options) {
  RecordedReference source(recording, map_file(recording), options);
  for (const Candidate& candidate : candidates) {
    if (candidate.runner) candidate.runner->bind(source.specs(), source.get_example().inputs);
  }
  Report report = check_candidates(source, recording, candidates, options);
  report.seed = source.seed();
  return report;
}

}  // namespace twinrun
