#include "twinrun/compare.h"

#include <algorithm>
#include <array>
#include <unordered_map>

#include "base/text.h"
#include "compare/statistics.h"
#include "twinrun/error.h"

namespace twinrun {
namespace {

using Kind = Difference::Kind;

std::string format_index(std::int64_t position, const Shape& shape) {
  return text("({}{})", join(unravel(position, shape)), shape.size() == 1 ? "," : "");
}

/// The row-major index of the first mismatch of two tensors that have one, by bisection.
std::int64_t find_first_mismatch(const Tensor& actual, const Tensor& expected, const Tolerance& tolerance) {
  const std::array sides{actual.reshaped({actual.size()}), expected.reshaped({expected.size()})};
  std::int64_t start = 0;
  for (std::int64_t count = expected.size(); count > 1;) {
    const std::int64_t half = count / 2;
    const auto slice = [&](const Tensor& side) {
      return side.as_strided({half}, side.strides(), start * side.strides()[0]);
    };
    const bool is_in_first_half = measure(slice(sides[0]), slice(sides[1]), tolerance).mismatches > 0;
    start += is_in_first_half ? 0 : half;
    count = is_in_first_half ? half : count - half;
  }
  return start;
}

/// Keeps the lines of torch.testing.assert_close's message, which tests match on.
std::string format_mismatch(const Statistics& found, const Tensor& actual, const Tensor& expected,
                            const Tolerance& tolerance) {
  const Shape& shape = expected.shape();
  const bool exact = tolerance.rtol == 0 && tolerance.atol == 0;
  const auto allowed = [&](double bound) { return exact ? std::string() : text(" (up to {} allowed)", bound); };
  const std::string_view relation = exact ? "equal" : "close";
  const Element& worst = found.worst.front();
  if (shape.empty()) {
    return text("Scalars are not {}!\n\nExpected {} but got {}.\nAbsolute difference: {}{}\nRelative difference: {}{}",
                relation, worst.expected, worst.actual, worst.absolute, allowed(tolerance.atol), worst.relative,
                allowed(tolerance.rtol));
  }
  std::string message = text(
      "Tensor-likes are not {}!\n\nMismatched elements: {} / {} ({:.1f}%)\n"
      "Greatest absolute difference: {} at index {}{}\nGreatest relative difference: {} at index {}{}",
      relation, found.mismatches, found.count,
      100 * static_cast<double>(found.mismatches) / static_cast<double>(found.count), worst.absolute,
      format_index(worst.position, shape), allowed(tolerance.atol), found.worst_relative.relative,
      format_index(found.worst_relative.position, shape), allowed(tolerance.rtol));
  if (item_size(actual.dtype()) == 1 && !is_exact(actual.dtype())) {
    message += text("\nThe first mismatched element is at index {}.",
                    format_index(find_first_mismatch(actual, expected, tolerance), shape));
  }
  if (found.nonfinite_mismatches > 0) {
    message += text("\nNaN: {} actual, {} expected. Infinite: {} actual, {} expected.", found.actual_nans,
                    found.expected_nans, found.actual_infinities, found.expected_infinities);
  }
  for (const Element& element : found.worst) {
    message += text("\n  at {}: expected {:.9g}, got {:.9g}", format_index(element.position, shape), element.expected,
                    element.actual);
  }
  return message;
}

class TreeComparer {
 public:
  explicit TreeComparer(const CompareOptions& options) : options_(options) {}

  Comparison run(const Value& actual, const Value& expected) {
    visit(actual, expected);
    if (result_.differences.empty() && !compared_something_) {
      add_difference(Kind::unproven,
                     result_.total.count > 0 ? "Every value is NaN." : "There are no values to compare.");
    }
    const auto unproven = [](const Difference& difference) { return difference.kind == Kind::unproven; };
    if (!result_.differences.empty()) {
      result_.verdict = std::ranges::all_of(result_.differences, unproven) ? Verdict::inconclusive : Verdict::differs;
    }
    return std::move(result_);
  }

 private:
  using PathStep = std::variant<std::size_t, std::string_view>;

  Difference& add_difference(Kind kind, std::string message) {
    const auto step = [](const PathStep& key) {
      return key.index() == 0 ? text("[{}]", std::get<0>(key)) : path_step(std::get<1>(key));
    };
    return result_.differences.emplace_back(kind, join(path_, "", step), std::move(message));
  }

  void descend(PathStep key, const Value& actual, const Value& expected) {
    if (path_.size() > max_nesting) throw UsageError(text("compare: values are nested over {} deep", max_nesting));
    path_.push_back(key);
    visit(actual, expected);
    path_.pop_back();
  }

  static std::optional<std::vector<const Value*>> as_sequence(const Value& value) {
    std::vector<const Value*> items;
    if (const auto* list = value.get_if<Value::List>()) {
      for (const Value& item : *list) items.push_back(&item);
    } else if (const auto* map = value.get_if<Value::Map>(); map != nullptr && map->is_tuple) {
      for (const auto& entry : map->entries) items.push_back(&entry.second);
    } else {
      return std::nullopt;
    }
    return items;
  }

  void visit(const Value& actual, const Value& expected) {
    if (actual.get_if<Tensor>() != nullptr && expected.get_if<Tensor>() != nullptr) {
      return compare_tensors(actual.get<Tensor>(), expected.get<Tensor>(), options_.check_dtype);
    }
    if (actual.get_if<Value::Map>() != nullptr && expected.get_if<Value::Map>() != nullptr) {
      return compare_maps(actual.get<Value::Map>().entries, expected.get<Value::Map>().entries);
    }
    if (actual.get_if<bool>() != nullptr && expected.get_if<bool>() != nullptr)
      return compare_booleans(actual, expected);
    const auto actual_items = as_sequence(actual);
    const auto expected_items = as_sequence(expected);
    if (!actual_items || !expected_items) {
      const bool both_plain = actual.get_if<Tensor>() == nullptr && expected.get_if<Tensor>() == nullptr;
      return compare_leaves(scalar_to_tensor(actual), scalar_to_tensor(expected), both_plain && options_.check_dtype);
    }
    if (actual_items->size() != expected_items->size()) {
      add_difference(Kind::structure, text("The length of the sequences mismatch: {} != {}", actual_items->size(),
                                           expected_items->size()));
      return;
    }
    for (std::size_t k = 0; k < actual_items->size(); ++k) descend(k, *(*actual_items)[k], *(*expected_items)[k]);
  }

  void compare_maps(const Value::Entries& actual, const Value::Entries& expected) {
    std::unordered_map<std::string_view, const Value*> unmatched;
    for (const auto& [key, value] : actual) unmatched.emplace(key, &value);
    std::string missing;
    std::string extra;
    for (const auto& [key, value] : expected) {
      if (const auto match = unmatched.extract(key)) {
        descend(key, *match.mapped(), value);
      } else {
        missing += " " + path_step(key);
      }
    }
    for (const auto& [key, value] : actual) extra += unmatched.contains(key) ? " " + path_step(key) : "";
    if (missing.empty() && extra.empty()) return;
    add_difference(Kind::structure,
                   text("The keys of the mappings do not match:\nMissing keys in the actual mapping:{}\n"
                        "Additional keys in the actual mapping:{}",
                        missing, extra));
  }

  /// No tolerance makes True close to False.
  void compare_booleans(const Value& actual, const Value& expected) {
    const bool differs = actual.get<bool>() != expected.get<bool>();
    add_totals(result_.total, {.count = 1, .mismatches = differs ? 1 : 0});
    compared_something_ = true;
    if (differs)
      add_difference(Kind::value, text("Booleans mismatch: {} is not {}", describe(actual), describe(expected)));
  }

  /// Beside a tensor, a plain number has no dtype of its own.
  void compare_leaves(const Value& actual, const Value& expected, bool check_dtype) {
    if (actual.variant().index() != expected.variant().index()) {
      add_difference(actual.is_none() || expected.is_none() ? Kind::structure : Kind::type,
                     text("Expected {} but got {}.", describe(expected), describe(actual)));
    } else if (const auto* tensor = actual.get_if<Tensor>()) {
      compare_tensors(*tensor, expected.get<Tensor>(), check_dtype);
    } else if (const auto* word = actual.get_if<std::string>()) {
      compared_something_ = true;
      if (*word != expected.get<std::string>()) {
        add_difference(Kind::value, text("Expected {} but got {}.", describe(expected), describe(actual)));
      }
    }
  }

  void compare_tensors(const Tensor& actual, const Tensor& expected, bool check_dtype) {
    if (actual.shape() != expected.shape()) {
      add_difference(Kind::shape, text("The values for attribute 'shape' do not match: [{}] != [{}].",
                                       join(actual.shape()), join(expected.shape())));
    } else if (check_dtype && actual.dtype() != expected.dtype()) {
      add_difference(Kind::dtype, text("The values for attribute 'dtype' do not match: {} != {}.", name(actual.dtype()),
                                       name(expected.dtype())));
    } else {
      compare_values(actual, expected);
    }
  }

  void compare_values(const Tensor& actual, const Tensor& expected) {
    const bool given = options_.rtol || options_.atol;
    const Tolerance a = default_tolerance(actual.dtype());
    const Tolerance e = default_tolerance(expected.dtype());
    Tolerance tolerance{given ? options_.rtol.value_or(0) : std::max(a.rtol, e.rtol),
                        given ? options_.atol.value_or(0) : std::max(a.atol, e.atol), options_.equal_nan};
    if (options_.exact) tolerance = {0, 0, true};
    Statistics found = measure(actual, expected, tolerance);
    add_totals(result_.total, found);
    compared_something_ |= found.count > found.expected_nans;

    const double signal = found.max_expected;
    Difference* difference = nullptr;
    if (found.mismatches > 0) {
      difference = &add_difference(Kind::value, format_mismatch(found, actual, expected, tolerance));
    } else if (options_.exact && !identical(actual, expected)) {
      difference = &add_difference(Kind::value, "The values are equal, but their bits are not, as with 0 and -0.");
    } else if (!given && signal > 0 && signal * (1 - tolerance.rtol) <= tolerance.atol) {
      tolerance.atol *= signal;
      found = measure(actual, expected, tolerance);
      if (found.mismatches == 0) return;
      difference = &add_difference(
          Kind::unproven,
          text("The expected values are at most {:.3g}, so zeros would pass too, and the error of {:.3g} "
               "is large at that scale. Give rtol and atol to say whether it matters.",
               signal, found.max_absolute));
    } else {
      return;
    }
    difference->shape = expected.shape();
    difference->statistics = std::move(found);
  }

  CompareOptions options_;
  std::vector<PathStep> path_;
  bool compared_something_ = false;
  Comparison result_;
};

}  // namespace

std::string_view name(Verdict verdict) {
  return std::array{"same", "differs", "inconclusive"}[static_cast<std::size_t>(verdict)];
}

std::string_view name(Kind kind) {
  return std::array{"value", "shape", "dtype", "structure", "type", "unproven"}[static_cast<std::size_t>(kind)];
}

Tolerance default_tolerance(DType dtype) {
  switch (real_part(dtype)) {
    case DType::float16:
      return {1e-3, 1e-5};
    case DType::bfloat16:
      return {1.6e-2, 1e-5};
    case DType::float32:
      return {1.3e-6, 1e-5};
    case DType::float64:
      return {1e-7, 1e-7};
    default:
      return {};
  }
}

std::string Comparison::message() const {
  return join(differences, "\n\n", [](const Difference& difference) {
    if (difference.path.empty()) return difference.message;
    return text("{}\n\nThe failure occurred for item {}", difference.message, printable(difference.path));
  });
}

Comparison compare(const Value& actual, const Value& expected, const CompareOptions& options) {
  if (!(options.rtol.value_or(0) >= 0 && options.atol.value_or(0) >= 0)) {
    throw UsageError("compare: rtol and atol must be zero or more");
  }
  return TreeComparer(options).run(actual, expected);
}

}  // namespace twinrun
