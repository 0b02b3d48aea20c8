#pragma once

#include <nanobind/nanobind.h>

#include <optional>

#include "twinrun/tensor.h"

namespace twinrun::python {

/// Takes over a DLPack capsule, versioned or not, of memory on the CPU or on a CUDA device. A CUDA tensor must be ready
/// in the order of the legacy default stream, which the engine uses. Unless the producer works on that stream too, pass
/// `has_other_stream`: releasing the tensor then waits until the engine no longer reads it.
Tensor from_capsule(nanobind::handle capsule, bool has_other_stream = false);

/// `consumer_stream` is as in __dlpack__(). Its later work is ordered after the engine's.
nanobind::object to_capsule(const Tensor& tensor, std::optional<std::intptr_t> consumer_stream);

/// The result of __dlpack_device__().
nanobind::tuple get_dlpack_device(const Tensor& tensor);

}  // namespace twinrun::python
