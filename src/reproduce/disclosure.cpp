#include "reproduce/disclosure.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <set>

#include "base/text.h"

namespace twinrun {
namespace {

using Files = std::map<std::string, std::string>;

/// Whether the files hold bytes from the start, the middle or the end of a tensor. A run of few distinct bytes, such
/// as zeros, occurs by chance and is no evidence.
bool is_in_files(const Tensor& tensor, const Files& files) {
  constexpr std::size_t fragment_size = 16;
  constexpr std::size_t min_distinct_bytes = 8;
  if (!tensor.is_contiguous() || tensor.byte_size() < fragment_size) return false;
  const std::size_t last = tensor.byte_size() - fragment_size;
  return std::ranges::any_of(std::array{std::size_t{0}, last / 2, last}, [&](std::size_t offset) {
    const std::string_view fragment = tensor.bytes().substr(offset, fragment_size);
    return std::set(fragment.begin(), fragment.end()).size() >= min_distinct_bytes &&
           std::ranges::any_of(files, [&](const auto& file) { return file.second.contains(fragment); });
  });
}

/// The shrinker's account covers the constants that it cropped, and the search any that reached a file another way.
std::size_t count_weights(const Shrunk& shrunk, const Files& files) {
  std::set<std::string> names(shrunk.kept_weights.begin(), shrunk.kept_weights.end());
  for (const ValueInfo& value : shrunk.small.candidate.interpreter->graph().values) {
    const auto* tensor = value.constant.get_if<Tensor>();
    if (tensor != nullptr && is_weight(*tensor) && is_in_files(*tensor, files)) names.insert(value.name);
  }
  return names.size();
}

/// Coefficients and tree leaves are attributes, and a subgraph is held as the bytes of one.
bool is_weight_attribute(const Value& attribute) {
  if (const auto* tensor = attribute.get_if<Tensor>()) return is_weight(*tensor) || tensor->size() > max_index_count;
  const auto* list = attribute.get_if<Value::List>();
  if (list == nullptr) return false;
  const auto is_fraction = [](double number) { return number != std::round(number); };
  return std::ssize(*list) > max_index_count || std::ranges::any_of(numbers_in(attribute), is_fraction);
}

/// Whether its operators hold data that the shrinker can neither see nor replace.
bool has_inner_weights(const Case::Cut& cut) {
  const Graph& graph = cut.interpreter->graph();
  return std::ranges::any_of(cut.subgraph.nodes, [&](int index) {
    const Node& node = graph.nodes[index];
    const auto is_opaque = [&](int value_id) { return graph.values[value_id].is_opaque; };
    const auto* attributes = node.attributes.get_if<Value::Map>();
    return node.is_call || std::ranges::any_of(node.inputs, is_opaque) ||
           (attributes != nullptr &&
            std::ranges::any_of(attributes->entries, is_weight_attribute, &Value::Entries::value_type::second));
  });
}

/// Such as an epsilon or a quantization scale.
std::int64_t count_scalars(const Subgraph& subgraph) {
  return std::ranges::count_if(subgraph.constants, [](const auto& entry) {
    const Tensor& tensor = entry.second;
    return tensor.rank() == 0 && !is_exact(tensor.dtype()) &&
           to_doubles(tensor)[0] != std::round(to_doubles(tensor)[0]);
  });
}

}  // namespace

std::string describe_contents(const Shrunk& shrunk, const Files& files) {
  const Case::Cut& cut = shrunk.small.candidate;
  std::vector<std::string> kept;
  if (const std::size_t count = count_weights(shrunk, files); count > 0) {
    kept.push_back(text("part of your weights ({})", counted(static_cast<std::int64_t>(count), "tensor")));
  } else if (shrunk.kept_reference_weights) {
    kept.emplace_back("an expected output computed from your weights");
  }
  if (has_inner_weights(cut)) kept.emplace_back("any weights of yours inside those operators");
  if (shrunk.kept_inputs) kept.emplace_back("input values taken from your model's run");
  const std::int64_t scalar_count = count_scalars(cut.subgraph);
  return text("{}, with {}{}", counted(std::ssize(cut.subgraph.nodes), "operator"),
              kept.empty() ? "none of your weights or data" : join(kept, " and "),
              kept.empty() && scalar_count > 0 ? " except " + counted(scalar_count, "scalar constant") : "");
}

}  // namespace twinrun
