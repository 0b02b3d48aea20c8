#include "check/recording.h"

#include <ranges>

#include "base/text.h"
#include "formats/json.h"
#include "tensor/layout.h"
#include "verdict/value_comparison.h"

namespace twinrun {
namespace {

class AbsentRunner : public Runner {
 public:
  explicit AbsentRunner(Description description) : description_(std::move(description)) {}
  const Description& description() const override { return description_; }
  Outcome run(const Call& /*call*/) override { throw Unavailable("a recording cannot run"); }

 private:
  Description description_;
};

std::uint64_t read_unsigned(const Value& digits) {
  return std::strtoull(digits.get<std::string>().c_str(), nullptr, 10);
}

std::set<std::size_t> read_indices(const Value& list) {
  return list.items<std::int64_t>() | std::ranges::to<std::set<std::size_t>>();
}

const Value::List& get_items(const Value& list) {
  static const Value::List none;
  return list.is_none() ? none : list.get<Value::List>();
}

/// The result that a stored tensor of bounds belongs to. Throws UsageError if it does not fit that.
std::size_t get_fitting_result(const Value& stored, const std::optional<Tensor>& bounds, Baseline& baseline) {
  const auto result = static_cast<std::size_t>(stored["result"].get<std::int64_t>());
  if (!std::ranges::contains(baseline.list_compared_results(), result) ||
      (bounds && (is_complex(bounds->dtype()) ||
                  bounds->shape() != as_tensor(baseline.get_result(result).value)->as_real().shape())))
    throw UsageError("an allowance does not fit its output");
  return result;
}

/// Format 1 has no witnesses. Its `special` trait stood for a waiver of every element.
Baseline::Properties migrate_properties(const Value& stored, Baseline& baseline) {
  Baseline::Properties properties;
  for (const std::size_t result : baseline.list_compared_results()) {
    if (stored["is_random"].get<bool>()) properties.random_results.insert(result);
    if (!baseline.trial().is(Trial::special)) continue;
    const Tensor real = as_tensor(baseline.get_result(result).value)->as_real();
    properties.waivers[WaiverKind::overflow][result] = {
        from_doubles(DType::float32, real.shape(), std::vector(real.size(), HUGE_VAL)), true};
  }
  return properties;
}

}  // namespace

RecordedReference::RecordedReference(std::filesystem::path path, const Bytes& file, const CheckOptions& options)
    : path_(std::move(path)), reader_(reading(path_, [&] { return RecordingReader(file); })) {
  validate(options);
  if (!options.shapes.empty() || !options.ranges.empty())
    throw UsageError("a recording's inputs are fixed. Give --shape and --range to `twinrun record`");
  reading(path_, [&] {
    const Value& index = reader_.index();
    for (const Value& trial : index["trials"].get<Value::List>())
      trials_[static_cast<int>(trial["number"].get<std::int64_t>())] = &trial;
    if (!trials_.contains(0) || trials_.begin()->first < 0 || trials_.rbegin()->first > 1 << 24)
      throw UsageError("its trials are not numbered from 0");
    for (const auto& entry : (*trials_[0])["allowances"].get<Value::Map>().entries) precisions_.push_back(entry.first);
    seed_ = read_unsigned(index["seed"]);
    const Value& about = index["reference"];
    Description description{.runtime = about["runtime"].get<std::string>(),
                            .version = about["version"].get<std::string>(),
                            .flat_outputs = about["flat_outputs"].get<bool>(),
                            .shares_random_state = about["shares_random_state"].get<bool>(),
                            .training = about["training"].get<bool>(),
                            .precision = dtype_named(about["precision"].get<std::string>()),
                            .state_names = about["state_names"].items<std::string>()};
    const std::vector<std::string> names = index["input_names"].items<std::string>();
    for (const std::string& input : names) description.inputs.push_back({input});
    reference_.emplace(std::make_shared<AbsentRunner>(std::move(description)), nullptr, Inputs{}, options.timeout);
    reference_->input_names = names;
  });
  if (options.only_trial && !trials_.contains(*options.only_trial))
    throw UsageError(text("{} holds no trial {}", path_.string(), *options.only_trial));
}

std::string RecordedReference::get_objection(const std::string& precision) const {
  if (precision == "float32" || std::ranges::contains(precisions_, precision)) return {};
  return text(
      "the candidate computes in {0}, and the recording has no error bounds for that. Record it with --precision {0}",
      precision);
}

std::optional<std::set<std::size_t>> RecordedReference::find_constant_results() {
  const Value& stored = reader_.index()["constant_results"];
  return stored.is_none() ? std::nullopt : std::optional(reading(path_, [&] { return read_indices(stored); }));
}

std::vector<int> RecordedReference::trial_numbers() const {
  return trials_ | std::views::keys | std::ranges::to<std::vector>();
}

Plan RecordedReference::create_plan(const Candidate* /*candidate*/, const ModelAnalysis& /*analysis*/,
                                    const std::vector<DifferingWeight>& /*weights*/) {
  return reading(path_, [&] {
    Plan plan;
    // A number that the recording lacks has no goal, and so never runs.
    plan.trials.resize(trials_.rbegin()->first + 1, {.condition = PlannedTrial::Condition::goal_is_unmet});
    for (const auto& [number, stored] : trials_) {
      const Value& goals = (*stored)["goals"];
      plan.trials[number] = {
          text("{}", number),
          goals.is_none() ? std::vector{(*stored)["when"].get<std::string>()} : goals.items<std::string>(),
          [this, number](std::uint64_t) { return trial(number); }};
    }
    for (const Value& goal : get_items(reader_.index()["other_goals"])) {
      plan.excluded_goals.push_back({goal["name"].get<std::string>(), goal["is_required"].get<bool>(),
                                     goal["is_met"].get<bool>(), goal["reason"].get<std::string>()});
    }
    for (const Value& axis : get_items(reader_.index()["axes"])) {
      const DynamicAxis::Location location{axis["input"].get<std::int64_t>(), axis["axis"].get<std::int64_t>()};
      if (location.first >= specs().size()) throw UsageError("an axis belongs to no input");
      plan.axes.push_back({.label = axis["label"].get<std::string>(), .locations = {location}, .size = 2});
    }
    plan.is_cut = !reader_.index()["is_cut"].is_none() && reader_.index()["is_cut"].get<bool>();
    return plan;
  });
}

Trial RecordedReference::trial(int number) const {
  return reading(path_, [&] {
    const Value& stored = *trials_.at(number);
    const auto read_inputs = [&](const Value& keys) {
      Inputs tensors;
      for (const Value& key : keys.get<Value::List>()) tensors.push_back(reader_.tensor(key));
      if (tensors.size() != specs().size()) throw UsageError("a trial has too few or too many inputs");
      return tensors;
    };
    Trial trial{.inputs = read_inputs(stored["inputs"]),
                .when = stored["when"].get<std::string>(),
                .number = number,
                .seed = read_unsigned(stored["seed"]),
                .growth = json_number(stored["growth"])};
    for (auto&& [input, stored_strides] : std::views::zip(trial.inputs, get_items(stored["strides"]))) {
      const Shape strides = stored_strides.items<std::int64_t>();
      const auto fits = [&](std::int64_t stride) {
        return 0 <= stride && stride <= std::int64_t{64} * static_cast<std::int64_t>(input.byte_size()) &&
               stride % item_size(input.dtype()) == 0;
      };
      if (strides.size() == input.rank() && std::ranges::all_of(strides, fits))
        input = match_layout(input, Tensor(input.dtype(), input.shape(), strides, nullptr, nullptr));
    }
    for (const Value& call : stored["earlier_calls"].get<Value::List>()) trial.history.push_back(read_inputs(call));
    const std::vector<std::string> traits = stored["traits"].items<std::string>();
    for (const auto& [word, trait] : trait_names) trial.traits |= std::ranges::contains(traits, word) ? trait : 0;
    return trial;
  });
}

Baseline::Properties RecordedReference::read_properties(const Value& stored, Baseline& baseline) const {
  if (reader_.index()["format"].get<std::int64_t>() == 1) return migrate_properties(stored, baseline);
  Baseline::Properties properties{read_indices(stored["random_results"]), read_indices(stored["unrepeatable_results"]),
                                  read_indices(stored["unstable_shapes"])};
  for (const WaiverKind kind : witnessed_waiver_kinds) {
    for (const Value& waiver : get_items(stored["waivers"][name(kind)])) {
      const std::optional<Tensor> bounds =
          waiver["each"].is_none() ? std::nullopt : std::optional(reader_.tensor(waiver["each"]));
      properties.waivers[kind][get_fitting_result(waiver, bounds, baseline)] = {bounds,
                                                                                waiver["covers_shape"].get<bool>()};
    }
  }
  return properties;
}

void RecordedReference::read_bounds(const Value& stored, Baseline& baseline) const {
  for (const auto& [precision, allowances] : stored["allowances"].get<Value::Map>().entries) {
    for (const Value& each : allowances.get<Value::List>()) {
      const ErrorBound::Limits limits{
          json_number(each["noise"]), json_number(each["largest"]), json_number(each["rms"]),
          each["gain"].is_none() ? HUGE_VAL : json_number(each["gain"]),
          each["each"].is_none() ? std::nullopt : std::optional(reader_.tensor(each["each"]))};
      const std::size_t result = get_fitting_result(each, limits.each, baseline);
      const int weight_bits = precision == "int4" ? 4 : (precision == "float8" ? 5 : 8);
      baseline.get_estimator(weight_bits < 8 ? DType::int8 : dtype_named(precision), weight_bits)
          .get_bound(result)
          .set_limits(limits);
      if (precision != "own") continue;
      // What is allowed at the reference's own precision is allowed at float32 too, unless that was measured.
      for (const std::optional<DType> other :
           {std::optional(DType::float32), get_bound_precision(baseline.get_result(result).value, {})})
        baseline.get_estimator(other).get_bound(result).set_limits(limits);
    }
  }
}

Result<std::shared_ptr<Baseline>> RecordedReference::create_baseline(const Trial& trial) {
  return reading(path_, [&] {
    const Value& stored = *trials_.at(trial.number);
    Observation seen{{reader_.tree(stored["outputs"])}, stored["overwrites"].get<bool>()};
    for (const Value& key : stored["inputs_after"].get<Value::List>())
      seen.outcome.inputs_after.push_back(reader_.tensor(key));
    if (!seen.outcome.inputs_after.empty() && seen.outcome.inputs_after.size() != trial.inputs.size())
      throw UsageError("a trial changes inputs that it does not have");
    if (!stored["state"].is_none()) seen.outcome.state = reader_.tree(stored["state"]);
    const auto is_tensor = [](const Leaf& leaf) { return leaf.value.get_if<Tensor>() != nullptr; };
    auto baseline = std::make_shared<Baseline>(*reference_, trial, std::move(seen), example_baseline_);
    if (!std::ranges::all_of(baseline->get_state(), is_tensor))
      throw UsageError("a trial's state is not a map of tensors");
    baseline->set_properties(read_properties(stored, *baseline));
    read_bounds(stored, *baseline);
    if (trial.number == 0) example_baseline_ = baseline;
    return baseline;
  });
}

}  // namespace twinrun
