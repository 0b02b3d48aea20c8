#pragma once

#include <cstdint>
#include <format>
#include <string>
#include <string_view>
#include <vector>

namespace twinrun {

std::string format_arguments(std::string_view pattern, std::format_args arguments);

/// std::format, with its machinery compiled once instead of in every file.
template <class... Arguments>
std::string text(std::format_string<const Arguments&...> pattern, const Arguments&... arguments) {
  return format_arguments(pattern.get(), std::make_format_args(arguments...));
}

template <class Range, class Show>
std::string join(const Range& items, std::string_view separator, Show show) {
  std::string result;
  bool first = true;
  for (const auto& item : items) {
    if (!first) result += separator;
    result += show(item);
    first = false;
  }
  return result;
}

template <class Range>
std::string join(const Range& items, std::string_view separator = ", ") {
  return join(items, separator, [](const auto& item) { return text("{}", item); });
}

std::vector<std::string> split(std::string_view whole, char separator);
std::string lower_case(std::string words);
/// Orders names as people do, with "layer2" before "layer10".
bool comes_first(const std::string& a, const std::string& b);

/// "1 trial", "2 trials".
std::string counted(std::int64_t count, std::string_view noun);
/// One word of a POSIX shell command that stands for exactly this text.
std::string shell_word(std::string_view word);
/// The text with control characters and broken UTF-8 escaped, so that it cannot drive a terminal or start a line.
std::string printable(std::string_view raw);
/// The text as HTML or XML shows it, inside an element or a quoted attribute.
std::string markup_text(std::string_view raw);

/// The text as a Markdown code span that is safe in a table.
std::string code_span(std::string_view raw);

/// The first lines of a framework's message, without its colours, on one line.
std::string summarize_error(std::string_view message);

/// A source line as a relative path, where it is inside the working directory or a package.
std::string short_source(const std::string& source);

}  // namespace twinrun
