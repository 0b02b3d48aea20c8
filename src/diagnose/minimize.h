#pragma once

#include <algorithm>
#include <vector>

namespace twinrun {

/// Drops runs of items, long ones first, while `holds` stays true of the rest. `holds` must be true of all the
/// items, and is asked `budget` times at most.
template <class Item, class Holds>
std::vector<Item> minimize(std::vector<Item> items, int budget, Holds holds) {
  for (std::size_t run = (items.size() + 1) / 2; run > 0; run = run == 1 ? 0 : (std::min(run, items.size()) + 1) / 2) {
    // From the end, as what comes after a fault is what most surely can go.
    for (std::size_t end = items.size(); end > 0 && budget > 0;) {
      const std::size_t start = end - std::min(run, end);
      std::vector<Item> rest(items.begin(), items.begin() + start);
      rest.insert(rest.end(), items.begin() + end, items.end());
      if (!rest.empty()) {
        --budget;
        if (holds(rest)) items = std::move(rest);
      }
      end = start;
    }
  }
  return items;
}

}  // namespace twinrun
