#include "diagnose/matcher.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "graph/operators.h"

namespace twinrun {
Matcher::Matcher(const Trace& trace, double strictness) : trace_(trace), strictness_(strictness) {
  const auto add = [&](int value_id) {
    if (value_id >= 0 && trace.use_def().is_data(value_id) && trace.summary(value_id) != nullptr)
      by_size_[trace.summary(value_id)->header.as_real().size()].push_back(value_id);
  };
  std::ranges::for_each(trace.graph().inputs, add);
  for (const Node& node : trace.graph().nodes) std::ranges::for_each(node.outputs, add);
}

Tensor Matcher::value(const Match& match) const {
  const Tensor whole = trace_.tensor(match.value_id);
  if (match.order.empty() && whole.size() == element_count(match.shape)) return whole.reshaped(match.shape);
  const Tensor real = whole.as_real().permuted(match.order).contiguous();
  if (real.size() == element_count(match.shape)) return real.reshaped(match.shape);
  return from_doubles(real.dtype() == DType::float64 ? DType::complex128 : DType::complex64, match.shape,
                      to_doubles(real));
}

bool Matcher::is_near(const Sample& sample, const Sample& expected, int value_id) const {
  const Tolerance& tolerance = trace_.tolerance(value_id);
  return std::ranges::equal(sample, expected, [&](double a, double e) {
    return !(std::abs(a - e) > tolerance.atol + (tolerance.rtol * std::abs(e)));
  });
}

double Matcher::error(const Tensor& tensor, const Tensor& value, int value_id) const {
  Tolerance tolerance = trace_.tolerance(value_id);
  tolerance.atol /= strictness_;
  const Statistics found = measure(tensor, value, tolerance);
  if (found.nonfinite_mismatches > 0) return HUGE_VAL;
  const double share = found.max_absolute > 0 ? found.max_absolute / tolerance.atol : 0;
  return found.mismatches > 0 ? std::max(share, 1.001) : std::min(share, 1.0);
}

double Matcher::distance(const Sample& sample, int value_id) const {
  const auto apart = [](double a, double e) {
    const double share = std::abs(a - e) / (std::abs(a) + std::abs(e));
    return a == e ? 0 : (std::isnan(share) ? 1 : share);
  };
  double least = HUGE_VAL;
  for (const Sample& expected : trace_.summary(value_id)->samples) {
    least =
        std::min(least, std::inner_product(sample.begin(), sample.end(), expected.begin(), 0.0, std::plus(), apart));
  }
  return least;
}

std::optional<Matcher::Match> Matcher::find(const Tensor& tensor, const Node& node, int after) const {
  const auto sized = by_size_.find(tensor.as_real().size());
  if (sized == by_size_.end()) return std::nullopt;
  const std::vector<int>& value_ids = sized->second;
  const auto next =
      std::ranges::upper_bound(value_ids, after, {}, [&](int value_id) { return trace_.use_def().producer(value_id); });
  const std::span later(next, std::min(window, value_ids.end() - next));
  const std::span earlier(next - std::min(window, next - value_ids.begin()), next);

  const Sample sample = sample_of(tensor.as_real());
  const Operator op = operator_of(node);
  std::optional<Match> best;
  std::tuple<double, bool, bool> best_rank;
  int chances = 8;
  const auto consider = [&](int value_id) {
    const Trace::TensorSummary& summary = *trace_.summary(value_id);
    if (chances == 0 || is_exact(summary.header.dtype()) != is_exact(tensor.dtype()) ||
        !is_near(sample, summary.samples[0], value_id))
      return;
    if (sample == summary.samples[0]) trace_.offer(value_id, tensor);
    const int producer = trace_.use_def().producer(value_id);
    const std::tuple rank{error(tensor, value({value_id, tensor.shape()}), value_id),
                          summary.header.shape() != tensor.shape(),
                          producer < 0 || operator_of(trace_.graph().nodes[producer]).name != op.name};
    chances = rank == std::tuple{0.0, false, false} ? 0 : chances - 1;
    if (std::get<0>(rank) > 1 || (best && rank >= best_rank)) return;
    best = {value_id, tensor.shape(), {}, std::get<0>(rank)};
    best_rank = rank;
  };
  std::ranges::for_each(later, consider);
  chances = best ? std::min(chances, 1) : 8;
  std::for_each(earlier.rbegin(), earlier.rend(), consider);
  // A node that only moves elements would pair with its own input, whichever way it moved them.
  if (!best && !op.is(Operator::moves))
    best = find_permuted(tensor, sample, later.first(std::min<std::size_t>(later.size(), 16)));
  return best;
}

std::optional<Matcher::Match> Matcher::find_permuted(const Tensor& tensor, const Sample& sample,
                                                     std::span<const int> value_ids) const {
  // A few elements are in some order equal to too much.
  if (tensor.as_real().size() < 8 || is_exact(tensor.dtype())) return std::nullopt;
  for (const int value_id : value_ids) {
    const Trace::TensorSummary& summary = *trace_.summary(value_id);
    for (std::size_t k = 1; k < summary.samples.size(); ++k) {
      if (!is_near(sample, summary.samples[k], value_id)) continue;
      Match match{value_id, tensor.shape(), other_orders(summary.header.as_real().shape())[k - 1]};
      match.error = error(tensor, value(match), value_id);
      if (match.error <= 1) return match;
    }
  }
  return std::nullopt;
}

std::vector<Matcher::Match> Matcher::layouts(int value_id, const Shape& shape) const {
  const Tensor& header = trace_.summary(value_id)->header;
  std::vector<Match> found;
  if (header.size() == element_count(shape)) found.push_back({value_id, shape});
  if (!found.empty() && !is_complex(header.dtype()) && without_ones(header.shape()) != without_ones(shape)) {
    for (const AxisOrder& order : other_orders(header.shape())) {
      if (without_ones(header.permuted(order).shape()) == without_ones(shape))
        found.push_back({value_id, shape, order});
    }
  }
  if (header.shape() != shape) found.push_back({value_id, header.shape()});
  return found;
}

}  // namespace twinrun
