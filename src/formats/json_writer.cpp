#include <simdjson.h>
#include <simdutf.h>

#include <cmath>

#include "formats/json.h"

namespace twinrun {
namespace {

/// Replaces each byte that is not UTF-8 with U+FFFD.
std::string replace_invalid_utf8(std::string_view raw) {
  std::string result;
  while (true) {
    const simdutf::result valid = simdutf::validate_utf8_with_errors(raw.data(), raw.size());
    result += raw.substr(0, valid.count);
    if (valid.error == simdutf::SUCCESS) return result;
    result += "\ufffd";
    raw.remove_prefix(valid.count + 1);
  }
}

class JsonWriter {
 public:
  explicit JsonWriter(bool is_indented) : is_indented_(is_indented) {}

  std::string get_text() const { return std::string(builder_.view().value()); }

  void operator()(std::monostate /*nothing*/) { builder_.append_null(); }
  void operator()(bool flag) { builder_.append(flag); }
  void operator()(std::int64_t number) { builder_.append(number); }
  void operator()(const std::string& string) { builder_.escape_and_append_with_quotes(replace_invalid_utf8(string)); }
  void operator()(const Tensor& tensor) { (*this)(describe(tensor)); }

  void operator()(double number) {
    if (std::isfinite(number)) return builder_.append(number);
    if (std::isnan(number)) return builder_.append_raw("\"nan\"");
    builder_.append_raw(number > 0 ? "\"inf\"" : "\"-inf\"");
  }

  void operator()(const Value::List& list) {
    write_items('[', list, ']', [&](const Value& item) { std::visit(*this, item.variant()); });
  }

  void operator()(const Value::Map& map) {
    write_items('{', map.entries, '}', [&](const auto& entry) {
      (*this)(entry.first);
      builder_.append_raw(is_indented_ ? ": " : ":");
      std::visit(*this, entry.second.variant());
    });
  }

 private:
  void write_items(char opening, const auto& items, char closing, const auto& write_item) {
    builder_.append(opening);
    ++depth_;
    for (const auto& item : items) {
      if (&item != items.data()) builder_.append_comma();
      start_line();
      write_item(item);
    }
    --depth_;
    if (!items.empty()) start_line();
    builder_.append(closing);
  }

  void start_line() {
    if (is_indented_) builder_.append_raw("\n" + std::string(2 * depth_, ' '));
  }

  simdjson::builder::string_builder builder_;
  bool is_indented_;
  std::size_t depth_ = 0;
};

}  // namespace

std::string write_json(const Value& value, bool indented) {
  JsonWriter writer(indented);
  std::visit(writer, value.variant());
  return writer.get_text();
}

}  // namespace twinrun
