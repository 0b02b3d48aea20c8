#include "check/live_reference.h"

#include <chrono>

#include "base/text.h"
#include "check/weight_goals.h"
#include "graph/constant_values.h"
#include "graph/operators.h"
#include "graph/use_def.h"
#include "trials/axis_inference.h"
#include "trials/plan_generation.h"

namespace twinrun {
namespace {

template <class ByName>
void require_inputs(const ByName& given, std::string_view option, const std::vector<InputSpec>& specs) {
  for (const auto& entry : given) {
    if (std::ranges::contains(specs, entry.first, &InputSpec::name)) continue;
    throw UsageError(text("{} names \"{}\", which is not an input. The inputs are: {}", option, entry.first,
                          join(specs, ", ", std::mem_fn(&InputSpec::name))));
  }
}

const Graph* get_graph(const ModelAnalysis& analysis) {
  return analysis.interpreter ? &analysis.interpreter->graph() : nullptr;
}

}  // namespace

Inputs apply_given_shapes(Inputs sample, const std::vector<InputSpec>& specs, const CheckOptions& options) {
  require_inputs(options.shapes, "--shape", specs);
  require_inputs(options.ranges, "--range", specs);
  if (options.shapes.empty()) return sample;
  const Profile profile = create_profile(specs, {[&] { return sample; }}, nullptr, options.ranges);
  for (std::size_t k = 0; k < specs.size(); ++k) {
    if (options.shapes.contains(specs[k].name))
      sample[k] = resize_input(sample[k], profile[k], options.shapes.at(specs[k].name), Random(options.seed, k));
  }
  return sample;
}

LiveReference::LiveReference(const Job& job, const CheckOptions& options)
    : options_(options),
      specs_(job.specs),
      language_model_(job.language_model),
      samples_are_given_(!job.samples.empty() || !job.sample_loaders.empty() || language_model_) {
  validate(options);
  Executable& runner = *job.reference;
  if (specs_.empty()) specs_ = runner.description().inputs;
  for (const Inputs& sample : job.samples) samples_.emplace_back([&sample] { return sample; });
  samples_.append_range(job.sample_loaders);
  if (language_model_) samples_ = {[this] { return create_generation_example(*language_model_, options_.seed); }};
  for (std::size_t k = specs_.size(), count = samples_.empty() ? 0 : samples_[0]().size(); k < count; ++k)
    specs_.push_back({text("input_{}", k)});
  for (SampleLoader& loader : samples_) {
    loader = [this, load = std::move(loader)] {
      const Inputs sample = load();
      if (sample.size() != specs_.size()) throw UsageError("every sample must have the same inputs");
      return apply_given_shapes(sample, specs_, options_);
    };
  }
  samples_are_given_ ? void(example_ = samples_[0]()) : generate_example_inputs(runner);

  runner.bind(specs_, example_);
  bool has_dynamic_axes = options.infers_axes;
  const auto read_axes = [&](const std::vector<InputSpec>& specs) {
    for (const InputSpec& spec : specs)
      has_dynamic_axes |= spec.axes && std::ranges::any_of(*spec.axes, [](const Axis& axis) { return axis.size < 0; });
  };
  read_axes(specs_);
  for (const Candidate& candidate : job.candidates) {
    if (!candidate.runner) continue;
    for (const SampleLoader& load_sample : samples_) candidate.runner->bind(specs_, load_sample());
    read_axes(candidate.runner->description().inputs);
  }
  if (const Result<void> result = on_example_ ? Result<void>() : run_example(runner); !result) {
    throw UsageError(text("the reference, {}, fails on its example inputs ({}): {}", job.reference_name,
                          join(example_, ", ", [](const Tensor& input) { return describe(input); }),
                          summarize_error(result.error().what())));
  }
  analysis_ = analyze_model(runner, LiveReference::get_example(), options.timeout, has_dynamic_axes, "reference");
  reference_.emplace(job.reference, analysis_.interpreter.get(), example_, options.timeout);
  for (const InputSpec& spec : specs_) reference_->input_names.push_back(spec.name);
  profile_ = create_profile(specs_, samples_, get_graph(analysis_), options.ranges);
  if (!options.infers_axes) return;
  infer_dynamic_axes(specs_, example_, profile_,
                     [&](const Inputs& inputs) { return perform(runner, {inputs}, trial_timeout_).has_value(); });
}

void LiveReference::generate_example_inputs(Executable& runner) {
  require_inputs(options_.shapes, "--shape", specs_);
  require_inputs(options_.ranges, "--range", specs_);
  const auto has_shape = [&](const InputSpec& spec) { return options_.shapes.contains(spec.name); };
  const bool has_signature = runner.description().flat_outputs;
  if (!has_signature && std::ranges::none_of(specs_, has_shape)) {
    throw UsageError(
        "the reference has no example inputs. Define example() beside model(), or give --inputs (args= in Python)");
  }
  const InterpreterPtr declared =
      has_signature ? create_trial_interpreter(runner, {}, true, options_.timeout).value_or(nullptr) : nullptr;
  std::string first_error;
  // A signature does not say how small a dynamic axis may be, what it must be a multiple of, or which axes an input
  // names.
  for (const auto& [size, first_parameter] : {std::pair{16, 0}, {64, 1}, {224, 2}, {1, 0}}) {
    example_ = generate_example(specs_, declared ? &declared->graph() : nullptr, options_, size, first_parameter);
    samples_ = {[this] { return example_; }};
    runner.bind(specs_, example_);
    const Result<void> result = run_example(runner);
    if (result) return;
    if (first_error.empty()) first_error = summarize_error(result.error().what());
    if (result.error().kind == ModelError::Kind::hung) break;
  }
  throw UsageError(
      text("the reference rejects generated inputs: {}. Give real ones with --inputs, or limit them with --shape and "
           "--range",
           first_error));
}

Result<void> LiveReference::run_example(Executable& runner) {
  const auto start = std::chrono::steady_clock::now();
  return perform(runner, LiveReference::get_example(), options_.timeout).transform([&](Observation seen) {
    on_example_ = std::move(seen);
    // A generated input can send a loop on for ever. That rejects the input, and should not take long to.
    const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
    trial_timeout_ = std::min(options_.timeout, 5 + (200 * taken.count()));
  });
}

Result<void> LiveReference::test_liveness() {
  if (reference_->runner().description().is_stateless) return {};
  return perform(reference_->runner(), get_example(), options_.timeout).transform([](const Observation&) {});
}

std::optional<std::set<std::size_t>> LiveReference::find_constant_results() {
  if (!analysis_.interpreter || analysis_.interpreter->graph().calls_opaque_kernel) return std::nullopt;
  const Graph& graph = analysis_.interpreter->graph();
  const std::vector<bool> is_constant = find_constant_values(graph);
  const std::vector<Leaf> leaves = flatten(graph.outputs);
  if (leaves.size() != flatten(on_example_->outcome.outputs).size()) return std::nullopt;
  std::set<std::size_t> results;
  for (std::size_t k = 0; k < leaves.size(); ++k) {
    if (is_constant[leaves[k].value.get<std::int64_t>()]) results.insert(k);
  }
  return results;
}

Plan LiveReference::create_plan(const Candidate* candidate, const ModelAnalysis& analysis,
                                const std::vector<DifferingWeight>& weights) {
  const Description& description = reference_->runner().description();
  PlanSetup setup{samples_, example_, samples_are_given_, profile_,
                  merge_constants(read_constants(get_graph(analysis_), analysis_.branches, analysis_.literals),
                                  read_constants(get_graph(analysis), analysis.branches, analysis.literals))};
  // The axes of a reference in a file are its signature's, and no promise of the user's about the candidate.
  std::vector<std::vector<InputSpec>> signatures{specs_, description.inputs};
  if (candidate != nullptr) {
    const Description& other = candidate->runner->description();
    signatures.push_back(other.inputs);
    setup.varies_dtype = options_.varies_dtype && other.any_dtype;
    setup.varies_layout = description.accepts_strides && other.accepts_strides;
    setup.is_opaque =
        other.accepts_strides && (!analysis.interpreter || analysis.interpreter->graph().calls_opaque_kernel);
    setup.further_generators = create_row_generators(weights, profile_);
  }
  setup.axes = find_dynamic_axes(description.flat_outputs ? std::vector<InputSpec>{} : specs_, signatures, profile_,
                                 example_, options_.shapes);
  for (DynamicAxis& axis : options_.infers_axes ? std::span(setup.axes.axes) : std::span<DynamicAxis>())
    std::tie(axis.is_declared, axis.is_inferred) = std::pair(false, true);
  setup.tries_large_offsets = options_.tries_large_offsets;
  setup.rank = reference_->is_small() ? Rank::thorough
                                      : (reference_->is_large() && !options_.strict ? Rank::always : Rank::usual);
  setup.seed = options_.seed;
  setup.language_model = language_model_;
  return twinrun::create_plan(std::move(setup));
}

Result<std::shared_ptr<Baseline>> LiveReference::create_baseline(const Trial& trial) {
  double timeout = options_.timeout;
  if (!trial.is(Trial::given)) {
    // Time can grow by the square of a size.
    double growth = 1;
    for (std::size_t k = 0; k < example_.size(); ++k)
      growth = std::max(growth, static_cast<double>(trial.inputs[k].size()) /
                                    static_cast<double>(std::max<std::int64_t>(example_[k].size(), 1)));
    timeout = std::min(timeout, trial_timeout_ * std::max(1.0, growth / 16));
  }
  Executable& runner = reference_->runner();
  const bool is_stateless = runner.description().is_stateless;
  const auto is_example = [&](const Inputs& inputs) {
    return is_stateless && std::ranges::equal(inputs, example_, identical);
  };
  // A stateless reference needs no earlier calls, but a candidate may get them, so it must accept their inputs.
  for (const Inputs& inputs : is_stateless ? trial.history : std::vector<Inputs>{}) {
    if (is_example(inputs)) continue;
    if (const auto seen = perform(runner, {.inputs = inputs, .seed = trial.seed}, timeout); !seen)
      return std::unexpected(seen.error());
  }
  if (trial.number == 0 && example_baseline_) return example_baseline_;
  const Result<Observation> seen =
      trial.number == 0 || is_example(trial.inputs) ? *on_example_ : perform(runner, trial, timeout);
  return seen.transform([&](const Observation& observation) {
    auto baseline = std::make_shared<Baseline>(*reference_, trial, observation, example_baseline_);
    if (trial.number == 0) example_baseline_ = baseline;
    return baseline;
  });
}

}  // namespace twinrun
