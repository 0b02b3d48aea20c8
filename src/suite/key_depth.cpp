#include "suite/key_depth.h"

#include <algorithm>

namespace twinrun {
namespace {

/// The length of the string that `rest` starts with, in any of TOML's four kinds of quotes.
std::size_t measure_string(std::string_view rest) {
  const char quote = rest.front();
  const bool is_multiline = rest.size() >= 3 && rest[1] == quote && rest[2] == quote;
  const std::string_view delimiter = rest.substr(0, is_multiline ? 3 : 1);
  for (std::size_t offset = delimiter.size(); offset < rest.size(); ++offset) {
    // A multiline string may end with quotes of its own, just before its delimiter.
    if (rest.substr(offset).starts_with(delimiter))
      return is_multiline ? std::min(rest.find_first_not_of(quote, offset), rest.size()) : offset + 1;
    if (quote == '"' && rest[offset] == '\\') ++offset;
  }
  return rest.size();
}

}  // namespace

std::optional<std::size_t> find_deep_key(std::string_view document) {
  std::size_t part_count = 1;
  for (std::string_view rest = document; !rest.empty();) {
    const char c = rest.front();
    if (c == '.' && ++part_count > max_key_parts)
      return std::ranges::count(document.substr(0, document.size() - rest.size()), '\n') + 1;
    if (c == ',' || c == '=' || c == '\n') part_count = 1;
    std::size_t length = 1;
    if (c == '#') length = std::min(rest.find('\n'), rest.size());
    if (c == '"' || c == '\'') length = measure_string(rest);
    rest.remove_prefix(length);
  }
  return std::nullopt;
}

}  // namespace twinrun
