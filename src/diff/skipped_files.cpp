#include "diff/skipped_files.h"

#include <algorithm>
#include <fstream>
#include <map>

#include "base/text.h"
#include "formats/file_kind.h"

namespace twinrun {
namespace {

namespace fs = std::filesystem;

/// Binary files that model repositories hold beside the weights, and that no runtime reads.
bool is_auxiliary(const fs::path& path) {
  constexpr auto extensions =
      std::to_array<std::string_view>({".gif", ".jpeg", ".jpg", ".pdf", ".png", ".pyc", ".webp"});
  const std::string name = path.filename();
  return std::ranges::contains(extensions, lower_case(path.extension())) || name == "training_args.bin" ||
         name.starts_with("events.out.tfevents");
}

bool have_same_bytes(const fs::path& first, const fs::path& second) {
  std::ifstream first_file(first, std::ios::binary);
  std::ifstream second_file(second, std::ios::binary);
  std::string first_block(1 << 20, '\0');
  std::string second_block = first_block;
  while (first_file && second_file) {
    first_block.resize(first_file.read(first_block.data(), std::ssize(first_block)).gcount());
    second_block.resize(second_file.read(second_block.data(), std::ssize(second_block)).gcount());
    if (first_block != second_block) return false;
  }
  return first_file.eof() && second_file.eof();
}

}  // namespace

bool compare_skipped_files(const std::array<SavedSet, 2>& sets, std::vector<NotRun>& not_run) {
  std::map<std::string, std::vector<const SkippedFile*>> files_by_name;
  for (const SavedSet& set : sets) {
    for (const SkippedFile& file : set.skipped) files_by_name[file.name].push_back(&file);
  }
  std::map<std::string, std::vector<std::string>> names_by_reason;
  bool is_complete = true;
  for (const auto& [name, files] : files_by_name) {
    const bool is_regular = std::ranges::all_of(files, [](const auto* file) { return is_regular_file(file->path); });
    const bool is_identical = files.size() == 2 && is_regular && have_same_bytes(files[0]->path, files[1]->path);
    const bool is_model = std::ranges::any_of(
        files, [](const auto* file) { return !is_auxiliary(file->path) && may_hold_model(file->path); });
    std::string reason = files[0]->error.empty() ? "no tensors were read" : files[0]->error;
    if (files.size() == 1) reason += "; on one side only";
    if (files.size() == 2) reason += is_identical ? "; the bytes are identical" : "; the bytes differ";
    if (is_model && !is_identical) {
      reason += ". It may be a model or its weights: compare models with `twinrun check`";
      is_complete = false;
    }
    names_by_reason[reason].push_back(name);
  }
  for (const auto& [reason, names] : names_by_reason) not_run.push_back({join(names), reason});
  return is_complete;
}

}  // namespace twinrun
