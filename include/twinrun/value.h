#pragma once

#include <concepts>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "twinrun/tensor.h"

namespace twinrun {

/// The deepest nesting of lists and maps that is accepted.
inline constexpr int max_nesting = 200;

/// A tree of lists and maps, with tensors, scalars, text and nothing at its leaves.
class Value {
 public:
  using List = std::vector<Value>;
  using Entries = std::vector<std::pair<std::string, Value>>;
  struct Map {
    Entries entries;
    bool is_tuple = false;  ///< A named tuple, which also compares with a list.
  };
  /// Starts a key that is not text, followed by how its language prints it.
  static constexpr char literal_key = '\x01';

  // Out of line, as a recursive variant's are long and would be compiled again in every file.
  Value();
  Value(const Value& other);
  Value(Value&& other) noexcept;
  Value& operator=(const Value& other);
  Value& operator=(Value&& other) noexcept;
  ~Value();

  Value(bool flag) : content_(flag) {}
  Value(std::integral auto number) : content_(static_cast<std::int64_t>(number)) {}
  Value(double number) : content_(number) {}
  Value(std::string text) : content_(std::move(text)) {}
  Value(std::string_view text) : content_(std::string(text)) {}
  Value(const char* text) : content_(std::string(text)) {}
  Value(Tensor tensor) : content_(std::move(tensor)) {}
  Value(List list) : content_(std::move(list)) {}
  Value(Map map) : content_(std::move(map)) {}

  static Value map(Entries entries) { return Map{std::move(entries)}; }
  template <class T>
  static Value list(const std::vector<T>& items) {
    return List(items.begin(), items.end());
  }

  bool is_none() const { return content_.index() == 0; }
  template <class T>
  const T* get_if() const {
    return std::get_if<T>(&content_);
  }
  template <class T>
  const T& get() const {
    return std::get<T>(content_);
  }
  /// The items of a list that holds only T. Nothing counts as an empty list.
  template <class T>
  std::vector<T> items() const {
    std::vector<T> result;
    if (is_none()) return result;
    for (const Value& item : get<List>()) result.push_back(item.get<T>());
    return result;
  }
  /// A map's entry, or nothing where there is none.
  const Value& operator[](std::string_view key) const;
  const auto& variant() const { return content_; }

 private:
  std::variant<std::monostate, bool, std::int64_t, double, std::string, Tensor, List, Map> content_;
};

/// How a type becomes a Value. twinrun/libtorch.h adds at::Tensor and c10::IValue.
template <class T>
struct AsValue {
  static Value of(const T& object) { return object; }
};

struct Leaf {
  std::string path;  ///< For example "['scores'][0]". Empty for a tree that is one leaf.
  Value value;
};

std::vector<Leaf> flatten(const Value& tree);
/// The node of a path that leads to a map's entry.
std::string path_step(std::string_view key);
/// A path as a name: "['logits'][0]" reads better as "logits[0]", and "[1]" as "1". The root is "0".
std::string plain_name(const std::string& path);

/// A scalar as a tensor of no axes. Anything else is returned as it is.
Value scalar_to_tensor(const Value& value);
/// Every number in a tree, in order.
std::vector<double> numbers_in(const Value& tree);
/// A short form for messages.
std::string describe(const Value& value);

}  // namespace twinrun
