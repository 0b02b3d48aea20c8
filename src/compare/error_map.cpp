#include "compare/error_map.h"

#include <algorithm>
#include <array>
#include <map>

#include "base/files.h"
#include "compare/statistics.h"
#include "tensor/elements.h"

namespace twinrun {

ErrorMap error_map(const Tensor& actual, const Tensor& expected, const Statistics& found) {
  if (expected.size() == 0) return {};
  constexpr std::int64_t run = 256;
  constexpr std::int64_t max_runs = 1024;
  constexpr int max_decades = 16;
  const std::int64_t width = expected.rank() == 0 ? 1 : expected.shape().back();
  const std::int64_t height = expected.size() / width;
  const std::int64_t rows = std::min<std::int64_t>(height, 32);
  ErrorMap map{.columns = std::min<std::int64_t>(width, 64)};
  map.cells.resize(rows * map.columns);
  const auto mark = [&](std::int64_t position, double error) {
    double& cell =
        map.cells[(position / width * rows / height * map.columns) + (position % width * map.columns / width)];
    cell = std::max(cell, error);
  };

  // The real parts, for complex tensors.
  const auto get_real_parts = [](const Tensor& tensor) {
    return tensor.as_real().as_strided(tensor.shape(), tensor.strides());
  };
  const std::array sides{get_real_parts(actual), get_real_parts(expected)};
  std::int64_t exact = 0;
  std::int64_t nonfinite = 0;
  std::map<int, std::int64_t> decades;
  const std::int64_t stride = std::max(run, (expected.size() / max_runs) | 1);
  // A device is read in one batch, and a mapped file one run at a time, so that its pages can be released.
  const bool is_on_host = actual.device().is_cpu() && expected.device().is_cpu();
  std::vector<std::int64_t> indices;
  for (std::int64_t start = 0; start < expected.size(); start += stride) {
    for (std::int64_t k = start; k < std::min(start + run, expected.size()); ++k) indices.push_back(k);
    if (!is_on_host && start + stride < expected.size()) continue;
    const std::array values{get_elements(sides[0], indices), get_elements(sides[1], indices)};
    for (std::size_t k = 0; k < indices.size(); ++k) {
      const double error = gap(values[0][k], values[1][k]);
      mark(indices[k], error);
      if (std::isfinite(error) && error > 0) {
        ++decades[static_cast<int>(std::floor(std::log10(error)))];
      } else {
        ++(error == 0 ? exact : nonfinite);
      }
    }
    indices.clear();
    for (const Tensor* side : {&actual, &expected}) {
      if (side->is_contiguous()) release_pages(side->data() + (start * item_size(side->dtype())), 1);
    }
  }
  for (const Element& element : found.worst) mark(element.position, gap(element.actual, element.expected));

  const int highest = decades.empty() ? -1 : decades.rbegin()->first;
  map.lowest_decade = decades.empty() ? 0 : std::max(decades.begin()->first, highest - max_decades + 1);
  map.histogram.resize(highest - map.lowest_decade + 3);
  for (const auto& [decade, count] : decades) map.histogram[1 + std::max(decade - map.lowest_decade, 0)] += count;
  map.histogram.front() = exact;
  map.histogram.back() = nonfinite;
  return map;
}

}  // namespace twinrun
