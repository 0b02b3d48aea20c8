#pragma once

#include <nanobind/nanobind.h>

#include <optional>

#include "twinrun/value.h"

namespace twinrun::python {

namespace nb = nanobind;

/// Tensors become views, never copies. Raises TypeError for an object that holds no values.
Value to_value(nb::handle object);
/// to_value() of both, if they hold only builtin containers with text or integer keys, builtin scalars, and dense
/// tensors on one device: nothing that the conversion loses could then differ between them.
std::optional<std::pair<Value, Value>> to_plain_values(nb::handle actual, nb::handle expected);
nb::object to_object(const Value& value);
/// Text with any bytes that are not UTF-8 kept, as in Python's own file names.
nb::object to_text(std::string_view content);

void bind_tensor(nb::module_& module);

}  // namespace twinrun::python
