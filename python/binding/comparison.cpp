#include "comparison.h"

#include <nanobind/stl/optional.h>

#include "compare/close.h"
#include "report/data.h"
#include "values.h"

namespace twinrun::python {
namespace {

nb::object compare_objects(nb::handle actual, nb::handle expected, std::optional<double> rtol,
                           std::optional<double> atol, bool equal_nan, bool check_dtype) {
  const Value actual_tree = to_value(actual), expected_tree = to_value(expected);
  const Comparison comparison = [&] {
    const nb::gil_scoped_release unlock;
    return compare(actual_tree, expected_tree, {rtol, atol, equal_nan, check_dtype});
  }();
  return to_object(twinrun::to_value(comparison));
}

/// None where the two are the same, which keeps the common case free of Python objects. With `requires_plain`,
/// NotImplemented where to_plain_values() declines them.
nb::object find_failure(nb::handle actual, nb::handle expected, std::optional<double> rtol, std::optional<double> atol,
                        bool equal_nan, bool check_dtype, bool requires_plain) {
  const auto trees =
      requires_plain ? to_plain_values(actual, expected) : std::pair(to_value(actual), to_value(expected));
  if (!trees) return nb::not_implemented();
  const Comparison comparison = [&] {
    const nb::gil_scoped_release unlock;
    return compare_like_pytorch(trees->first, trees->second, {rtol, atol, equal_nan, check_dtype});
  }();
  return comparison.verdict == Verdict::same ? nb::none() : to_object(twinrun::to_value(comparison));
}

}  // namespace

void bind_comparison(nb::module_& module) {
  const auto nullable = nb::arg().none();
  module.def("compare", &compare_objects, nullable, nullable, nullable, nullable, nb::arg(), nb::arg());
  module.def("find_failure", &find_failure, nullable, nullable, nullable, nullable, nb::arg(), nb::arg(), nb::arg());
}

}  // namespace twinrun::python
