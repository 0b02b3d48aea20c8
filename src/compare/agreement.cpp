#include "compare/agreement.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "compare/moments_kernel.h"
#include "tensor/elementwise.h"

namespace twinrun {
namespace {

std::vector<std::size_t> find_largest(std::span<const double> row, int count) {
  std::vector<std::size_t> indices(row.size());
  std::iota(indices.begin(), indices.end(), 0);
  std::ranges::partial_sort(indices, indices.begin() + count, {},
                            [&](std::size_t k) { return std::pair(std::isnan(row[k]) ? HUGE_VAL : -row[k], k); });
  indices.resize(count);
  return indices;
}

Tensor drop_padding(const Tensor& tensor, const Tensor& mask) {
  const std::vector<double> values = to_doubles(tensor);
  const std::vector<double> flags = to_doubles(mask);
  const std::size_t length = values.size() / flags.size();
  std::vector<double> kept;
  for (std::size_t k = 0; k < flags.size(); ++k) {
    if (flags[k] != 0) kept.append_range(std::span(values).subspan(k * length, length));
  }
  Shape shape(tensor.shape().begin() + std::ssize(mask.shape()) - 1, tensor.shape().end());
  shape[0] = static_cast<std::int64_t>(kept.size() / length);
  return from_doubles(tensor.dtype(), shape, kept);
}

/// A row that sums to 1 is taken for probabilities, and any other for logits.
std::vector<double> get_log_probabilities(std::span<const double> row, bool holds_probabilities) {
  std::vector<double> result(row.begin(), row.end());
  for (double& value : result) value = holds_probabilities ? std::log(std::max(value, 1e-30)) : value;
  const double largest = std::ranges::max(result);
  const double sum = std::ranges::fold_left(
      result, 0.0, [&](double total, double value) { return total + std::exp(value - largest); });
  for (double& value : result) value -= largest + std::log(sum);
  return result;
}

double get_divergence(std::span<const double> actual, std::span<const double> expected) {
  const bool holds_probabilities =
      std::ranges::min(expected) >= 0 && std::abs(std::reduce(expected.begin(), expected.end()) - 1) < 1e-3;
  const std::vector<double> ours = get_log_probabilities(expected, holds_probabilities);
  const std::vector<double> theirs = get_log_probabilities(actual, holds_probabilities);
  double divergence = 0;
  for (std::size_t k = 0; k < ours.size(); ++k)
    divergence += ours[k] > -700 ? std::exp(ours[k]) * (ours[k] - theirs[k]) : 0;
  return std::max(divergence, 0.0);
}

}  // namespace

void Moments::add(const Tensor& actual_tensor, const Tensor& expected_tensor) {
  std::array sides{actual_tensor.as_real(), expected_tensor.as_real()};
  const std::int64_t size = std::min(sides[0].size(), sides[1].size());
  for (Tensor& side : sides) {
    if (side.size() > size) side = side.reshaped({side.size()}).cropped({size});
  }
  const Totals totals = reduce_elements(MomentsKernel{}, sides[0], sides[1]);
  const std::array sums{&count, &actual, &expected, &actual_squares, &expected_squares, &products, &error_squares};
  for (std::size_t k = 0; k < sums.size(); ++k) *sums[k] += totals.sums[k];
}

double Moments::signal_to_noise() const {
  return error_squares > 0 ? 10 * std::log10(expected_squares / error_squares) : HUGE_VAL;
}

double Moments::cosine() const {
  if (error_squares == 0) return 1;
  return products == 0 ? 0 : products / std::sqrt(actual_squares) / std::sqrt(expected_squares);
}

Moments moments_of(const Tensor& actual, const Tensor& expected) {
  Moments moments;
  moments.add(actual, expected);
  return moments;
}

void Tally::add(Tensor actual, Tensor expected, const std::optional<Tensor>& mask) {
  if (mask && expected.size() > 0)
    std::tie(actual, expected) = std::pair(drop_padding(actual, *mask), drop_padding(expected, *mask));
  moments_.add(actual, expected);
  if (is_exact(expected.dtype())) {
    const auto equal_count = static_cast<double>(expected.size() - measure(actual, expected, {0, 0, true}).mismatches);
    std::tie(rows_, top_1_, top_k_, k_) =
        std::tuple(rows_ + static_cast<double>(expected.size()), top_1_ + equal_count, top_k_ + equal_count, 1);
  }
  if (expected.rank() == 0 || expected.shape().back() < 2 || is_exact(expected.dtype()) || is_complex(expected.dtype()))
    return;
  const std::size_t length = expected.shape().back();
  k_ = static_cast<int>(std::min<std::size_t>(5, length - 1));
  const std::vector<double> actual_values = to_doubles(actual);
  const std::vector<double> expected_values = to_doubles(expected);
  for (std::size_t start = 0; start < expected_values.size(); start += length) {
    const std::vector<std::size_t> expected_top = find_largest(std::span(expected_values).subspan(start, length), k_);
    const std::vector<std::size_t> actual_top = find_largest(std::span(actual_values).subspan(start, length), k_);
    rows_ += 1;
    divergence_ += get_divergence(std::span(actual_values).subspan(start, length),
                                  std::span(expected_values).subspan(start, length));
    top_1_ += expected_top[0] == actual_top[0] ? 1 : 0;
    for (const std::size_t index : expected_top)
      top_k_ += static_cast<double>(std::ranges::count(actual_top, index)) / k_;
  }
}

Agreement Tally::result(const std::string& output) const {
  const double rows = std::max(rows_, 1.0);
  return {output, moments_.signal_to_noise(), moments_.cosine(), top_1_ / rows, top_k_ / rows, k_, divergence_ / rows};
}

}  // namespace twinrun
