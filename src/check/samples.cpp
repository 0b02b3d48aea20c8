#include "check/samples.h"

#include <algorithm>
#include <array>
#include <ranges>
#include <set>

#include "base/text.h"

namespace twinrun {
namespace {

namespace fs = std::filesystem;

Tensor load_input(const Saved& tensor, const InputSpec& spec, const std::map<std::string, Shape>& shapes) {
  if (!tensor.is_raw) return tensor.load();
  std::optional<Shape> shape = shapes.contains(spec.name) ? std::optional(shapes.at(spec.name)) : std::nullopt;
  const Tensor bytes = tensor.load();
  if (!shape && spec.axes && spec.dtype &&
      std::ranges::count_if(*spec.axes, [](const Axis& axis) { return axis.size < 0; }) <= 1) {
    shape.emplace();
    for (const Axis& axis : *spec.axes) shape->push_back(axis.size < 0 ? 1 : axis.size);
    const std::int64_t rest =
        std::max<std::int64_t>(1, element_count(*shape) * static_cast<std::int64_t>(item_size(*spec.dtype)));
    for (std::size_t k = 0; k < shape->size(); ++k)
      (*shape)[k] = (*spec.axes)[k].size < 0 ? bytes.size() / rest : (*shape)[k];
  }
  if (!shape || !spec.dtype)
    throw UsageError(
        text("\"{}\" is raw bytes, and the shape of its input is open. Give it, as in --shape {}=1x3x224x224",
             tensor.name, spec.name));
  return typed(bytes, *spec.dtype, shape, tensor.name);
}

/// A tensor that may belong to the sample that is being assembled.
struct Entry {
  Saved tensor;
  fs::path file;
  bool is_whole_file;
};

/// Whether a name is `stem`, with or without a number after it.
bool is_numbered(std::string_view name, std::string_view stem) {
  return name.starts_with(stem) && name.find_first_not_of("0123456789_-. ", stem.size()) == std::string::npos;
}

bool is_output_name(const std::string& name) {
  return std::ranges::any_of(std::array{"output", "outputs", "expected", "label", "labels", "target", "targets"},
                             [&](const char* stem) { return is_numbered(lower_case(name), stem); });
}

/// Groups tensors into samples, in the order in which their files come.
class SampleAssembler {
 public:
  explicit SampleAssembler(const SampleSignature& signature) : signature_(signature), specs_(signature.specs) {}

  void add_path(const fs::path& path, const CheckpointReader& checkpoints) {
    std::vector<SavedSet> sets = open_saved_files(path, checkpoints);
    const bool is_test_data = std::ranges::any_of(
        sets, [](const SavedSet& set) { return std::ranges::any_of(set.tensors, &Saved::is_input); });
    const bool has_named_input = std::ranges::any_of(sets, [&](const SavedSet& set) {
      return std::ranges::any_of(set.tensors, [&](const Saved& tensor) { return is_input_name(tensor.name); });
    });
    const std::size_t count_before = tensor_count_;
    for (SavedSet& set : sets) {
      for (const SkippedFile& file : set.skipped) {
        if (!file.error.empty()) throw UsageError(file.error);
        unused_files_.push_back(file.name);
      }
      if (is_test_data) std::erase_if(set.tensors, std::not_fn(&Saved::is_input));
      if (has_named_input && !set.is_named && !set.tensors.empty() && is_output_name(set.tensors[0].name) &&
          !is_input_name(set.tensors[0].name)) {
        unused_names_.insert(set.tensors[0].name);
        continue;
      }
      const auto is_same_group = [](const Saved& a, const Saved& b) { return a.group == b.group; };
      for (const auto group : set.tensors | std::views::chunk_by(is_same_group)) add_group({group}, set);
    }
    if (tensor_count_ == count_before) throw UsageError(text("{} holds no tensor to use as an input", path.string()));
    // A directory's order is that of its names, so only the user's own order can part unnamed files into samples.
    const std::size_t match_count = count_matches(pending_);
    const bool is_complete = !specs_.empty() && (match_count == 0 ? pending_.size() : match_count) == specs_.size();
    if (is_complete || (specs_.empty() && is_directory(path))) finish_sample();
  }

  std::vector<std::function<Inputs()>> finish(std::vector<NotRun>& unused) {
    finish_sample();
    constexpr std::size_t max_listed = 8;
    const auto report = [&](const auto& names, const char* why) {
      const std::string more = names.size() > max_listed ? text(" and {} more", names.size() - max_listed) : "";
      if (!names.empty())
        unused.push_back({join(names | std::views::take(max_listed) | std::ranges::to<std::vector>()) + more, why});
    };
    report(unused_files_, "these files under --inputs are of no format that holds tensors");
    report(unused_names_, "these tensors of --inputs are no input of the model");
    return std::move(loaders_);
  }

 private:
  bool is_input_name(const std::string& name) const { return std::ranges::contains(specs_, name, &InputSpec::name); }

  std::size_t count_matches(const std::vector<Entry>& entries) const {
    return std::ranges::count_if(entries, [&](const Entry& entry) { return is_input_name(entry.tensor.name); });
  }

  void add_group(std::span<const Saved> tensors, const SavedSet& set) {
    std::vector<Entry> entries;
    for (const Saved& tensor : tensors) entries.push_back({tensor, set.file, !set.is_named});
    tensor_count_ += entries.size();
    const auto is_pending = [&](const Entry& entry) {
      return std::ranges::any_of(pending_, [&](const Entry& other) { return other.tensor.name == entry.tensor.name; });
    };
    const bool is_other_group = !pending_.empty() && pending_[0].tensor.group != tensors[0].group;
    const bool is_whole_sample = count_matches(entries) == 0 && entries.size() == specs_.size();
    if (is_other_group || is_whole_sample || std::ranges::any_of(entries, is_pending)) finish_sample();
    pending_.append_range(entries);
    if (is_whole_sample) finish_sample();
  }

  /// By name; or in order, if no name is an input's and so none can mislead.
  void finish_sample() {
    if (pending_.empty()) return;
    std::vector<Saved> tensors;
    if (count_matches(pending_) > 0) {
      for (const InputSpec& spec : specs_) tensors.push_back(find_input(spec));
      for (const Entry& entry : pending_) require_used(entry);
    } else if (specs_.empty() || pending_.size() == specs_.size()) {
      for (const Entry& entry : pending_) tensors.push_back(entry.tensor);
    } else {
      throw make_mismatch_error();
    }
    pending_.clear();
    loaders_.emplace_back([tensors = std::move(tensors), signature = shared_signature_] {
      Inputs inputs;
      for (const Saved& tensor : tensors) {
        const InputSpec spec = signature->specs.empty() ? InputSpec{} : signature->specs[inputs.size()];
        inputs.push_back(load_input(tensor, spec, signature->shapes));
      }
      return inputs;
    });
  }

  Saved find_input(const InputSpec& spec) const {
    for (const Entry& entry : pending_) {
      if (entry.tensor.name == spec.name) return entry.tensor;
    }
    if (!signature_.defaults.contains(spec.name)) throw make_mismatch_error();
    return saved(spec.name, signature_.defaults.at(spec.name));
  }

  /// Labels are often saved beside inputs. A file of its own, or a name such as "image_2", is another sample.
  void require_used(const Entry& entry) {
    const std::string& name = entry.tensor.name;
    if (is_input_name(name)) return;
    const auto is_numbered_input = [&](const InputSpec& spec) { return is_numbered(name, spec.name); };
    if (entry.is_whole_file || std::ranges::any_of(specs_, is_numbered_input)) throw make_mismatch_error();
    unused_names_.insert(name);
  }

  UsageError make_mismatch_error() const {
    return UsageError{text(
        "the input files hold [{}] in {}, but the model takes [{}]. Save one tensor for each input, under its name, "
        "with a file or a directory for each sample",
        join(pending_, ", ", [](const Entry& entry) { return entry.tensor.name; }),
        (pending_.front().file == pending_.back().file ? pending_[0].file : absolute(pending_[0].file).parent_path())
            .string(),
        join(specs_, ", ", std::mem_fn(&InputSpec::name)))};
  }

  const SampleSignature& signature_;
  const std::vector<InputSpec>& specs_;
  std::shared_ptr<const SampleSignature> shared_signature_ = std::make_shared<SampleSignature>(signature_);
  std::vector<Entry> pending_;
  std::size_t tensor_count_ = 0;
  std::vector<std::function<Inputs()>> loaders_;
  std::vector<std::string> unused_files_;
  std::set<std::string> unused_names_;
};

}  // namespace

std::vector<std::function<Inputs()>> read_samples(const std::vector<fs::path>& files, const SampleSignature& signature,
                                                  const CheckpointReader& checkpoints, std::vector<NotRun>& unused) {
  SampleAssembler assembler(signature);
  for (const fs::path& file : files) assembler.add_path(file, checkpoints);
  return assembler.finish(unused);
}

std::vector<std::string> list_tensor_names(const std::vector<fs::path>& files, const CheckpointReader& checkpoints) {
  std::set<std::string> names;
  for (const fs::path& file : files) {
    for (const SavedSet& set : open_saved_files(file, checkpoints)) {
      for (const Saved& tensor : set.tensors) names.insert(tensor.name);
    }
  }
  return {names.begin(), names.end()};
}

}  // namespace twinrun
