#include "report/phrases.h"

#include <algorithm>
#include <span>

#include "base/text.h"

namespace twinrun {
namespace {

std::string where(const std::vector<Culprit>& culprits) {
  const std::span shown(culprits.data(), std::min<std::size_t>(culprits.size(), 6));
  std::string result;
  for (std::size_t k = 0; k < shown.size(); ++k) {
    const Culprit& culprit = shown[k];
    const auto same_node = [&](const Culprit& other) { return other.node == culprit.node; };
    const bool names_node = !culprit.node.empty() && std::ranges::none_of(shown.subspan(k + 1), same_node);
    result += culprit.op + (names_node ? text(" \"{}\"", culprit.node) : "");
    const bool last = k + 1 == shown.size();
    if (!last && shown[k + 1].module == culprit.module && shown[k + 1].source == culprit.source) {
      result += " + ";
      continue;
    }
    if (last && shown.size() < culprits.size()) result += text(" and {} more", culprits.size() - shown.size());
    if (!culprit.module.empty()) result += ", from " + culprit.module;
    if (!culprit.source.empty()) result += " at " + short_source(culprit.source);
    if (!last) result += "; ";
  }
  return result;
}

}  // namespace

std::string summary(const Report& report, const TargetResult& target) {
  std::string line = text("{} against {}", report.reference.name, target.side.name);
  if (!target.side.version.empty()) line += text(" ({} {})", target.side.runtime, target.side.version);
  if (!target.precision.empty()) line += text(", judged at {}", target.precision);
  return target.trials == 0 ? line : text("{}, {}", line, counted(target.trials, "trial"));
}

Lines details(const TargetResult& target) {
  constexpr std::size_t most = 5;
  Lines lines;
  if (target.verdict == Verdict::same && target.noise > 0 && !target.precision.starts_with("int")) {
    lines.emplace_back("error",
                       text("{:.2g} on the example, where rounding noise is {:.2g}", target.error, target.noise));
  }
  if (target.verdict != Verdict::differs && !target.domain.empty()) lines.emplace_back("tested", target.domain);
  for (const Agreement& each : std::span(target.agreement).first(std::min(most, target.agreement.size()))) {
    const std::string ranks = each.k == 0 ? ""
                                          : text(", top-1 {:.1f}%, top-{} {:.1f}%, KL {:.2g}", 100 * each.top_1, each.k,
                                                 100 * each.top_k, each.kl_divergence);
    lines.emplace_back("output", text("\"{}\": signal-to-noise {:.1f} dB, cosine {:.6f}{}", each.output,
                                      each.signal_to_noise, each.cosine, ranks));
  }
  if (target.verdict == Verdict::same && !target.sensitivity.empty()) {
    const auto& [output, gain] =
        *std::ranges::max_element(target.sensitivity, {}, [](const auto& entry) { return entry.second; });
    lines.emplace_back("finds", text("a gain error of {:.2g}% in \"{}\"", 100 * gain, output));
  }
  for (const LayerError& each : std::span(target.layers).first(std::min(most, target.layers.size()))) {
    lines.emplace_back("layer", text("{:.1f} dB on its own: {}", each.signal_to_noise, where({each.layer})));
  }
  for (const std::string& note : target.notes) lines.emplace_back("note", note);
  return lines;
}

Report only(const Report& report, const TargetResult& target) {
  Report part = report;
  part.verdict = target.verdict;
  part.targets = {target};
  std::erase_if(part.findings, [&](const Finding& finding) { return finding.target != target.side.name; });
  std::erase_if(part.coverage, [&](const CoverageGoal& goal) { return goal.target != target.side.name; });
  std::erase_if(part.not_run, [&](const NotRun& skipped) {
    const auto is_about = [&](const TargetResult& any) {
      return skipped.what == any.side.name || skipped.what.starts_with(any.side.name + ", ");
    };
    return !is_about(target) && std::ranges::any_of(report.targets, is_about);
  });
  return part;
}

std::string headline(const Report& report) {
  if (report.verdict == Verdict::same) return {};
  if (report.verdict == Verdict::inconclusive)
    return report.not_run.empty() ? "nothing was shown" : report.not_run.front().why;
  const Finding& first = report.findings.at(0);
  return first.culprits.empty() ? first.message : text("{}; in {}", first.message, where(first.culprits));
}

Lines details(const Finding& finding) {
  Lines lines;
  const auto add = [&](std::string_view label, const std::string& words) {
    if (!words.empty()) lines.emplace_back(label, words);
  };
  for (std::size_t k = 1; k < finding.outputs.size(); ++k) add("also", finding.outputs[k].message);
  add("when", finding.when +
                  (finding.trials_showing > 1 ? text("; {} show it", counted(finding.trials_showing, "trial")) : ""));
  add("waived", finding.waiver);
  add("where", where(finding.culprits));
  add("why", finding.why);
  std::string stage(name(finding.stage));
  if (finding.candidate_values > 0)
    stage += text(" ({} of the candidate's {} values paired)", finding.paired_values, finding.candidate_values);
  add("stage", stage);
  add("avoid", finding.remedy);
  add("repro", finding.reproducer.empty() ? finding.reproducer_note
                                          : text("{}, {}", finding.reproducer, finding.reproducer_note));
  add("again", finding.replay);
  return lines;
}

}  // namespace twinrun
