#include "twinrun/value.h"

#include "base/text.h"
#include "tensor/elements.h"

namespace twinrun {
namespace {

void collect(const Value& tree, const std::string& path, std::vector<Leaf>& leaves) {
  if (const auto* list = tree.get_if<Value::List>()) {
    for (std::size_t k = 0; k < list->size(); ++k) collect((*list)[k], text("{}[{}]", path, k), leaves);
  } else if (const auto* map = tree.get_if<Value::Map>()) {
    for (const auto& [key, value] : map->entries) collect(value, path + path_step(key), leaves);
  } else {
    leaves.push_back({path, tree});
  }
}

template <class T>
Tensor scalar(DType dtype, T number) {
  Tensor tensor(dtype, {});
  std::memcpy(tensor.data(), &number, sizeof number);
  return tensor;
}

}  // namespace

Value::Value() = default;
Value::Value(const Value& other) = default;
Value::Value(Value&& other) noexcept = default;
Value& Value::operator=(const Value& other) = default;
Value& Value::operator=(Value&& other) noexcept = default;
Value::~Value() = default;

const Value& Value::operator[](std::string_view key) const {
  static const Value nothing;
  if (const auto* map = get_if<Map>()) {
    for (const auto& [name, value] : map->entries) {
      if (name == key) return value;
    }
  }
  return nothing;
}

std::vector<Leaf> flatten(const Value& tree) {
  std::vector<Leaf> leaves;
  collect(tree, "", leaves);
  return leaves;
}

std::string path_step(std::string_view key) {
  return key.starts_with(Value::literal_key) ? text("[{}]", key.substr(1)) : text("['{}']", key);
}

std::string plain_name(const std::string& path) {
  if (path.empty()) return "0";
  const bool keyed = path.starts_with("['");
  const std::size_t end = keyed ? path.find("']") : path.find(']');
  return path.substr(keyed ? 2 : 1, end - (keyed ? 2 : 1)) + path.substr(end + (keyed ? 2 : 1));
}

Value scalar_to_tensor(const Value& value) {
  if (const auto* flag = value.get_if<bool>()) return scalar(DType::boolean, *flag);
  if (const auto* integer = value.get_if<std::int64_t>()) return scalar(DType::int64, *integer);
  if (const auto* real = value.get_if<double>()) return scalar(DType::float64, *real);
  return value;
}

std::vector<double> numbers_in(const Value& tree) {
  std::vector<double> numbers;
  for (const Leaf& leaf : flatten(tree)) {
    const Value value = scalar_to_tensor(leaf.value);
    if (const auto* tensor = value.get_if<Tensor>()) {
      const std::vector<double> more = to_doubles(*tensor);
      numbers.insert(numbers.end(), more.begin(), more.end());
    }
  }
  return numbers;
}

std::string describe(const Value& value) {
  struct Show {
    std::string operator()(std::monostate /*nothing*/) const { return "None"; }
    std::string operator()(bool flag) const { return flag ? "True" : "False"; }
    std::string operator()(std::int64_t number) const { return text("{}", number); }
    std::string operator()(double number) const { return text("{:.7g}", number); }
    std::string operator()(const std::string& word) const { return text("'{}'", word); }
    std::string operator()(const Tensor& tensor) const { return describe(tensor); }
    std::string operator()(const Value::List& list) const {
      if (list.size() > 8) return text("a list of {}", list.size());
      return "[" + join(list, ", ", [](const Value& item) { return describe(item); }) + "]";
    }
    std::string operator()(const Value::Map& map) const { return text("a map of {}", map.entries.size()); }
  };
  return std::visit(Show{}, value.variant());
}

}  // namespace twinrun
