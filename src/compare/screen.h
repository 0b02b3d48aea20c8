#pragma once

#include "twinrun/compare.h"

namespace twinrun {

/// The vector path. If each of `count` adjacent pairs is clearly within the tolerance or is one infinity, adds their
/// errors to `statistics` and returns true. Otherwise, or if `dtype` has no vector kernel, it changes nothing.
bool screen(DType dtype, const std::byte* actual, const std::byte* expected, std::size_t count,
            const Tolerance& tolerance, Statistics& statistics);

}  // namespace twinrun
