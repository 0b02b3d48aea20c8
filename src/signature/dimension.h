#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>

namespace twinrun {

/// The value of an axis expression such as "past + length" or "floor(height/2)". It takes + - * / // %, parentheses,
/// floor, ceiling, min and max. Empty if it cannot be parsed, uses a name that `sizes` lacks, or is no size.
std::optional<std::int64_t> evaluate_dimension(std::string_view expression,
                                               const std::map<std::string, std::int64_t>& sizes);

}  // namespace twinrun
