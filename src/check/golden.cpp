#include "check/golden.h"

#include "base/text.h"
#include "check/recording.h"
#include "check/samples.h"

namespace twinrun {

std::string describe_changed_samples(const Request& request) {
  const CheckOptions all_trials;
  const RecordedReference recording(request.reference.name, map_file(request.reference.name), all_trials);
  std::vector<NotRun> unused;
  std::vector<std::function<Inputs()>> loaders = read_samples(
      request.input_files, {recording.specs(), request.options.shapes}, checkpoint_reader({}, request.host), unused);
  for (const Inputs& sample : request.samples) loaders.emplace_back([&sample] { return sample; });
  if (loaders.empty()) return {};

  std::vector<int> recorded;
  for (const int number : recording.trial_numbers()) {
    const Trial trial = recording.trial(number);
    if (trial.is(Trial::given) && trial.history.empty()) recorded.push_back(number);
  }
  if (recorded.size() != loaders.size())
    return text("there are now {}, and it holds {}", counted(std::ssize(loaders), "sample"), recorded.size());
  for (std::size_t index = 0; index < loaders.size(); ++index) {
    const Inputs actual = loaders[index]();
    const Inputs expected = recording.trial(recorded[index]).inputs;
    if (actual.size() != expected.size())
      return text("there are now {}, and it holds {}", counted(std::ssize(actual), "input tensor"), expected.size());
    for (std::size_t k = 0; k < actual.size(); ++k) {
      const std::string& name = recording.specs()[k].name;
      const auto shape = request.options.shapes.find(name);
      // An input that `shape` resizes is recorded with generated values.
      const bool is_resized = shape != request.options.shapes.end() && shape->second != actual[k].shape();
      if (is_resized ? shape->second != expected[k].shape()
                     : compare(actual[k], expected[k], {.equal_nan = true}).verdict == Verdict::differs)
        return text("input \"{}\" of sample {} has changed", name, index + 1);
    }
  }
  return {};
}

}  // namespace twinrun
