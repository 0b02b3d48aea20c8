#include <simdjson.h>
#include <simdutf.h>

#include <algorithm>

#include "base/text.h"
#include "formats/json.h"
#include "twinrun/error.h"

namespace twinrun {
namespace {

namespace json = simdjson::ondemand;

static_assert(Bytes::padding >= simdjson::SIMDJSON_PADDING);

Value read_value(json::value value, int depth) {
  // A recording writes each level of a model's outputs as three of JSON.
  if (depth > 4 * max_nesting) throw UsageError(text("its JSON is nested over {} deep", 4 * max_nesting));
  switch (value.type()) {
    case json::json_type::object: {
      Value::Map map;
      for (json::field field : value.get_object()) {
        std::string key(field.unescaped_key().value());
        map.entries.emplace_back(std::move(key), read_value(field.value(), depth + 1));
      }
      return map;
    }
    case json::json_type::array: {
      Value::List list;
      for (auto item : value.get_array()) list.push_back(read_value(item.value(), depth + 1));
      return list;
    }
    case json::json_type::string:
      return value.get_string().value();
    case json::json_type::boolean:
      return value.get_bool().value();
    case json::json_type::number:
      if (value.get_number_type() == json::number_type::signed_integer) return value.get_int64().value();
      return value.get_double().value();
    default:
      if (!value.is_null()) throw simdjson::simdjson_error(simdjson::TAPE_ERROR);
      return {};
  }
}

/// The offset of the first control character inside a string, or else of the quote that opens the last string.
std::size_t find_invalid_string(std::string_view source) {
  std::size_t opening = 0;
  bool is_in_string = false;
  for (std::size_t offset = 0; offset < source.size(); ++offset) {
    if (is_in_string && static_cast<unsigned char>(source[offset]) < 0x20) return offset;
    if (source[offset] == '"') {
      is_in_string = !is_in_string;
      if (is_in_string) opening = offset;
    }
    if (source[offset] == '\\') ++offset;
  }
  return opening;
}

/// The cause of an error and its offset. `offset` is where the parser stopped, which it knows only for some errors.
std::pair<std::string_view, std::size_t> explain_error(simdjson::error_code error, std::string_view source,
                                                       std::size_t offset) {
  if (source.starts_with("\xff\xfe") || source.starts_with("\xfe\xff")) return {"it is UTF-16; save it as UTF-8", 0};
  switch (error) {
    case simdjson::EMPTY:
      return {"there is no value", 0};
    case simdjson::UTF8_ERROR:
      return {"a byte is not UTF-8", simdutf::validate_utf8_with_errors(source.data(), source.size()).count};
    case simdjson::UNCLOSED_STRING:
      return {"a string has no closing quote", find_invalid_string(source)};
    case simdjson::UNESCAPED_CHARS:
      return {"a string holds a line break or another control character", find_invalid_string(source)};
    case simdjson::INCOMPLETE_ARRAY_OR_OBJECT:
      return {"it does not end with its closing bracket, so it is truncated or has trailing text", source.size()};
    case simdjson::TRAILING_CONTENT:
      return {"more text follows the top-level value", offset};
    case simdjson::SCALAR_DOCUMENT_AS_VALUE:
      return {"it does not start with { or [", 0};
    case simdjson::STRING_ERROR:
      return {"a string holds an invalid backslash escape", offset};
    case simdjson::NUMBER_ERROR:
    case simdjson::NUMBER_OUT_OF_RANGE:
    case simdjson::BIGINT_ERROR:
      return {"a number is malformed or out of range", offset};
    case simdjson::CAPACITY:
      return {"it is larger than 4 GiB", 0};
    default:
      return {"a comma, colon, quoted key or value is missing or malformed", offset};
  }
}

UsageError make_syntax_error(simdjson::error_code error, std::string_view source, std::size_t parser_offset) {
  const auto [cause, offset] = explain_error(error, source, parser_offset);
  const std::string_view before = source.substr(0, offset);
  return UsageError{text("it is not valid JSON: {} (line {}, column {})", cause, std::ranges::count(before, '\n') + 1,
                         before.size() - (before.rfind('\n') + 1) + 1)};
}

}  // namespace

Value read_json(const Bytes& file) {
  json::parser parser;
  json::document document;
  if (const auto error =
          parser.iterate(file.view.data(), file.view.size(), file.view.size() + Bytes::padding).get(document))
    throw make_syntax_error(error, file.view, 0);
  try {
    Value value = read_value(document.get_value(), 0);
    if (!document.at_end()) throw simdjson::simdjson_error(simdjson::TRAILING_CONTENT);
    return value;
  } catch (const simdjson::simdjson_error& error) {
    const char* location = nullptr;
    const bool is_located = document.current_location().get(location) == simdjson::SUCCESS;
    throw make_syntax_error(error.error(), file.view, is_located ? location - file.view.data() : file.view.size());
  }
}

double json_number(const Value& value) {
  if (const auto* word = value.get_if<std::string>()) return std::strtod(word->c_str(), nullptr);
  return value.get_if<double>() != nullptr ? value.get<double>() : static_cast<double>(value.get<std::int64_t>());
}

}  // namespace twinrun
