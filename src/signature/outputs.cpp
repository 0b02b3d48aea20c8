#include "signature/outputs.h"

#include <algorithm>
#include <map>

#include "base/text.h"
#include "twinrun/error.h"

namespace twinrun {
namespace {

struct Named {
  std::string name;
  int index;
};

std::vector<Named> named_leaves(const Value& outputs, bool numbers_only) {
  std::vector<Named> named;
  const std::vector<Leaf> leaves = flatten(outputs);
  for (int k = 0; k < std::ssize(leaves); ++k) {
    const bool number = scalar_to_tensor(leaves[k].value).get_if<Tensor>() != nullptr;
    if (number || !numbers_only) named.push_back({plain_name(leaves[k].path), k});
  }
  return named;
}

bool has_keys(const Value& tree) {
  if (const auto* list = tree.get_if<Value::List>()) return std::ranges::any_of(*list, has_keys);
  return tree.get_if<Value::Map>() != nullptr;
}

/// The nesting alone, for a tree in which every map is a named tuple. Tracing turns those into plain tuples.
std::string nesting(const Value& tree) {
  if (const auto* list = tree.get_if<Value::List>()) return "(" + join(*list, ",", nesting) + ")";
  const auto* map = tree.get_if<Value::Map>();
  if (map == nullptr) return "x";
  return (map->is_tuple ? "(" : "{") +
         join(map->entries, ",", [](const auto& entry) { return nesting(entry.second); }) + ")";
}

bool is_under(const std::string& name, const std::string& root) { return name == root || name.starts_with(root + "["); }

void select(std::vector<Named>& expected_leaves, std::vector<Named>& actual_leaves,
            const std::vector<std::string>& only) {
  for (const std::string& name : only) {
    if (std::ranges::none_of(expected_leaves, [&](const Named& leaf) { return is_under(leaf.name, name); })) {
      throw UsageError(text("--outputs names \"{}\", which is not an output of the reference. Its outputs are: {}",
                            name, join(expected_leaves, ", ", std::mem_fn(&Named::name))));
    }
  }
  const auto is_left_out = [&](const Named& leaf) {
    return std::ranges::none_of(only, [&](const std::string& name) { return is_under(leaf.name, name); });
  };
  if (!std::ranges::all_of(actual_leaves, is_left_out)) {
    std::erase_if(actual_leaves, is_left_out);
  } else if (actual_leaves.size() == expected_leaves.size()) {
    for (std::size_t k = actual_leaves.size(); k-- > 0;) {
      if (is_left_out(expected_leaves[k])) actual_leaves.erase(actual_leaves.begin() + static_cast<std::ptrdiff_t>(k));
    }
  }
  std::erase_if(expected_leaves, is_left_out);
}

}  // namespace

bool is_parameter_gradient(const std::string& output) { return is_under(output, "parameter_gradients"); }

std::vector<OutputPair> pair_outputs(const Value& expected, const Description& reference, const Value& actual,
                                     const Description& candidate, const std::vector<std::string>& only,
                                     std::string& problem) {
  const bool flattened = reference.flat_outputs != candidate.flat_outputs;
  std::vector<Named> expected_leaves = named_leaves(expected, flattened);
  std::vector<Named> actual_leaves = named_leaves(actual, flattened);
  if (!only.empty()) select(expected_leaves, actual_leaves, only);
  std::map<std::string, int> by_name;
  for (const Named& leaf : actual_leaves) by_name.emplace(leaf.name, leaf.index);

  std::vector<OutputPair> pairs;
  for (const Named& leaf : expected_leaves) {
    if (by_name.contains(leaf.name)) pairs.push_back({leaf.name, leaf.index, by_name[leaf.name]});
  }
  if (expected_leaves.size() == actual_leaves.size()) {
    if (pairs.size() == expected_leaves.size()) return pairs;
    const bool renamed = reference.flat_outputs && pairs.empty();
    const bool unnamed = has_keys(expected) != has_keys(actual) && nesting(expected) == nesting(actual);
    // A port has its own names for its parameters.
    const auto is_paired = [&](const Named& leaf) { return by_name.contains(leaf.name); };
    const bool ported = std::ranges::all_of(
        expected_leaves, [&](const Named& leaf) { return is_paired(leaf) != is_parameter_gradient(leaf.name); });
    if (flattened || renamed || unnamed || ported) {
      // Outputs whose names match stay paired, and the others pair in order.
      const bool keeps_names = has_keys(expected) && has_keys(actual);
      if (!keeps_names) pairs.clear();
      for (const OutputPair& pair : pairs) {
        std::erase_if(expected_leaves, [&](const Named& leaf) { return leaf.index == pair.expected; });
        std::erase_if(actual_leaves, [&](const Named& leaf) { return leaf.index == pair.actual; });
      }
      for (std::size_t k = 0; k < expected_leaves.size(); ++k) {
        const bool theirs = candidate.flat_outputs && !reference.flat_outputs && !has_keys(expected) &&
                            actual_leaves[k].name.find_first_not_of("0123456789") != std::string::npos;
        pairs.push_back({theirs ? actual_leaves[k].name : expected_leaves[k].name, expected_leaves[k].index,
                         actual_leaves[k].index});
      }
      std::ranges::sort(pairs, {}, &OutputPair::expected);
      return pairs;
    }
  }
  const auto list = [](const std::vector<Named>& leaves) {
    const std::span first(leaves.data(), std::min<std::size_t>(leaves.size(), 12));
    return text("{} ({}{})", counted(std::ssize(leaves), "output"),
                join(first, ", ", [](const Named& leaf) { return leaf.name; }),
                first.size() < leaves.size() ? ", ..." : "");
  };
  problem = text("the reference returns {}, and the candidate {}", list(expected_leaves), list(actual_leaves));
  return pairs;
}

}  // namespace twinrun
