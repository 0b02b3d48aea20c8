#include "base/text.h"

#include <simdutf.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cctype>
#include <cstring>
#include <filesystem>
#include <ranges>

namespace twinrun {
namespace {

/// The C0 and C1 controls, the bidirectional controls, the line separators, and the two code points that XML forbids.
bool is_control(std::uint32_t code) {
  return code < 0x20 || (code >= 0x7f && code <= 0x9f) || code == 0x61c || code == 0x200e || code == 0x200f ||
         (code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069) || code == 0xfffe || code == 0xffff;
}

}  // namespace

std::string format_arguments(std::string_view pattern, std::format_args arguments) {
  return std::vformat(pattern, arguments);
}

std::vector<std::string> split(std::string_view whole, char separator) {
  std::vector<std::string> parts;
  for (const auto part : std::views::split(whole, separator)) parts.emplace_back(part.begin(), part.end());
  return parts;
}

std::string lower_case(std::string words) {
  for (char& c : words) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return words;
}

bool comes_first(const std::string& a, const std::string& b) { return strverscmp(a.c_str(), b.c_str()) < 0; }

std::string counted(std::int64_t count, std::string_view noun) {
  return text("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string shell_word(std::string_view word) {
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || std::string_view("_-+=.,/:").contains(static_cast<char>(c));
  };
  if (!word.empty() && std::ranges::all_of(word, is_plain)) return std::string(word);
  if (printable(word) == word) return "'" + join(split(word, '\''), R"('\'')") + "'";
  // A report escapes control characters, so the command spells them in a form that needs no escaping.
  const auto spell = [&](unsigned char c) {
    return is_plain(c) && c != '-' ? std::string(1, static_cast<char>(c)) : text("\\{:03o}", c);
  };
  return "\"$(printf '" + join(word, "", spell) + "')\"";
}

std::string short_source(const std::string& source) {
  std::error_code ignored;
  const std::string here = std::filesystem::current_path(ignored).string() + "/";
  if (source.starts_with(here) && source.find("/site-packages/") == std::string::npos)
    return source.substr(here.size());
  const std::size_t packages = source.rfind("/site-packages/");
  return packages == std::string::npos ? source : source.substr(packages + 15);
}

std::string printable(std::string_view raw) {
  std::string result;
  while (!raw.empty()) {
    const auto lead = static_cast<unsigned char>(raw.front());
    const std::string_view character = raw.substr(0, std::clamp(std::countl_one(lead), 1, 4));
    std::array<char32_t, 4> decoded{lead};
    const bool is_valid =
        lead < 0x80 || simdutf::convert_utf8_to_utf32(character.data(), character.size(), decoded.data()) == 1;
    const std::uint32_t code = is_valid ? decoded[0] : lead;
    if (is_valid && !is_control(code)) {
      result += character;
    } else {
      result += is_valid && code >= 0x80 ? text("\\u{:04x}", code) : text("\\x{:02x}", code);
    }
    raw.remove_prefix(is_valid ? character.size() : 1);
  }
  return result;
}

std::string markup_text(std::string_view raw) {
  std::string result;
  for (const char c : printable(raw)) {
    result += std::string_view("<>&\"'").find(c) == std::string_view::npos ? std::string(1, c) : text("&#{};", int{c});
  }
  return result;
}

std::string code_span(std::string_view raw) {
  std::string safe = printable(raw);
  std::ranges::replace(safe, '`', '\'');
  return safe.empty() ? "" : "`" + join(split(safe, '|'), "\u00a6") + "`";
}

std::string summarize_error(std::string_view message) {
  constexpr std::size_t longest = 600;
  std::string result;
  bool in_color = false;
  for (const char c : message) {
    const bool space = std::isspace(static_cast<unsigned char>(c)) != 0;
    if (in_color || c == '\x1b') {
      in_color = c != 'm';
    } else if (space && result.size() > longest) {
      return result + " ...";
    } else if (!space || (!result.empty() && result.back() != ' ')) {
      result += space ? ' ' : c;
    }
  }
  if (result.ends_with(' ')) result.pop_back();
  return result;
}

}  // namespace twinrun
