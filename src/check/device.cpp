#include "check/device.h"

#include <algorithm>

#include "base/text.h"
#include "formats/npy.h"

namespace twinrun {
namespace {

namespace fs = std::filesystem;

fs::path trial_directory(const fs::path& directory, int number) { return directory / text("trial_{}", number); }

class SavedOutputs : public Runner {
 public:
  SavedOutputs(const fs::path& recording, fs::path directory)
      : subject_(recording, map_file(recording), options_), directory_(std::move(directory)) {
    for (const int number : subject_.trial_numbers()) numbers_[subject_.trial(number).seed] = number;
    if (files_of(0).empty()) {
      throw UsageError(
          text("{} holds no outputs. Save the device's outputs for each trial in a folder named as that of its inputs",
               trial_directory(directory_, 0).string()));
    }
  }

  const Description& description() const override { return description_; }

  Outcome run(const Call& call) override {
    const Trial trial = subject_.trial(numbers_.at(call.seed));
    const std::vector<Saved> files = trial.history.empty() ? files_of(trial.number) : std::vector<Saved>{};
    if (files.empty())
      throw ModelError(ModelError::Kind::absent, trial.history.empty()
                                                     ? "its folder holds no outputs"
                                                     : "a sequence of calls cannot be judged from files");
    std::vector<std::pair<std::string, Tensor>> expected;
    for (const Leaf& leaf : flatten((*subject_.create_baseline(trial))->observation().outcome.outputs)) {
      if (const Value value = scalar_to_tensor(leaf.value); value.get_if<Tensor>() != nullptr)
        expected.emplace_back(plain_name(leaf.path), value.get<Tensor>());
    }
    Value::Entries outputs;
    for (const Saved& file : files) {
      Tensor tensor = file.load();
      auto like = std::ranges::find(expected, file.name, &decltype(expected)::value_type::first);
      if (like == expected.end() && outputs.size() < expected.size()) like = expected.begin() + std::ssize(outputs);
      if (file.is_raw && like != expected.end())
        tensor =
            typed(tensor, like->second.dtype(), like->second.shape(), text("trial_{}/{}", trial.number, file.name));
      outputs.emplace_back(file.name, tensor);
    }
    return {Value::map(std::move(outputs)), (*subject_.create_baseline(trial))->observation().outcome.inputs_after};
  }

 private:
  std::vector<Saved> files_of(int number) const {
    if (!is_directory(trial_directory(directory_, number))) return {};
    std::vector<std::string> paths;
    for (const fs::directory_entry& entry : fs::directory_iterator(trial_directory(directory_, number))) {
      const std::string name = entry.path().filename();
      if (!name.starts_with("input_") && !name.starts_with('.')) paths.push_back(entry.path());
    }
    std::ranges::sort(paths, comes_first);
    std::vector<Saved> files;
    for (const std::string& path : paths) std::ranges::move(open_saved(path).tensors, std::back_inserter(files));
    return files;
  }

  CheckOptions options_;
  RecordedReference subject_;
  fs::path directory_;
  std::map<std::uint64_t, int> numbers_;  ///< By seed, which is all that a call says of its trial.
  Description description_{.stage = Stage::unknown, .flat_outputs = true, .shares_random_state = false};
};

}  // namespace

int write_inputs(const fs::path& recording, const fs::path& directory) {
  const CheckOptions options;
  const RecordedReference subject(recording, map_file(recording), options);
  create_output_directory(directory);
  if (!is_empty(directory))
    throw UsageError(text("{} is not empty, so it is left alone. Choose a new folder", directory.string()));
  int count = 0;
  for (const int number : subject.trial_numbers()) {
    const Trial trial = subject.trial(number);
    if (!trial.history.empty()) continue;
    create_output_directory(trial_directory(directory, number));
    for (std::size_t k = 0; k < trial.inputs.size(); ++k) {
      const fs::path stem = trial_directory(directory, number) / text("input_{}", k);
      write_file(stem.string() + ".raw", trial.inputs[k].to({}).contiguous().bytes());
      if (fits_npy(trial.inputs[k].dtype())) write_file(stem.string() + ".npy", write_npy(trial.inputs[k]));
    }
    ++count;
  }
  return count;
}

ExecutablePtr saved_outputs(const fs::path& recording, const fs::path& directory) {
  return std::make_shared<SavedOutputs>(recording, directory);
}

}  // namespace twinrun
