#pragma once

#include <filesystem>
#include <vector>

namespace twinrun {

/// Throws UsageError if writing a report to `path` would replace one of `inputs`, their weights, or any other model or
/// data file. Makes the directory that it goes in.
void prepare_report_path(const std::filesystem::path& path, const std::vector<std::filesystem::path>& inputs);

}  // namespace twinrun
