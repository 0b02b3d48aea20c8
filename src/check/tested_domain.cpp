#include "check/tested_domain.h"

#include <ranges>

#include "base/text.h"

namespace twinrun {

void TestedDomain::add(const Trial& trial, const std::vector<DynamicAxis>& axes) {
  for (const DynamicAxis& axis : axes | std::views::take(max_varied)) {
    const auto [input, index] = axis.locations[0];
    if (index >= trial.inputs[input].rank()) continue;
    const std::int64_t size = trial.inputs[input].shape()[index];
    auto& [smallest, largest] = sizes_.try_emplace(axis.label, size, size).first->second;
    smallest = std::min(smallest, size);
    largest = std::max(largest, size);
  }
  if (trial.growth <= 1e4) growth_ = std::max(growth_, trial.growth);
  call_count_ = std::max(call_count_, trial.history.size() + 1);
  has_special_values_ |= trial.is(Trial::special) && !trial.is(Trial::new_shape) && trial.growth == 1;
  has_other_layouts_ |= trial.is(Trial::undeclared) && !trial.earlier_dtype;
}

std::string TestedDomain::describe() const {
  std::vector<std::string> parts;
  for (const auto& [label, range] : sizes_) parts.push_back(text("{} from {} to {}", label, range.first, range.second));
  if (parts.empty()) parts.emplace_back("fixed shapes");
  if (growth_ > 1) parts.push_back(text("values up to {:g} times the example's", growth_));
  if (has_special_values_) parts.emplace_back("NaN and infinities");
  if (has_other_layouts_) parts.emplace_back("other strides");
  if (call_count_ > 1) parts.push_back(text("{} calls in a sequence", call_count_));
  return join(parts, "; ");
}

}  // namespace twinrun
