#include "diagnose/locate.h"

#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "diagnose/baked_logic.h"
#include "diagnose/blame.h"
#include "diagnose/differences.h"
#include "diagnose/module_calls.h"
#include "diagnose/optimizer.h"
#include "diagnose/tied_inputs.h"
#include "graph/operators.h"
#include "tolerance/perturber.h"

namespace twinrun {
namespace {

/// A node within this multiple of its tolerance, beside one that is this much worse, is rough and no second fault.
constexpr double rough_kernel_error = 4;

using Kind = Finding::Kind;

/// With no more nodes than this behind a wrong output, naming them all is an answer.
constexpr std::size_t few_nodes = 4;

class Locator {
 public:
  explicit Locator(const Failure& failure)
      : failure_(failure), baseline_(failure.baseline), trial_(baseline_.trial()) {}

  std::vector<Cause> run() {
    find_first_failing_form();
    release_memory();
    const Form& first = forms_.back();
    std::vector<Cause> causes = try_run([&] { return search(); }).value_or({});
    if (causes.empty()) causes.emplace_back();
    if (const std::string why = first.runner->description().stage == Stage::capture ? tied_inputs(failure_) : "";
        !why.empty()) {
      causes.resize(1);
      causes[0].why = why;
    }
    for (Cause& cause : causes) {
      const Description& description = first.runner->description();
      if (cause.stage == Stage::unknown) cause.stage = description.stage;
      if (cause.stage == Stage::optimizer) cause.pass = description.pass;
      if (cause.why.empty() && !description.pass.empty()) cause.why = text("it comes in with {}", description.pass);
      if (cause.stage == Stage::optimizer) name_passes(as_failure(first), cause, causes.size() == 1);
    }
    return causes;
  }

 private:
  struct Form {
    ExecutablePtr runner;
    TrialComparison comparison;
  };

  Failure as_failure(const Form& form) const {
    return {baseline_, form.runner, failure_.policy, form.comparison, failure_.example_interpreter};
  }

  /// A large model is located once, so loading it again costs less than holding every form of it beside the values.
  void release_memory() const {
    if (!baseline_.reference().is_large()) return;
    baseline_.reference().runner().release_memory();
    for (const Form& form : forms_) form.runner->release_memory();
  }

  /// A fault that looks like the exporter's can be the optimizer's, or already be in the capture.
  void find_first_failing_form() {
    forms_ = {{failure_.candidate, failure_.comparison}};
    while (const ExecutablePtr earlier =
               call_capability(*forms_.back().runner, &StageSource::get_previous_stage).value_or({})) {
      release_memory();
      TrialComparison comparison = compare_trial(baseline_, *earlier, failure_.policy);
      const auto raises = [](const TrialComparison& found) { return found.mismatches.front().kind == Kind::error; };
      is_capture_correct_ = comparison.passes();
      if (comparison.mismatches.empty() || (raises(comparison) && !raises(failure_.comparison))) break;
      forms_.push_back({earlier, std::move(comparison)});
    }
  }

  InterpreterPtr interpreter(const Form& form) const {
    const InterpreterPtr found =
        create_trial_interpreter(*form.runner, trial_, true, baseline_.reference().timeout()).value_or(nullptr);
    return found && !found->graph().calls_opaque_kernel ? found : nullptr;
  }

  /// The cause in a form whose own nodes are right one at a time, and wrong when they are compiled together.
  std::vector<Cause> by_cutting_own_nodes(const Form& form) const {
    const InterpreterPtr own = interpreter(form);
    return own && !own->is_recording() ? locate_by_cutting(as_failure(form), Trace(own, trial_.inputs))
                                       : std::vector<Cause>{};
  }

  Trace trace_with_noise(const InterpreterPtr& ours) const {
    const std::optional<DType> precision = failure_.policy.precision;
    const Reference& reference = baseline_.reference();
    if (ours->can_replay()) return {ours, trial_.inputs, {reference.is_large() ? 1 : 2, precision, trial_.seed}};
    Trace trace(ours, trial_.inputs);
    for (const std::uint64_t seed : {1, 2}) {
      Trial moved = trial_;
      Perturber perturber({seed, precision});
      for (Tensor& input : moved.inputs) input = perturber.input(input);
      if (const InterpreterPtr probe =
              create_trial_interpreter(reference.runner(), moved, true, reference.timeout()).value_or(nullptr))
        trace.measure_noise(precision, *probe, moved.inputs);
    }
    return trace;
  }

  std::vector<Cause> search() {
    const Form& first = forms_.back();
    if (first.runner->description().stage >= Stage::optimizer) {
      if (std::vector<Cause> causes = by_cutting_own_nodes(first); !causes.empty()) return causes;
    }
    InterpreterPtr ours = baseline_.interpreter();
    if (!ours) {
      ours = create_trial_interpreter(baseline_.reference().runner(), trial_, true, baseline_.reference().timeout())
                 .value_or(nullptr);
      if (!ours || ours->can_replay()) return locate_by_module_calls(as_failure(first));
    }
    std::optional<Trace> traced;
    for (const Form& form : forms_) {
      const InterpreterPtr nodes = interpreter(form);
      if (!nodes) continue;
      if (!traced) traced.emplace(trace_with_noise(ours));
      if (std::vector<Cause> causes = by_pairing(*traced, form, nodes); !causes.empty()) return causes;
    }
    if (!ours->can_replay()) return locate_by_module_calls(as_failure(first));
    const Trace& trace = traced ? *traced : traced.emplace(ours, trial_.inputs);
    if (std::vector<Cause> causes =
            first.runner->description().stage < Stage::optimizer ? by_cutting_own_nodes(first) : std::vector<Cause>{};
        !causes.empty()) {
      for (Cause& cause : causes) cause.stage = Stage::runtime;
      return causes;
    }

    // The candidate's nodes cannot be seen, or the fault goes away when they run one at a time.
    const std::vector<int> suspects = nodes_behind_failure(trace);
    const std::vector<int> significant = significant_nodes(trace.graph(), suspects);
    if (significant.size() > 2) {
      if (std::vector<Cause> causes = locate_by_cutting(as_failure(first), trace); !causes.empty()) return causes;
    }
    Cause cause;
    if (significant.size() <= few_nodes) {
      cause.culprits = culprits_of(trace.graph(), significant);
      cause.neighbours = list_neighbors(trace.graph(), significant);
    }
    if (const auto small = case_of_nodes(trace, suspects, failure_.candidate, failure_.policy.precision)) {
      cause.cases = {*small};
      cause.cases[0].earlier_dtype = trial_.earlier_dtype;
    }
    annotate(cause, trace, suspects);
    return {cause};
  }

  std::vector<int> nodes_behind_failure(const Trace& trace) const {
    std::vector<int> value_ids;
    for (const Mismatch& mismatch : failure_.comparison.mismatches) {
      if (mismatch.expected_result >= 0)
        value_ids.push_back(get_result_value_id(trace.graph(), baseline_.results(), mismatch.expected_result));
    }
    std::erase(value_ids, -1);
    return trace.use_def().nodes_behind(value_ids.empty() ? result_value_ids(trace.graph()) : value_ids,
                                        [](int) { return false; });
  }

  std::vector<Disagreement> disagreements(const Graph& reference, const Form& form, const Graph& candidate) const {
    std::vector<Disagreement> targets;
    for (const Mismatch& mismatch : form.comparison.mismatches) {
      if (mismatch.expected_result < 0) continue;
      const Disagreement target{get_result_value_id(reference, baseline_.results(), mismatch.expected_result),
                                get_result_value_id(candidate, form.comparison.results, mismatch.actual_result)};
      if (target.reference_value_id >= 0 && target.candidate_value_id >= 0) targets.push_back(target);
    }
    if (!targets.empty()) return targets;
    // With no one output at fault, the outputs are taken in order.
    const std::vector<Leaf> ours = flatten(reference.outputs);
    const std::vector<Leaf> theirs = flatten(candidate.outputs);
    const auto value_id = [](const std::vector<Leaf>& leaves, std::size_t k) {
      return static_cast<int>(leaves[std::min(k, leaves.size() - 1)].value.get<std::int64_t>());
    };
    for (std::size_t k = 0; !ours.empty() && !theirs.empty() && k < std::max(ours.size(), theirs.size()); ++k) {
      targets.push_back({value_id(ours, k), value_id(theirs, k)});
    }
    return targets;
  }

  std::vector<Cause> by_pairing(const Trace& trace, const Form& form, const InterpreterPtr& nodes) const {
    const std::optional<DType> precision = failure_.policy.precision;
    const std::vector<Disagreement> targets = disagreements(trace.graph(), form, nodes->graph());
    std::vector<FaultBoundary> fault_boundaries;
    for (const Cause* cause : failure_.known)
      fault_boundaries.push_back(cause->fault_boundary.value_or(FaultBoundary{}));
    const auto is_value = [](const Mismatch& mismatch) { return mismatch.kind == Kind::value; };
    if (nodes->can_replay() && std::ranges::all_of(form.comparison.mismatches, is_value)) {
      if (const auto known = known_fault(trace, *nodes, targets, fault_boundaries)) return {*failure_.known[*known]};
    }
    Pairing pairing = nodes->can_replay() ? pair_values(trace, *nodes, targets, 1) : first_difference(trace, *nodes);
    // A fault can be within each node's allowance and still add up to too much. Then the roughest node is to blame.
    for (const double strictness : {4.0, 16.0, HUGE_VAL}) {
      if (!pairing.regions.empty() || nodes->is_recording() || (std::isinf(strictness) && pairing.values > 16)) break;
      pairing = pair_values(trace, *nodes, targets, strictness);
      if (!pairing.regions.empty()) pairing.regions = {*std::ranges::max_element(pairing.regions, {}, &Region::error)};
    }

    // A node that raises alone, in a model that runs, shows only that it cannot be run alone.
    const Kind symptom = form.comparison.mismatches.front().kind;
    if (symptom != Kind::error && symptom != Kind::crash) std::erase_if(pairing.regions, std::mem_fn(&Region::raises));

    std::vector<Cause> causes;
    for (const Region& region : pairing.regions) {
      const Region blamed = narrowed(region, *trace.interpreter(), *nodes);
      Differences differences = differences_in(blamed, *trace.interpreter(), *nodes);
      if (!differences.is_specific && blamed.candidate_nodes != region.candidate_nodes)
        differences = differences_in(region, *trace.interpreter(), *nodes);
      if (!differences.is_specific && !region.raises && 0 < region.error && region.error < rough_kernel_error &&
          std::ranges::any_of(
              pairing.regions, [&](const Region& other) { return other.error > rough_kernel_error * region.error; }))
        continue;
      if (region.overflows) differences = {"its result overflows float16, whose largest value is 65504", true};
      Cause cause{
          .culprits = culprits_of(blamed, trace.graph(), nodes->graph()),
          .why = differences.words,
          .paired_values = pairing.paired,
          .candidate_values = pairing.values,
          .levels = pairing.levels,
          .neighbours = list_neighbors(nodes->graph(), significant_nodes(nodes->graph(), blamed.candidate_nodes)),
          .fault_boundary = region.fault_boundary};
      // The same operator, with the same attributes and weights, on the same values: its kernel is what differs.
      const bool same_node = cause.why.empty() && cause.culprits.size() == 1 && form.runner == forms_.back().runner &&
                             form.runner->description().stage == Stage::conversion;
      if (same_node && (trial_.is(Trial::special) || region.raises)) cause.stage = Stage::runtime;
      for (const auto& small : {trace.interpreter()->is_recording() && trace.interpreter()->can_replay()
                                    ? case_of_nodes(trace, region.reference_nodes, failure_.candidate, precision)
                                    : std::nullopt,
                                case_of_region(region, trace, nodes, form.runner, precision)}) {
        if (small) cause.cases.push_back(*small);
      }
      annotate(cause, trace, region.reference_nodes, differences.is_specific, pairing.shared_nodes);
      causes.push_back(std::move(cause));
    }
    // Beside a real fault, a node that cancels is an accident of these inputs.
    if (!std::ranges::all_of(causes, &Cause::cancels)) std::erase_if(causes, std::mem_fn(&Cause::cancels));
    return causes;
  }

  /// Adds what the reference's own nodes say about a cause.
  void annotate(Cause& cause, const Trace& trace, const std::vector<int>& nodes, bool is_explained = false,
                const std::vector<int>& shared = {}) const {
    cause.is_state = updates_state(trace.graph(), nodes);
    const auto loses_digits = [&](int number) {
      const Node& node = trace.graph().nodes[number];
      return operator_of(node).rounding == Rounding::normalising && !node.inputs.empty() &&
             variance_loss(node, {trace.value(node.inputs[0])}) > 16;
    };
    // A difference that can be named, in its settings or in the nodes around it, is the likelier cause.
    const std::size_t count = significant_nodes(trace.graph(), nodes).size();
    cause.cancels =
        !is_explained && count <= (cause.why.empty() ? few_nodes : 1) && std::ranges::any_of(nodes, loses_digits);
    if (cause.cancels)
      cause.why = "its input's mean is far larger than its spread, where a variance taken in one pass cancels";
    if (failure_.comparison.mismatches.front().waiver == WaiverKind::tie && orders_ties(trace, nodes))
      cause.why = "the operator leaves the order of equal values open";
    if (failure_.example_interpreter == nullptr || is_capture_correct_ || !trace.interpreter()->is_recording()) return;
    // Only a capture can have fixed a decision. Python code makes its own.
    if (failure_.candidate->description().accepts_strides) return;
    const Graph& on_example = failure_.example_interpreter->graph();
    const auto baked = baked_logic(on_example, trace.graph(), nodes);
    if (baked && !(baked->is_path && holds_path(on_example, trace.graph(), shared, nodes))) {
      cause.stage = Stage::capture;
      cause.why = baked->why;
      // What the other path goes on to compute is no cause, and what led up to the decision is right.
      if (baked->decision) {
        const auto is_beside = [&](const Culprit& other) {
          return baked->is_path ? other.source != baked->first_source
                                : other.op == baked->decision->op && other.source == baked->decision->source;
        };
        std::erase_if(cause.culprits, is_beside);
        if (std::ranges::count(cause.culprits, baked->decision->op, &Culprit::op) == 0)
          cause.culprits.insert(cause.culprits.begin(), *baked->decision);
      }
    }
  }

  const Failure& failure_;
  Baseline& baseline_;
  const Trial& trial_;
  std::vector<Form> forms_;          ///< Those that fail, from the candidate back.
  bool is_capture_correct_ = false;  ///< An earlier form than those gets the trial right.
};

}  // namespace

Cause unrepeatable(const GraphInterpreter* reference) {
  Cause cause{.stage = Stage::runtime,
              .why = "the candidate is not repeatable: the same call gives another result",
              .is_state = true};
  if (reference != nullptr) cause.culprits = culprits_of(reference->graph(), writes_to_constants(reference->graph()));
  if (cause.culprits.size() > few_nodes) cause.culprits.clear();
  if (!cause.culprits.empty()) cause.why += ". It may keep between calls the tensor that is changed in place here";
  return cause;
}

std::vector<Cause> locate(const Failure& failure) { return Locator(failure).run(); }

}  // namespace twinrun
