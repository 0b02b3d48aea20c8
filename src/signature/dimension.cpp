#include "signature/dimension.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>

#include "base/text.h"

namespace twinrun {
namespace {

/// A recursive descent in which every error is NaN.
class Parser {
 public:
  Parser(std::string_view expression, const std::map<std::string, std::int64_t>& sizes)
      : rest_(expression), sizes_(sizes) {}

  double parse() {
    const double value = parse_sum();
    return accept("") && rest_.empty() ? value : NAN;
  }

 private:
  bool accept(std::string_view token) {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(' '), rest_.size()));
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  double parse_sum() {
    double value = parse_product();
    while (true) {
      const bool adds = accept("+");
      if (!adds && !accept("-")) return value;
      value += (adds ? 1 : -1) * parse_product();
    }
  }

  double parse_product() {
    double value = parse_factor();
    while (true) {
      if (accept("*")) {
        value *= parse_factor();
      } else if (accept("//")) {
        value = std::floor(value / parse_factor());
      } else if (accept("/")) {
        value /= parse_factor();
      } else if (accept("%")) {
        value = std::fmod(value, parse_factor());
      } else {
        return value;
      }
    }
  }

  double parse_factor() {
    if (accept("-")) return -parse_factor();
    const auto end =
        std::ranges::find_if_not(rest_, [](unsigned char c) { return std::isalnum(c) != 0 || c == '_' || c == '.'; });
    const std::string word(rest_.begin(), end);
    rest_.remove_prefix(word.size());
    if (accept("(")) return parse_call(lower_case(word));
    if (const auto size = sizes_.find(word); size != sizes_.end()) return static_cast<double>(size->second);
    double number = NAN;
    return std::from_chars(word.data(), word.data() + word.size(), number).ptr == word.data() + word.size() ? number
                                                                                                            : NAN;
  }

  double parse_call(const std::string& function) {
    const double first = parse_sum();
    const double second = accept(",") ? parse_sum() : NAN;
    if (!accept(")") || std::isnan(first)) return NAN;
    if (function == "min" || function == "max")
      return (function == "min") == (first < second) && !std::isnan(second) ? first : second;
    if (function == "floor") return std::floor(first);
    if (function == "ceiling" || function == "ceil") return std::ceil(first);
    return function.empty() ? first : NAN;
  }

  std::string_view rest_;
  const std::map<std::string, std::int64_t>& sizes_;
};

}  // namespace

std::optional<std::int64_t> evaluate_dimension(std::string_view expression,
                                               const std::map<std::string, std::int64_t>& sizes) {
  constexpr std::size_t max_length = 512;  // Which also bounds the depth of recursion.
  const double value = expression.size() <= max_length ? Parser(expression, sizes).parse() : NAN;
  if (!(0 <= value && value < 0x1p53 && value == std::floor(value))) return std::nullopt;
  return static_cast<std::int64_t>(value);
}

}  // namespace twinrun
