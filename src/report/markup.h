#pragma once

#include "base/text.h"

namespace twinrun {

/// HTML or SVG. Only markup() makes it from other text, and that escapes each argument which is not Markup itself.
class Markup {
 public:
  Markup() = default;

  const std::string& source() const { return source_; }
  bool empty() const { return source_.empty(); }
  Markup& operator+=(const Markup& other) {
    source_ += other.source_;
    return *this;
  }
  friend Markup operator+(Markup first, const Markup& second) { return first += second; }

  template <class T>
  static auto escape(const T& argument) {
    if constexpr (std::is_same_v<T, Markup>) {
      return argument.source_;
    } else if constexpr (std::is_arithmetic_v<T>) {
      return argument;
    } else {
      return markup_text(argument);
    }
  }

  template <class... Arguments>
  using Pattern = std::format_string<const decltype(escape(std::declval<Arguments>()))&...>;

  template <class... Arguments>
  static Markup format(Pattern<const Arguments&...> pattern, const Arguments&... arguments) {
    Markup result;
    result.source_ = text(pattern, escape(arguments)...);
    return result;
  }

 private:
  std::string source_;
};

template <class... Arguments>
Markup markup(std::type_identity_t<Markup::Pattern<const Arguments&...>> pattern, const Arguments&... arguments) {
  return Markup::format<Arguments...>(pattern, arguments...);
}

template <class Range, class Render>
Markup join_markup(const Range& items, Render render) {
  Markup result;
  for (const auto& item : items) result += render(item);
  return result;
}

}  // namespace twinrun
