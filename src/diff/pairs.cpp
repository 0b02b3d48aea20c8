#include "diff/pairs.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <set>

#include "compare/statistics.h"

namespace twinrun {
namespace {

/// Two tensors whose error is within this share of the signal are taken for the same one, right or wrong.
constexpr double alike = 0.05;

double distance_between(const Sample& actual, const Sample& expected) {
  double error = 0;
  double signal = 0;
  for (std::size_t k = 0; k < actual.size(); ++k) {
    error = std::max(error, gap(actual[k], expected[k]));
    signal = std::max(signal, std::isfinite(expected[k]) ? std::abs(expected[k]) : 0);
  }
  return error == 0 ? 0 : error / signal;
}

std::optional<Tensor> load_numeric(const Saved& tensor) {
  try {
    return tensor.load();
  } catch (const OpaqueTensor&) {
    return std::nullopt;
  }
}

std::string alias_of(const Saved& tensor) { return Saved{tensor.alias, {}, tensor.group}.full_name(); }

}  // namespace

std::vector<SavedPair> pair_by_name(const SavedSet& expected, const SavedSet& actual) {
  if (expected.tensors.size() == 1 && actual.tensors.size() == 1 && !(expected.is_named && actual.is_named)) {
    return {{expected.tensors.data(), actual.tensors.data()}};
  }
  std::map<std::string, const Saved*> by_name;
  for (const Saved& tensor : actual.tensors) by_name.emplace(tensor.full_name(), &tensor);
  for (const Saved& tensor : actual.tensors) {
    if (!tensor.alias.empty()) by_name.emplace(alias_of(tensor), &tensor);
  }
  std::vector<SavedPair> pairs;
  pairs.reserve(expected.tensors.size());
  for (const Saved& tensor : expected.tensors) pairs.push_back({&tensor, nullptr});
  std::set<const Saved*> taken;
  for (const bool by_alias : {false, true}) {
    for (SavedPair& pair : pairs) {
      if (pair.actual != nullptr || (by_alias && pair.expected->alias.empty())) continue;
      const auto found = by_name.find(by_alias ? alias_of(*pair.expected) : pair.expected->full_name());
      if (found != by_name.end() && taken.insert(found->second).second) pair.actual = found->second;
    }
  }
  for (const Saved& tensor : actual.tensors) {
    if (!taken.contains(&tensor)) pairs.push_back({nullptr, &tensor});
  }
  return pairs;
}

Tensor Layout::apply(const Tensor& expected, const Shape& shape) const {
  return expected.permuted(order).reshaped(shape);
}

std::optional<Layout> closest_layout(const Tensor& actual, const Tensor& expected) {
  if (actual.size() != expected.size() || is_complex(actual.dtype()) != is_complex(expected.dtype()))
    return std::nullopt;
  std::vector<AxisOrder> orders = other_orders(expected.shape());
  orders.insert(orders.begin(), AxisOrder{});
  const Sample sample = sample_of(actual.as_real());
  std::optional<Layout> best;
  for (AxisOrder& order : orders) {
    if (distance_between(sample, sample_of(expected.permuted(order).as_real())) > 4 * alike) continue;
    // Orders that differ only in where they put axes of size 1 are listed once, so prefer the one with this shape.
    AxisOrder exact(expected.rank());
    std::iota(exact.begin(), exact.end(), 0);
    while (!order.empty() && expected.permuted(order).shape() != actual.shape() &&
           std::ranges::next_permutation(exact).found) {
      const Tensor view = expected.permuted(exact);
      if (view.shape() == actual.shape() && sample_of(view.as_real()) == sample_of(expected.permuted(order).as_real()))
        order = exact;
    }
    Layout layout{order, 0};
    const Statistics found = measure(actual, layout.apply(expected, actual.shape()), {0, 0, true});
    if (found.nonfinite_mismatches > 0) continue;
    layout.distance = found.mismatches == 0 ? 0 : found.max_absolute / found.max_expected;
    if (layout.distance <= alike && (!best || layout.distance < best->distance)) best = layout;
    if (layout.distance == 0) break;
  }
  return best;
}

std::vector<SavedPair> pair_by_value(const std::vector<SavedPair>& pairs) {
  struct Entry {
    const Saved* tensor;
    Sample sample;
  };
  std::map<std::int64_t, std::vector<Entry>> by_size;
  for (const SavedPair& pair : pairs) {
    if (pair.expected != nullptr) continue;
    if (const std::optional<Tensor> tensor = load_numeric(*pair.actual))
      by_size[tensor->size()].push_back({pair.actual, sample_of(tensor->as_real())});
  }
  std::vector<SavedPair> found;
  for (const SavedPair& pair : pairs) {
    if (pair.actual != nullptr || by_size.empty()) continue;
    const std::optional<Tensor> loaded_expected = load_numeric(*pair.expected);
    if (!loaded_expected) continue;
    const Tensor& expected = *loaded_expected;
    std::vector<Sample> samples{sample_of(expected.as_real())};
    for (const AxisOrder& order : other_orders(expected.shape()))
      samples.push_back(sample_of(expected.permuted(order).as_real()));

    // Two dumps of one model are in much the same order, and a window keeps the search linear.
    constexpr std::size_t window = 512;
    constexpr std::size_t max_loaded = 4;
    std::vector<Entry>& entries = by_size[expected.size()];
    std::multimap<double, std::size_t> nearest;
    for (std::size_t k = 0; k < std::min(entries.size(), window); ++k) {
      double distance = HUGE_VAL;
      for (const Sample& sample : samples) distance = std::min(distance, distance_between(entries[k].sample, sample));
      if (distance <= 4 * alike) nearest.emplace(distance, k);
    }
    std::optional<std::pair<double, std::size_t>> best;
    std::size_t loaded = 0;
    for (const auto& [distance, k] : nearest) {
      if (loaded++ == max_loaded || (best && best->first <= distance)) break;
      const std::optional<Layout> layout = closest_layout(entries[k].tensor->load(), expected);
      if (layout && (!best || layout->distance < best->first)) best = {layout->distance, k};
    }
    if (!best) continue;
    found.push_back({pair.expected, entries[best->second].tensor});
    entries.erase(entries.begin() + static_cast<std::ptrdiff_t>(best->second));
  }
  return found;
}

}  // namespace twinrun
