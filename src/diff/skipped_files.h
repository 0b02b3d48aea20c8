#pragma once

#include <array>

#include "formats/saved.h"
#include "twinrun/report.h"

namespace twinrun {

/// Compares, byte by byte, the files of two directories from which no tensor was read, and lists them in `not_run`.
/// Returns false if one that may hold a model differs, or is on one side only.
bool compare_skipped_files(const std::array<SavedSet, 2>& sets, std::vector<NotRun>& not_run);

}  // namespace twinrun
