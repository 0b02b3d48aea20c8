#include "formats/saved.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/text.h"
#include "formats/file_kind.h"
#include "formats/saved_file.h"

namespace twinrun {
namespace {

namespace fs = std::filesystem;

std::optional<std::string> find_repeated_name(const SavedSet& set) {
  std::set<std::string> seen;
  for (const Saved& tensor : set.tensors) {
    if (!seen.insert(tensor.full_name()).second) return tensor.full_name();
  }
  return std::nullopt;
}

void require_unique_names(const fs::path& path, const SavedSet& set) {
  if (const auto name = find_repeated_name(set))
    throw UsageError(text("cannot read {}: it holds two tensors named \"{}\"", path.string(), *name));
}

/// Without hidden files, and without the shards that an index stands for.
std::vector<std::string> list_files(const fs::path& directory) {
  std::vector<std::string> files;
  std::set<fs::path> indexed;
  for (auto entry = fs::recursive_directory_iterator(directory, fs::directory_options::follow_directory_symlink);
       entry != end(entry); ++entry) {
    constexpr int max_depth = 16;
    if (entry.depth() > max_depth)
      throw UsageError(text("cannot read {}: its directories are nested over {} deep", directory.string(), max_depth));
    if (entry->path().filename().string().starts_with('.')) {
      entry.disable_recursion_pending();
    } else if (!entry->is_directory()) {
      files.push_back(entry->path());
      if (is_shard_index(entry->path())) indexed.insert(entry->path().parent_path());
    }
  }
  std::erase_if(files, [&](const fs::path& file) {
    return lower_case(file.extension()) == ".safetensors" && indexed.contains(file.parent_path()) &&
           file.stem().string().contains("-of-");
  });
  std::ranges::sort(files, comes_first);
  return files;
}

/// Whether a file has the extension of saved tensors, but is a model's configuration or OpenVINO weights.
bool is_side_file(const fs::path& file) {
  const std::string extension = lower_case(file.extension());
  if (extension == ".json") {
    const std::string head = read_file_head(file);
    // The second marker is the start of a .npy file in base64.
    return !is_shard_index(file) && !head.contains("\"polygraphy_class\"") && !head.contains("\"k05VTVBZ");
  }
  return file.filename() == "training_args.bin" || file.filename() == "saved_model.pb" ||
         (extension == ".bin" && read_file_head(fs::path(file).replace_extension(".xml")).contains("<net "));
}

SavedSet read_directory_entry(const fs::path& file, const fs::path& relative, const CheckpointReader& checkpoints) {
  SkippedFile skipped{file, relative};
  try {
    if (auto set = is_side_file(file) ? std::nullopt : read_saved_file(file, checkpoints)) return std::move(*set);
  } catch (const UsageError& error) {
    // TorchScript and a trainer's state have the extensions of checkpoints.
    if (!is_checkpoint(file)) throw;
    skipped.error = error.what();
  }
  return {.skipped = {skipped}, .file = file};
}

/// The iteration that a file holds, where Polygraphy saved a directory of them as 0000000000.json and so on.
std::optional<std::uint64_t> get_iteration(const SavedSet& set) {
  const std::string stem = set.file.stem();
  const bool is_numbered = std::ranges::all_of(stem, [](char c) { return c >= '0' && c <= '9'; });
  if (set.tensors.empty() || set.file.extension() != ".json" || !is_numbered) return std::nullopt;
  return std::strtoull(stem.c_str(), nullptr, 10);
}

/// Gives the tensors the groups that they have where Polygraphy saves all iterations in one file.
void group_iterations(std::vector<SavedSet>& sets) {
  std::map<fs::path, int> iteration_counts;
  for (const SavedSet& set : sets) iteration_counts[set.file.parent_path()] += get_iteration(set) ? 1 : 0;
  for (SavedSet& set : sets) {
    const std::optional<std::uint64_t> iteration = get_iteration(set);
    if (!iteration || iteration_counts[set.file.parent_path()] == 1) continue;
    for (Saved& tensor : set.tensors) {
      if (tensor.group.ends_with("/0")) tensor.group.pop_back();
      if (tensor.group.empty() || tensor.group.ends_with('/')) tensor.group += std::to_string(*iteration);
    }
  }
}

std::vector<SavedSet> read_directory(const fs::path& directory, const CheckpointReader& checkpoints) {
  std::vector<SavedSet> sets;
  for (const fs::path file : list_files(directory))
    sets.push_back(read_directory_entry(file, file.lexically_relative(directory), checkpoints));
  group_iterations(sets);
  for (SavedSet& set : sets) {
    const fs::path parent = set.file.lexically_relative(directory).parent_path();
    for (Saved& tensor : set.tensors) tensor.group = tensor.group.empty() ? parent : parent / tensor.group;
  }
  return sets;
}

SavedSet read_known_file(const fs::path& path, const CheckpointReader& checkpoints) {
  if (!fs::exists(path)) map_file(path);  // Throws with the cause.
  if (std::optional<SavedSet> set = read_saved_file(path, checkpoints)) return std::move(*set);
  throw UsageError(text("cannot read {}: {}", path.string(),
                        lower_case(path.extension()) == ".json"
                            ? "it is neither Polygraphy's JSON nor a safetensors index"
                            : "its name must end in .npy, .npz, .safetensors, .pb, .json, .pt or .pth; or, for raw "
                              "bytes, in .bin, .raw or .dat"));
}

}  // namespace

std::vector<SavedSet> open_saved_files(const fs::path& path, const CheckpointReader& checkpoints) {
  try {
    std::vector<SavedSet> sets =
        fs::is_directory(path) ? read_directory(path, checkpoints) : std::vector{read_known_file(path, checkpoints)};
    for (const SavedSet& set : sets) require_unique_names(set.file, set);
    return sets;
  } catch (const fs::filesystem_error& error) {
    throw UsageError(text("cannot read {}: {}", error.path1().empty() ? path.string() : error.path1().string(),
                          error.code().message()));
  }
}

// A file's name is part of its tensors' names only where they would otherwise clash. So a model compares with its
// shards, however it was split.
SavedSet open_saved(const fs::path& path, const CheckpointReader& checkpoints) {
  std::vector<SavedSet> sets = open_saved_files(path, checkpoints);
  if (sets.size() == 1 && sets[0].file == path) return std::move(sets[0]);
  SavedSet whole;
  std::vector<std::string> prefixes;
  for (SavedSet& set : sets) {
    whole.skipped.append_range(set.skipped);
    for (Saved& tensor : set.tensors) {
      prefixes.push_back(set.is_named || !tensor.alias.empty() ? set.file.stem().string() + "/" : "");
      whole.tensors.push_back(std::move(tensor));
    }
  }
  if (find_repeated_name(whole)) {
    for (std::size_t k = 0; k < prefixes.size(); ++k) whole.tensors[k].name.insert(0, prefixes[k]);
  }
  require_unique_names(path, whole);
  return whole;
}

}  // namespace twinrun
