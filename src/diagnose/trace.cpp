#include "diagnose/trace.h"

#include <algorithm>
#include <cmath>

#include "graph/operators.h"
#include "tensor/digest.h"
#include "tolerance/baseline.h"

namespace twinrun {
namespace {

/// Half the verdict's margin, so that a fault which shows in the outputs also shows where it enters.
constexpr double node_margin = perturbation_margin / 2;

/// The share of a tensor's magnitude that is left without the huge values of an additive mask.
double unmasked_share(const Tensor& tensor, double signal) {
  if (!is_sentinel(-signal)) return 1;
  double rest = 0;
  for (const double value : to_doubles(tensor)) rest = is_sentinel(value) ? rest : std::max(rest, std::abs(value));
  return rest < signal / 100 ? rest / signal : 1;
}

}  // namespace

Trace::Trace(InterpreterPtr interpreter, const Inputs& inputs, const Probes& probes, std::size_t budget)
    : interpreter_(std::move(interpreter)),
      use_def_(graph()),
      inputs_(inputs),
      budget_(budget),
      summaries_(graph().values.size()),
      tolerances_(summaries_.size(), {0, 0, true}),
      values_(initial_values(graph(), inputs)),
      places_(summaries_.size()),
      digests_(summaries_.size()) {
  for (int value_id = 0; value_id < std::ssize(values_); ++value_id) add_summary(value_id, values_[value_id]);
  std::list<Perturber> perturbers;
  std::list<std::pair<Evaluation, Hook>> probing;
  for (int probe = 0; probe < probes.count; ++probe) {
    Perturber& perturber = perturbers.emplace_back(Perturber::Options{probes.seed + probe, probes.precision});
    Inputs moved;
    for (std::size_t k = 0; k < inputs.size(); ++k) {
      moved.push_back(perturber.input(inputs[k]));
      if (graph().inputs[k] >= 0) learn(graph().inputs[k], moved[k], probes.precision, node_margin);
    }
    probing.emplace_back(Evaluation(*interpreter_, moved), probe_hook(perturber, probes.precision));
  }
  evaluate(*interpreter_, inputs, [&](int node, const Value::List& /*inputs*/, Value::List& outputs) {
    for (std::size_t k = 0; k < outputs.size(); ++k) {
      add_summary(graph().nodes[node].outputs[k], outputs[k]);
      hold(graph().nodes[node].outputs[k], outputs[k]);
    }
    probing.remove_if([](auto& run) { return !try_run([&] { return run.first.advance(run.second); }).value_or({}); });
    make_room(node);
  });
}

Hook Trace::probe_hook(Perturber& perturber, std::optional<DType> precision) {
  return [this, &perturber, precision](int node, const Value::List& inputs, Value::List& outputs) {
    perturber.node(graph(), node, inputs, outputs);
    for (std::size_t k = 0; k < outputs.size(); ++k) {
      const int value_id = graph().nodes[node].outputs[k];
      // A flip is not rounding for the nodes after it to inherit.
      if (is_discontinuous(graph(), graph().nodes[node])) outputs[k] = value(value_id);
      learn(value_id, outputs[k], precision, node_margin);
    }
  };
}

void Trace::add_summary(int value_id, const Value& value) {
  const auto* tensor = value.get_if<Tensor>();
  if (tensor == nullptr) return;
  TensorSummary& summary = summaries_[value_id].emplace(Tensor(tensor->dtype(), tensor->shape(), {}, nullptr, nullptr));
  if (!use_def_.is_data(value_id)) return;
  const Tensor real = tensor->as_real();
  summary.samples = {sample_of(real)};
  for (const AxisOrder& order : other_orders(real.shape())) summary.samples.push_back(sample_of(real.permuted(order)));
}

void Trace::hold(int value_id, const Value& value) const {
  constexpr std::size_t worth_dropping = 1024;
  if (!values_[value_id].is_none()) return;
  values_[value_id] = value;
  if (!summaries_[value_id] || summaries_[value_id]->header.byte_size() < worth_dropping) return;
  places_[value_id] = recent_.insert(recent_.end(), value_id);
  bytes_held_ += summaries_[value_id]->header.byte_size();
}

void Trace::offer(int value_id, const Tensor& tensor) const {
  if (!values_[value_id].is_none() || digest(tensor) != digests_[value_id]) return;
  hold(value_id, tensor);
  make_room(use_def_.producer(value_id));
}

void Trace::make_room(int node) const {
  for (auto at = recent_.begin(); at != recent_.end() && bytes_held_ > budget_;) {
    const int value_id = *at;
    const int producer = use_def_.producer(value_id);
    const std::vector<int>& readers = use_def_.consumers(value_id);
    // What later nodes still read stays, or going on from here would mean starting again.
    if (producer == node || (producer < node && !readers.empty() && readers.back() > node)) {
      ++at;
      continue;
    }
    at = recent_.erase(at);
    places_[value_id].reset();
    if (digests_[value_id].empty()) digests_[value_id] = digest(values_[value_id]);
    values_[value_id] = {};
    bytes_held_ -= summaries_[value_id]->header.byte_size();
  }
}

Value Trace::value(int value_id) const {
  const auto is_at_hand = [&](int other) { return !values_[other].is_none() || !summaries_[other]; };
  if (const auto& place = places_[value_id]) recent_.splice(recent_.end(), recent_, *place);
  if (is_at_hand(value_id)) return values_[value_id];

  // What these nodes read is pinned here, since holding their results may drop it.
  const std::vector<int> nodes = use_def_.nodes_behind({&value_id, 1}, is_at_hand);
  std::map<int, std::pair<Value, int>> pinned;
  for (const int node : nodes) {
    for (const int input : graph().nodes[node].inputs) pinned[input] = {values_[input], node};
  }
  for (const int number : nodes) {
    const Node& node = graph().nodes[number];
    Value::List inputs;
    for (const int input : node.inputs) inputs.push_back(pinned[input].first);
    const Value::List outputs = interpreter_->run_node(number, inputs);
    for (std::size_t k = 0; k < outputs.size(); ++k) {
      if (pinned.contains(node.outputs[k])) pinned[node.outputs[k]].first = outputs[k];
      hold(node.outputs[k], outputs[k]);
    }
    for (const int input : node.inputs) {
      if (pinned[input].second == number) pinned[input].first = {};
    }
    make_room(number);
  }
  return values_[value_id];
}

void Trace::learn(int value_id, const Value& probe, std::optional<DType> precision, double margin) {
  std::optional<TensorSummary>& summary = summaries_[value_id];
  if (!summary || probe.get_if<Tensor>() == nullptr || is_exact(summary->header.dtype())) return;
  ErrorBound floor(tensor(value_id), precision);
  const double least = floor.tolerance().atol;
  floor.widen_overall(probe.get<Tensor>(), {margin, margin});
  const double atol =
      std::max(floor.tolerance().atol, margin * least) * unmasked_share(floor.expected(), floor.signal());
  tolerances_[value_id] = {2 * epsilon(summary->header.dtype()), std::max(tolerances_[value_id].atol, atol), true};
  summary->signal = floor.signal();
}

void Trace::measure_noise(std::optional<DType> precision, GraphInterpreter& probe, const Inputs& inputs) {
  for (std::size_t k = 0; k < inputs.size(); ++k) {
    if (graph().inputs[k] >= 0) learn(graph().inputs[k], inputs[k], precision, last_bit_margin);
  }
  evaluate(probe, inputs, [&](int node, const Value::List& /*inputs*/, Value::List& outputs) {
    if (node >= std::ssize(graph().nodes) || outputs.size() != graph().nodes[node].outputs.size()) return;
    for (std::size_t k = 0; k < outputs.size(); ++k)
      learn(graph().nodes[node].outputs[k], outputs[k], precision, last_bit_margin);
  });
}

int get_result_value_id(const Graph& graph, const std::vector<Leaf>& results, int result) {
  const int input = result - static_cast<int>(results.size() - graph.inputs.size());
  if (input >= 0) return (graph.inputs_after.empty() ? graph.inputs : graph.inputs_after)[input];
  for (const Leaf& leaf : flatten(graph.outputs)) {
    // One value can hold a sequence, and so several results.
    if (results[result].path.starts_with(leaf.path)) return static_cast<int>(leaf.value.get<std::int64_t>());
  }
  return -1;
}

}  // namespace twinrun
