#include "graph/constant_values.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "base/text.h"
#include "graph/operators.h"
#include "graph/use_def.h"

namespace twinrun {
namespace {

/// The range of a value's elements, for finite inputs.
struct Interval {
  double low = -HUGE_VAL, high = HUGE_VAL;

  static Interval enclose(const std::vector<double>& values) {
    if (values.empty() || std::ranges::any_of(values, [](double value) { return std::isnan(value); })) return {};
    return {std::ranges::min(values), std::ranges::max(values)};
  }
  Interval operator-() const { return {-high, -low}; }
  Interval operator+(const Interval& other) const { return enclose({low + other.low, high + other.high}); }
  Interval operator*(const Interval& other) const {
    const auto multiply = [](double a, double b) { return a == 0 || b == 0 ? 0 : a * b; };
    return enclose(
        {multiply(low, other.low), multiply(low, other.high), multiply(high, other.low), multiply(high, other.high)});
  }
  Interval invert() const { return low > 0 || high < 0 ? Interval{1 / high, 1 / low} : Interval{}; }
  Interval clamp(double least, double most) const {
    return {std::min(std::max(low, least), most), std::min(std::max(high, least), most)};
  }
  Interval get_magnitude() const { return {std::max({low, -high, 0.0}), std::max(-low, high)}; }
  Interval join(const Interval& other) const { return {std::min(low, other.low), std::max(high, other.high)}; }
  /// Under a function that never decreases.
  template <class Function>
  Interval map(Function function) const {
    return enclose({function(low), function(high)});
  }
};

double get_attribute(const Node& node, const char* key, double fallback) {
  const std::vector<double> numbers = numbers_in(node.attributes[key]);
  return numbers.empty() ? fallback : numbers[0];
}

class IntervalAnalysis {
 public:
  explicit IntervalAnalysis(const Graph& graph)
      : graph_(graph),
        use_def_(graph),
        intervals_(graph.values.size()),
        originals_(std::from_range, std::views::iota(0, static_cast<int>(graph.values.size()))) {
    for (const int id : originals_) {
      is_constant.push_back(!use_def_.is_data(id));
      const auto* constant = graph.values[id].constant.get_if<Tensor>();
      if (constant != nullptr && is_constant[id] && constant->size() <= max_constant_size)
        intervals_[id] = Interval::enclose(to_doubles(*constant));
    }
    for (const Node& node : graph.nodes) {
      if (node.inputs.empty() || node.outputs.empty()) continue;
      const int output = node.outputs[0];
      const bool is_identity = returns_input(node);
      if (is_identity) originals_[output] = originals_[node.inputs[0]];
      // Integers wrap around.
      if (!is_exact(graph.values[output].dtype.value_or(DType::float32)))
        intervals_[output] = is_identity ? intervals_[node.inputs[0]] : infer_interval(node);
      const bool has_constant_inputs = std::ranges::all_of(node.inputs, [&](int id) { return is_constant[id]; });
      for (const int id : node.outputs)
        is_constant[id] = is_constant[id] || has_constant_inputs || intervals_[id].low == intervals_[id].high;
    }
  }

  std::vector<bool> is_constant;

 private:
  static constexpr std::int64_t max_constant_size = 4096;

  static bool is_leaky(const Node& node) {
    return operator_of(node).name == "leakyrelu" || lower_case(node.op).contains("prelu");
  }

  /// Whether it is a rectifier of a value that is never negative.
  bool returns_input(const Node& node) const {
    const Family family = operator_of(node).family;
    const bool is_plain_elu = lower_case(node.op) == "elu" && get_attribute(node, "scale", 1) == 1;
    return intervals_[node.inputs[0]].low >= 0 &&
           (family == Family::relu || family == Family::abs || is_plain_elu || is_leaky(node));
  }

  /// Whether `value_id` is the result of an operator of `family` on `operand`.
  bool is_applied_to(int value_id, Family family, int operand) const {
    if (use_def_.producer(value_id) < 0) return false;
    const Node& node = graph_.nodes[use_def_.producer(value_id)];
    const bool keeps_axes =
        numbers_in(Value::List{node.attributes["keepdim"], node.attributes["keepdims"]}) != std::vector{0.0};
    return operator_of(node).family == family && !node.inputs.empty() && originals_[node.inputs[0]] == operand &&
           keeps_axes;
  }

  Interval get_operand(const Node& node, std::size_t index, const char* key, Interval fallback = {}) const {
    if (!node.attributes[key].is_none()) return Interval::enclose(numbers_in(node.attributes[key]));
    return index < node.inputs.size() ? intervals_[node.inputs[index]] : fallback;
  }

  Interval infer_binary_interval(const Node& node, Family family) const {
    const Interval a = intervals_[node.inputs[0]];
    const Interval b = get_operand(node, 1, "other");
    const int first = originals_[node.inputs[0]];
    const int second = node.inputs.size() > 1 ? originals_[node.inputs[1]] : -1;
    if (second >= 0 && family == Family::add &&
        (is_applied_to(first, Family::neg, second) || is_applied_to(second, Family::neg, first)))
      return {0, 0};
    if (family == Family::add) return a + b;
    if (family == Family::sub && first == second) return {0, 0};
    if (family == Family::sub && second >= 0 && is_applied_to(second, Family::reduce_max, first))
      return {(a + -a).low, 0};
    if (family == Family::sub) return a + -b;
    if (family == Family::max && second >= 0) return {std::max(a.low, b.low), std::max(a.high, b.high)};
    if (family == Family::mul) return first == second ? a.get_magnitude() * a.get_magnitude() : a * b;
    return family == Family::div ? a * b.invert() : Interval{};
  }

  Interval infer_interval(const Node& node) const {
    const Operator op = operator_of(node);
    const Interval first = intervals_[node.inputs[0]];
    const Interval with_zero = first.join({0, 0});
    const auto is_family = [&](std::initializer_list<Family> families) {
      return std::ranges::contains(families, op.family);
    };
    if (op.family == Family::relu) return first.clamp(0, HUGE_VAL);
    if (op.family == Family::clip && node.inputs.size() == 1)
      return first.clamp(get_attribute(node, "min_val", get_attribute(node, "min", -HUGE_VAL)),
                         get_attribute(node, "max_val", get_attribute(node, "max", HUGE_VAL)));
    if (op.family == Family::neg) return -first;
    if (op.family == Family::abs) return first.get_magnitude();
    if (op.family == Family::log_softmax) return {-HUGE_VAL, 0};
    if (is_family({Family::sigmoid, Family::softmax}) || op.name == "hardsigmoid") return {0, 1};
    if (is_family({Family::softplus, Family::exp, Family::sqrt})) return {0, HUGE_VAL};
    if (op.family == Family::tanh) return first.map([](double x) { return std::tanh(x); });
    if (op.name == "erf") return first.map([](double x) { return std::erf(x); });
    if (lower_case(node.op) == "log") return first.map([](double x) { return std::log(x); });
    if (lower_case(node.op) == "pow" && get_attribute(node, "exponent", 0) == 2)
      return first.get_magnitude() * first.get_magnitude();
    if (is_leaky(node))
      return first.clamp(0, HUGE_VAL).join(first.clamp(-HUGE_VAL, 0) * get_operand(node, 1, "negative_slope"));
    if (op.name == "elu" && get_attribute(node, "alpha", 1) >= 0) return first * Interval{0, HUGE_VAL};
    if (op.rounding == Rounding::gated && node.inputs.size() == 1) return with_zero;
    if (op.name == "averagepool" && node.attributes["divisor_override"].is_none()) return with_zero;
    if (is_family({Family::reshape, Family::transpose, Family::identity, Family::slice, Family::expand,
                   Family::max_pool, Family::reduce_max}) ||
        op.name == "flip" || op.name == "reducemean")
      return first;
    if (op.family == Family::concat)
      return std::ranges::fold_left(node.inputs, first,
                                    [&](const Interval& all, int id) { return all.join(intervals_[id]); });
    const bool is_plain_binary =
        node.op != "rsub" && get_attribute(node, "alpha", 1) == 1 && node.attributes["rounding_mode"].is_none();
    return is_plain_binary ? infer_binary_interval(node, op.family) : Interval{};
  }

  const Graph& graph_;
  UseDefIndex use_def_;
  std::vector<Interval> intervals_;
  std::vector<int> originals_;  ///< For each value, the first that is known to equal it.
};

}  // namespace

std::vector<bool> find_constant_values(const Graph& graph) { return IntervalAnalysis(graph).is_constant; }

}  // namespace twinrun
