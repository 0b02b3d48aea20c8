#pragma once

#include <optional>
#include <string_view>

namespace twinrun {

/// toml++ limits the nesting of values, but recurses without a limit over the parts of a dotted key.
inline constexpr std::size_t max_key_parts = 16;

/// The line of the first key in a TOML document that has more parts than that.
std::optional<std::size_t> find_deep_key(std::string_view document);

}  // namespace twinrun
