#include "trials/axis_inference.h"

#include <algorithm>
#include <bit>

#include "base/text.h"

namespace twinrun {
namespace {

using Locations = std::vector<DynamicAxis::Location>;

/// The most axes of one size among which each subset is tried.
constexpr std::size_t max_enumerated = 8;

/// The smallest set of `locations` that can change together, or none.
Locations find_smallest_group(const Locations& locations, const std::function<bool(const Locations&)>& can_change) {
  if (locations.size() > max_enumerated) {
    const auto single = std::ranges::find_if(locations, [&](const auto& location) { return can_change({location}); });
    return single != locations.end() ? Locations{*single} : (can_change(locations) ? locations : Locations{});
  }
  for (int count = 1; count <= std::ssize(locations); ++count) {
    for (unsigned members = 1; members < 1U << locations.size(); ++members) {
      if (std::popcount(members) != count) continue;
      Locations group;
      for (std::size_t k = 0; k < locations.size(); ++k) {
        if ((members >> k & 1) != 0) group.push_back(locations[k]);
      }
      if (can_change(group)) return group;
    }
  }
  return {};
}

}  // namespace

void infer_dynamic_axes(std::vector<InputSpec>& specs, const Inputs& example, const Profile& profile,
                        const std::function<bool(const Inputs&)>& accepts) {
  std::map<std::int64_t, Locations> by_size;
  for (std::size_t input = 0; input < example.size(); ++input) {
    std::vector<Axis>& axes = specs[input].axes.emplace();
    for (const std::int64_t size : example[input].shape()) {
      // An axis of size 1 is most often one to broadcast along.
      if (size > 1) by_size[size].emplace_back(input, axes.size());
      axes.push_back({size});
    }
  }
  for (auto& [size, locations] : by_size) {
    const auto can_change = [&](const Locations& group) {
      const AxisSet set{{{.locations = group, .size = size}}};
      return std::ranges::any_of(std::array{size + 1, 2 * size}, [&](std::int64_t other) {
        return accepts(resize_inputs(example, profile, set, {{0, other}}, 0));
      });
    };
    for (Locations group; !(group = find_smallest_group(locations, can_change)).empty();) {
      const std::string name = join(group, ", ", [&](const auto& location) {
        return text("{}[{}]", specs[location.first].name, location.second);
      });
      for (const auto& [input, axis] : group) specs[input].axes->at(axis) = {-1, name};
      std::erase_if(locations, [&](const auto& location) { return std::ranges::contains(group, location); });
    }
  }
}

}  // namespace twinrun
