#include "compare/statistics.h"

#include <algorithm>

namespace twinrun {
namespace {

bool comes_before(const Element& a, const Element& b, double Element::* error) {
  return RankedError{a.*error, a.position}.ranks_before({b.*error, b.position});
}

}  // namespace

double Statistics::rms_error() const { return count == 0 ? 0 : std::sqrt(squared_error / static_cast<double>(count)); }

void add_totals(Statistics& whole, const Statistics& part) {
  whole.count += part.count;
  add_pair_totals(whole, part);
}

void offer(Statistics& statistics, const Element& element) {
  if (statistics.worst_relative.position < 0 || comes_before(element, statistics.worst_relative, &Element::relative)) {
    statistics.worst_relative = element;
  }
  auto& worst = statistics.worst;
  const auto successor = std::ranges::find_if(
      worst, [&](const Element& other) { return !comes_before(other, element, &Element::absolute); });
  if (successor - worst.begin() == Statistics::kept ||
      (successor != worst.end() && successor->position == element.position))
    return;
  worst.insert(successor, element);
  if (worst.size() > Statistics::kept) worst.pop_back();
}

}  // namespace twinrun
