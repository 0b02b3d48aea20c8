#include "report/destination.h"

#include <algorithm>
#include <ranges>

#include "base/attempt.h"
#include "base/text.h"
#include "formats/file_kind.h"
#include "formats/json.h"
#include "formats/onnx_model.h"
#include "twinrun/error.h"

namespace twinrun {
namespace {

namespace fs = std::filesystem;

/// A model's file, and those that hold its weights.
std::vector<fs::path> list_model_files(const fs::path& model) {
  std::vector<fs::path> files{model};
  const std::string extension = lower_case(model.extension());
  if (extension == ".xml") files.push_back(fs::path(model).replace_extension(".bin"));
  if (extension != ".onnx") return files;
  for (const auto& [location, data] : try_run([&] { return onnx::Model(model).external_data(); }).value_or({}))
    files.push_back(model.parent_path() / location);
  return files;
}

/// Such as a model's config.json.
bool is_other_json(const fs::path& path) {
  const Value root = try_run([&] { return read_json(map_file(path)); }).value_or({});
  return !flatten(root).empty() && !root.is_none() && root["verdict"].is_none();
}

}  // namespace

void prepare_report_path(const fs::path& path, const std::vector<fs::path>& inputs) {
  const auto refuse = [&](const char* reason) {
    return UsageError(text("a report is not written to {}, which {}. Choose another name", path.string(), reason));
  };
  std::error_code ignored;
  const bool is_occupied = is_regular_file(path, ignored) && !is_empty(path, ignored);
  for (const fs::path& input : is_occupied ? inputs : std::vector<fs::path>{}) {
    const auto is_destination = [&](const fs::path& file) { return equivalent(path, file, ignored); };
    if (std::ranges::any_of(list_model_files(input), is_destination)) throw refuse("is an input");
  }
  if (find_stream(path)) return;
  if (lower_case(path.extension()) == ".toml" || may_hold_model(path)) throw refuse("looks like an input");
  if (is_occupied && is_other_json(path)) throw refuse("holds JSON that is not a report");
  create_output_directory(absolute(path).parent_path());
}

}  // namespace twinrun
