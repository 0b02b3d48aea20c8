#include "reproduce/shrink.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <set>

#include "base/random.h"
#include "graph/use_def.h"

namespace twinrun {
namespace {

/// Gives a subgraph its own copy of each constant that it reads, so that they can be changed.
void own_constants(Case::Cut& cut) {
  const Graph& graph = cut.interpreter->graph();
  const UseDefIndex use_def(graph);
  for (const int node : cut.subgraph.nodes) {
    for (const int value_id : graph.nodes[node].inputs) {
      if (use_def.producer(value_id) >= 0 || use_def.is_data(value_id)) continue;
      const Value value = cut.interpreter->constant(value_id);
      if (const auto* tensor = value.get_if<Tensor>()) cut.subgraph.constants.try_emplace(value_id, *tensor);
    }
  }
}

template <class Change>
void change_constants(Case& small, Change change) {
  for (Case::Cut* cut : {&small.reference, &small.candidate}) {
    for (auto& entry : cut->subgraph.constants) change(entry.second);
  }
}

/// Random values about as large as a tensor's, to the nearest power of two, and positive if those are. Integers stay
/// within its range.
Tensor random_like(const Tensor& tensor, Random& random) {
  std::vector<double> values = to_doubles(tensor);
  if (is_exact(tensor.dtype()) && !values.empty()) {
    const auto [low, high] = std::ranges::minmax(values);
    for (double& value : values) value = std::round(random.uniform(low, high));
    return from_doubles(tensor.dtype(), tensor.shape(), values);
  }
  double squares = 0;
  for (const double value : values) squares += std::isfinite(value) ? value * value : 0;
  const double scale =
      squares > 0 ? std::exp2(std::round(std::log2(squares / static_cast<double>(values.size())) / 2)) : 0;
  const bool positive = std::ranges::none_of(values, [](double value) { return value < 0; });
  const bool negative = std::ranges::none_of(values, [](double value) { return value > 0; });
  for (double& value : values) {
    if (!std::isfinite(value)) continue;
    value = scale * (positive || negative ? random.uniform(0.25, 1.75) * (positive ? 1 : -1) : random.normal());
  }
  return from_doubles(tensor.dtype(), tensor.shape(), values);
}

/// The one factor by which `scaled` is `base`, if there is one.
std::optional<double> factor_between(const Tensor& base, const Tensor& scaled) {
  if (identical(base, scaled)) return 1;
  if (base.shape() != scaled.shape() || is_exact(base.dtype()) || is_exact(scaled.dtype())) return std::nullopt;
  std::vector<double> values = to_doubles(base);
  const auto largest = std::ranges::max_element(values, {}, [](double value) { return std::abs(value); });
  if (largest == values.end()) return 1;
  const double factor = to_doubles(scaled)[largest - values.begin()] / *largest;
  for (double& value : values) value *= factor;
  const Tolerance rounding{4 * std::max(epsilon(base.dtype()), epsilon(scaled.dtype())), tiniest(scaled.dtype()), true};
  const bool fits = measure(scaled, from_doubles(DType::float64, base.shape(), values), rounding).mismatches == 0;
  return fits && !is_complex(base.dtype()) ? std::optional(factor) : std::nullopt;
}

std::set<int> list_weight_ids(const Subgraph& subgraph) {
  std::set<int> value_ids;
  for (const auto& [value_id, tensor] : subgraph.constants) {
    if (is_weight(tensor)) value_ids.insert(value_id);
  }
  return value_ids;
}

class Shrinker {
 public:
  Shrinker(Case small, CaseResult result, double timeout, std::uint64_t seed)
      : best_{std::move(small), std::move(result), {}},
        first_(best_.result.mismatch),
        timeout_(timeout),
        random_(seed) {
    own_constants(best_.small.candidate);
    if (!best_.small.is_rigid) own_constants(best_.small.reference);
    // Decided now, as cropping can make a table as small as a list of sizes.
    weight_ids_ = list_weight_ids(best_.small.candidate.subgraph);
    if (!best_.small.is_rigid) reference_weight_ids_ = list_weight_ids(best_.small.reference.subgraph);
  }

  Shrunk run() {
    if (!best_.small.is_rigid) {
      // A subgraph of a recording is converted anew for each attempt.
      const bool costly = best_.small.candidate.interpreter->is_recording();
      budget_ = costly ? 6 : 80;
      shrink_shapes();
      budget_ = costly ? 3 : 24;
      randomize();
    }
    const Case::Cut& cut = best_.small.candidate;
    for (const int value_id : weight_ids_) best_.kept_weights.push_back(cut.interpreter->graph().values[value_id].name);
    best_.kept_reference_weights = !reference_weight_ids_.empty();
    return std::move(best_);
  }

 private:
  /// A change that makes the error far larger has broken the case in a way of its own.
  bool accept(const Case& changed) {
    if (budget_-- <= 0) return false;
    auto result = run_case(changed, timeout_);
    if (!result || result->mismatch.kind != first_.kind) return false;
    const Mismatch& now = result->mismatch;
    const bool same_kind = (now.statistics.nonfinite_mismatches > 0) == (first_.statistics.nonfinite_mismatches > 0);
    const bool same_size = now.strength <= 30 * first_.strength && now.strength >= std::min(first_.strength / 4, 1e-3);
    if (!same_kind || !same_size ||
        (now.kind == Finding::Kind::error && now.message.substr(0, 60) != first_.message.substr(0, 60)))
      return false;
    best_.small = changed;
    best_.result = std::move(*result);
    return true;
  }

  /// Axes of one size are most often one dimension of the computation, so they are cut together, on both sides.
  Case cropped(std::int64_t from, std::int64_t to, bool in_values_too) const {
    const auto crop = [&](Tensor& tensor) {
      Shape shape = tensor.shape();
      const bool is_shape = tensor.dtype() == DType::int64 && tensor.rank() <= 1 && tensor.size() <= 8;
      if (!is_shape) std::ranges::replace(shape, from, to);
      tensor = tensor.cropped(shape).contiguous();
      if (!is_shape || !in_values_too) return;
      std::vector<double> values = to_doubles(tensor);
      std::ranges::replace(values, static_cast<double>(from), static_cast<double>(to));
      tensor = from_doubles(tensor.dtype(), shape, values);
    };
    Case changed = best_.small;
    std::ranges::for_each(changed.inputs, crop);
    change_constants(changed, crop);
    return changed;
  }

  void shrink_shapes() {
    std::set<std::int64_t, std::greater<>> sizes;
    std::set<std::int64_t> mentioned;
    for (const Tensor& input : best_.small.inputs) sizes.insert(input.shape().begin(), input.shape().end());
    change_constants(best_.small, [&](const Tensor& tensor) {
      sizes.insert(tensor.shape().begin(), tensor.shape().end());
      if (tensor.dtype() != DType::int64 || tensor.size() > 8) return;
      for (const double value : to_doubles(tensor)) mentioned.insert(static_cast<std::int64_t>(value));
    });
    for (const std::int64_t from : sizes) {
      for (std::int64_t to = 2; 2 * to <= from; to *= 2) {
        if (accept(cropped(from, to, mentioned.contains(from)))) break;
      }
    }
  }

  /// Replaces some of the candidate's weights, and the reference's that are those or a multiple of them.
  bool randomize_weights(const std::vector<int>& value_ids) {
    Case changed = best_.small;
    std::set<int> twin_ids;
    for (const int value_id : value_ids) {
      const Tensor old = best_.small.candidate.subgraph.constants.at(value_id);
      const Tensor fresh = random_like(old, random_);
      changed.candidate.subgraph.constants[value_id] = fresh;
      const std::array<std::size_t, 2> swapped{1, 0};
      bool has_twin = false;
      for (auto& [other, tensor] : changed.reference.subgraph.constants) {
        if (has_twin || (changed.is_one_subgraph() && other != value_id)) continue;
        for (const bool transposed : {false, true}) {
          if (has_twin || (transposed && old.rank() != 2)) continue;
          const auto factor = factor_between(transposed ? old.permuted(swapped) : old, tensor);
          if (!factor) continue;
          std::vector<double> values = to_doubles(transposed ? fresh.permuted(swapped) : fresh);
          for (double& value : values) value *= *factor;
          tensor = from_doubles(tensor.dtype(), tensor.shape(), values);
          twin_ids.insert(other);
          has_twin = true;
        }
      }
      if (!has_twin) return false;
    }
    if (!accept(changed)) return false;
    for (const int value_id : value_ids) weight_ids_.erase(value_id);
    for (const int value_id : twin_ids) reference_weight_ids_.erase(value_id);
    return true;
  }

  void randomize() {
    // A fault that needs rare values may take a few draws.
    const auto is_whole = [](const Tensor& input) { return is_exact(input.dtype()); };
    for (int draws = budget_ / 3; draws > 0 && best_.kept_inputs; --draws) {
      Case changed = best_.small;
      for (Tensor& input : changed.inputs) input = is_whole(input) ? input : random_like(input, random_);
      best_.kept_inputs = !accept(changed);
    }
    best_.kept_inputs |= std::ranges::any_of(best_.small.inputs, is_whole);

    const std::vector<int> weights(weight_ids_.begin(), weight_ids_.end());
    if (weights.empty() || randomize_weights(weights) || weights.size() == 1) return;
    for (const int value_id : weights) randomize_weights({value_id});
  }

  Shrunk best_;
  Mismatch first_;
  double timeout_;
  Random random_;
  int budget_ = 0;
  std::set<int> weight_ids_, reference_weight_ids_;  ///< Of the weights that are still the user's.
};

}  // namespace

bool is_weight(const Tensor& tensor) {
  const bool is_index = tensor.dtype() == DType::int64 || tensor.dtype() == DType::int32;
  if (is_index && tensor.rank() <= 1) return tensor.size() > max_index_count;
  return tensor.size() > (is_exact(tensor.dtype()) || tensor.rank() == 0 ? 1 : 0);
}

Shrunk shrink(Case small, CaseResult result, double timeout, std::uint64_t seed) {
  return Shrinker(std::move(small), std::move(result), timeout, seed).run();
}

}  // namespace twinrun
