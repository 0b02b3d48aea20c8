#pragma once

#include <map>
#include <optional>
#include <tuple>

#include "base/text.h"
#include "formats/json.h"

namespace twinrun {

// Converts structs to and from Values. Each struct's fields are listed once, for a Writer and a Reader alike: with
// TWINRUN_FIELDS, or where the keys differ from the members' names, in a function `fields(visit, item)`.

struct Writer {
  Value::Entries entries;

  template <class T>
  static Value of(const T& item);

  template <class T>
  Writer& operator()(const char* key, const T& item) {
    entries.emplace_back(key, of(item));
    return *this;
  }

  /// A value that follows from the fields, and so is not read back.
  void derive(const char* key, Value value) { entries.emplace_back(key, std::move(value)); }
};

/// A field keeps its default where the map lacks its key.
struct Reader {
  const Value& map;

  template <class T>
  static void read(const Value& value, T& item);

  template <class T>
  Reader& operator()(const char* key, T& item) {
    if (!map[key].is_none()) read(map[key], item);
    return *this;
  }

  static void derive(const char* /*key*/, const Value& /*value*/) {}
};

/// The names in a list such as "a, b".
std::vector<std::string> split_field_names(std::string list);

#define TWINRUN_FIELDS(...)                                                                                   \
  void visit_fields([[maybe_unused]] auto& visit) {                                                           \
    static const std::vector<std::string> field_names = split_field_names(#__VA_ARGS__);                      \
    [[maybe_unused]] auto field_name = field_names.begin();                                                   \
    std::apply([&](auto&... field) { (visit((field_name++)->c_str(), field), ...); }, std::tie(__VA_ARGS__)); \
  }

template <class Visit, class T>
  requires requires(Visit visit, T item) { item.visit_fields(visit); }
void fields(Visit& visit, T& item) {
  item.visit_fields(visit);
}

template <class T>
concept Sequence = requires(T items) { items.emplace_back(); };
template <class T>
concept Optional = requires(T item) { item.has_value(); };
template <class T>
concept Dictionary = std::same_as<typename T::key_type, std::string>;

template <class T>
Value Writer::of(const T& item) {
  if constexpr (std::is_enum_v<T>) {
    return name(item);
  } else if constexpr (Optional<T>) {
    return item ? of(*item) : Value();
  } else if constexpr (std::is_same_v<T, Value::Entries> || Dictionary<T>) {
    Value::Entries entries;
    for (const auto& [key, each] : item) entries.emplace_back(key, of(each));
    return Value::map(std::move(entries));
  } else if constexpr (Sequence<T>) {
    Value::List list;
    for (const auto& each : item) list.push_back(of(each));
    return list;
  } else if constexpr (std::is_constructible_v<Value, T>) {
    return item;
  } else {
    Writer writer;
    fields(writer, const_cast<T&>(item));
    return Value::map(std::move(writer.entries));
  }
}

template <class T>
void Reader::read(const Value& value, T& item) {
  if constexpr (std::is_same_v<T, Value>) {
    item = value;
  } else if constexpr (std::is_same_v<T, Value::Entries>) {
    item = value.get<Value::Map>().entries;
  } else if constexpr (std::is_enum_v<T>) {
    for (int k = 0; k < count_of(item); ++k) {
      if (name(static_cast<T>(k)) == value.get<std::string>()) return void(item = static_cast<T>(k));
    }
    throw std::bad_variant_access();
  } else if constexpr (Optional<T>) {
    if (!value.is_none()) read(value, item.emplace(typename T::value_type{}));
  } else if constexpr (Dictionary<T>) {
    for (const auto& [key, each] : value.get<Value::Map>().entries) read(each, item[key]);
  } else if constexpr (Sequence<T>) {
    for (const Value& each : value.get<Value::List>()) read(each, item.emplace_back());
  } else if constexpr (std::is_same_v<T, bool> || std::is_same_v<T, std::string> || std::is_same_v<T, Tensor>) {
    item = value.get<T>();
  } else if constexpr (std::is_integral_v<T>) {
    item = static_cast<T>(value.get<std::int64_t>());
  } else if constexpr (std::is_floating_point_v<T>) {
    item = json_number(value);
  } else {
    Reader reader{value};
    fields(reader, item);
  }
}

template <class T>
T read_as(const Value& value) {
  T item{};
  Reader::read(value, item);
  return item;
}

}  // namespace twinrun
