#include "formats/node_order.h"

#include <queue>

#include "base/text.h"
#include "twinrun/error.h"

namespace twinrun {

std::vector<std::size_t> running_order(const Graph& graph) {
  const std::size_t count = graph.nodes.size();
  std::vector<int> producer(graph.values.size(), -1);
  for (std::size_t k = 0; k < count; ++k) {
    for (const int output : graph.nodes[k].outputs) {
      if (producer[output] >= 0) throw UsageError(text("two of its nodes write \"{}\"", graph.values[output].name));
      producer[output] = static_cast<int>(k);
    }
  }
  std::vector<std::vector<std::size_t>> consumers(count);
  std::vector<int> waiting(count);
  std::priority_queue<std::size_t, std::vector<std::size_t>, std::greater<>> ready;
  for (std::size_t k = 0; k < count; ++k) {
    for (const int input : graph.nodes[k].inputs) {
      if (producer[input] < 0) continue;
      consumers[producer[input]].push_back(k);
      ++waiting[k];
    }
    if (waiting[k] == 0) ready.push(k);
  }
  std::vector<std::size_t> order;
  while (!ready.empty()) {
    order.push_back(ready.top());
    ready.pop();
    for (const std::size_t consumer : consumers[order.back()]) {
      if (--waiting[consumer] == 0) ready.push(consumer);
    }
  }
  if (order.size() < count) throw UsageError("its nodes form a cycle");
  return order;
}

}  // namespace twinrun
