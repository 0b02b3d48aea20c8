#pragma once

#include <nanobind/nanobind.h>

namespace twinrun::python {

/// Adds the functions behind twinrun.compare and twinrun.assert_close.
void bind_comparison(nanobind::module_& module);

}  // namespace twinrun::python
