#include "twinrun/report.h"

#include <array>

namespace twinrun {

std::string_view name(Finding::Kind kind) {
  return std::array{"value", "shape", "dtype", "structure", "mutation", "state", "error", "crash", "leak", "memory"}
      [static_cast<std::size_t>(kind)];
}

std::string_view name(Finding::Severity severity) { return severity == Finding::Severity::fault ? "fault" : "edge"; }

std::string_view name(Stage stage) {
  return std::array{"", "capture", "conversion", "optimizer", "runtime"}[static_cast<std::size_t>(stage)];
}

int exit_code(Verdict verdict) { return std::array{0, 1, 3}[static_cast<std::size_t>(verdict)]; }

}  // namespace twinrun
