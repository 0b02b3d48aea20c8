#pragma once

#include <nanobind/nanobind.h>

#include "runtime/service.h"

namespace twinrun::python {

/// A `twinrun._host.Host` as a service. Its calls take the interpreter's lock themselves.
ServicePtr host_service(nanobind::object host);

}  // namespace twinrun::python
