#include <array>

#include "base/text.h"
#include "report/phrases.h"

namespace twinrun {

std::string painted(std::string_view word, Verdict tone, bool color) {
  return color ? text("\x1b[1;{}m{}\x1b[0m", std::array{32, 31, 33}[static_cast<std::size_t>(tone)], word)
               : std::string(word);
}

std::string to_text(const Report& report, bool color) {
  const auto paint = [&](std::string_view word, Verdict tone) { return painted(word, tone, color); };
  std::string out;
  if (report.targets.empty())
    out = text("{}: {}\n", paint(name(report.verdict), report.verdict), printable(report.reference.name));
  for (const TargetResult& target : report.targets) {
    out += text("{}: {}\n", paint(name(target.verdict), target.verdict), printable(summary(report, target)));
    for (const auto& [label, words] : details(target)) out += text("  {:7} {}\n", label, printable(words));
  }
  for (const Finding& finding : report.findings) {
    const bool fault = finding.severity == Finding::Severity::fault;
    out += text("\n{}{}: {}\n", paint(name(finding.severity), fault ? Verdict::differs : Verdict::inconclusive),
                report.targets.size() > 1 ? " in " + printable(finding.target) : "", printable(finding.message));
    for (const auto& [label, words] : details(finding)) out += text("  {:7} {}\n", label, printable(words));
  }
  if (!report.not_run.empty()) out += "\n";
  for (const NotRun& skipped : report.not_run)
    out += text("not run: {}: {}\n", printable(skipped.what), printable(skipped.why));
  return out;
}

}  // namespace twinrun
