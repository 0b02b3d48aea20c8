#include "report/figures.h"

#include <algorithm>
#include <cmath>

#include "base/text.h"

namespace twinrun {
namespace {

Markup svg(double width, double height, const Markup& content) {
  return markup(R"(<svg viewBox="0 0 {0:.0f} {1:.0f}" width="{0:.0f}" role="img">{2}</svg>)", width, height, content);
}

Markup label(double x, double y, std::string_view anchor, std::string_view words) {
  return markup(R"(<text x="{:.1f}" y="{:.1f}" text-anchor="{}">{}</text>)", x, y, anchor, words);
}

Markup box(double x, double y, double width, double height, const Markup& attributes, std::string_view hint) {
  return markup(R"(<rect x="{:.1f}" y="{:.1f}" width="{:.1f}" height="{:.1f}" {}><title>{}</title></rect>)", x, y,
                width, height, attributes, hint);
}

/// The end of a long name, which is the part that tells it from others.
std::string shortened(const std::string& name, std::size_t most) {
  if (name.size() <= most) return name;
  std::size_t start = name.size() - most + 1;
  while (start < name.size() && (name[start] & 0xc0) == 0x80) ++start;
  return "\u2026" + name.substr(start);
}

}  // namespace

Markup depth_figure(const std::vector<Level>& levels) {
  if (levels.size() < 2) return {};
  constexpr double width = 900, height = 250, left = 50, top = 24, bottom = height - 34;
  double least = HUGE_VAL;
  double most = 0;
  for (const Level& level : levels) {
    for (const double value : {level.error, level.noise}) {
      if (std::isnormal(value)) std::tie(least, most) = std::pair(std::min(least, value), std::max(most, value));
    }
  }
  const int high = most > 0 ? static_cast<int>(std::floor(std::log10(most))) + 1 : 0;
  const int low = most > 0 ? std::max(high - 20, static_cast<int>(std::floor(std::log10(least))) - 1) : -8;
  const auto x = [&](std::size_t k) {
    return left + ((width - left - 12) * static_cast<double>(k) / static_cast<double>(levels.size() - 1));
  };
  const auto y = [&](double value) {
    return bottom - ((bottom - top) *
                     std::clamp((std::log10(std::isnan(value) ? HUGE_VAL : value) - low) / (high - low), 0.0, 1.0));
  };

  Markup band = markup("M{:.1f} {:.1f}", x(0), bottom);
  Markup line;
  Markup marks;
  for (std::size_t k = 0; k < levels.size(); ++k) {
    const Level& level = levels[k];
    band += markup("L{:.1f} {:.1f}", x(k), y(level.noise));
    line += markup("{}{:.1f} {:.1f}", k == 0 ? 'M' : 'L', x(k), y(level.error));
    if (!level.is_culprit) continue;
    const bool on_right = 2 * k > levels.size();
    marks += markup(R"(<circle class="culprit" cx="{:.1f}" cy="{:.1f}" r="5"/>)", x(k), y(level.error));
    marks += label(x(k) + (on_right ? -10 : 10), y(level.error) - 4, on_right ? "end" : "start",
                   text("{} {}", level.op, shortened(level.node, 48)));
  }
  Markup content = markup(R"(<path class="band" d="{}L{:.1f} {:.1f}Z"/>)", band, x(levels.size() - 1), bottom);
  for (int decade = low; decade <= high; decade += 1 + ((high - low) / 9)) {
    const double at = y(std::pow(10.0, decade));
    content += markup(R"(<path class="grid" d="M{} {:.1f}H{}"/>)", left, at, width - 12) +
               label(left - 6, at + 4, "end", text("1e{}", decade));
  }
  content += label(left, height - 14, "start", "first") + label(width - 12, height - 14, "end", "last") +
             label(width / 2, height - 14, "middle", counted(std::ssize(levels), "value"));
  return svg(width, height, markup(R"({}<path class="line" d="{}"/>{})", content, line, marks));
}

Markup graph_figure(const std::vector<Neighbor>& neighbours) {
  if (neighbours.empty()) return {};
  constexpr double width = 170, height = 38, across = width + 16, down = height + 22;
  std::vector<std::pair<int, int>> places;  // Row, and place in the row.
  std::map<int, int> rows;
  for (const Neighbor& neighbor : neighbours) {
    int row = 0;
    for (const int input : neighbor.inputs) row = std::max(row, places.at(input).first + 1);
    places.emplace_back(row, rows[row]++);
  }
  const int widest = std::ranges::max_element(rows, {}, &std::pair<const int, int>::second)->second;
  const auto x = [&](std::size_t k) {
    return 40 + (across * (places[k].second + ((widest - rows[places[k].first] + 1) / 2.0)));
  };
  const auto y = [&](std::size_t k) { return 4 + (down * places[k].first); };
  Markup edges;
  Markup nodes;
  for (std::size_t k = 0; k < neighbours.size(); ++k) {
    const Neighbor& node = neighbours[k];
    for (const int input : node.inputs) {
      // An edge that skips rows bows out past them.
      const double bow = places[k].first - places[input].first > 1 ? width * 0.85 : 0;
      edges += markup(R"(<path class="edge" d="M{:.1f} {:.1f}C{:.1f} {:.1f} {:.1f} {:.1f} {:.1f} {:.1f}"/>)", x(input),
                      y(input) + height, x(input) + bow, y(input) + height + 11, x(k) + bow, y(k) - 11, x(k), y(k));
    }
    nodes +=
        box(x(k) - (width / 2), y(k), width, height,
            node.is_culprit ? markup(R"(rx="6" class="node blamed")") : markup(R"(rx="6" class="node")"), node.node);
    nodes += label(x(k), y(k) + 16, "middle", shortened(node.op, 24)) +
             label(x(k), y(k) + 31, "middle", shortened(node.node, 24));
  }
  return svg(80 + (across * widest), (down * static_cast<double>(rows.size())) - 14, edges + nodes);
}

Markup histogram_figure(const ErrorMap& map) {
  if (map.histogram.empty()) return {};
  constexpr double width = 430, height = 190, bottom = height - 22;
  const auto count = static_cast<double>(map.histogram.size());
  const double tallest = std::log1p(static_cast<double>(std::max<std::int64_t>(1, std::ranges::max(map.histogram))));
  Markup content;
  for (int k = 0; k < std::ssize(map.histogram); ++k) {
    const bool is_last = k + 1 == std::ssize(map.histogram);
    const std::string name = k == 0 ? "exact" : (is_last ? "NaN" : text("1e{}", map.lowest_decade + k - 1));
    const double bar = (bottom - 16) * std::log1p(static_cast<double>(map.histogram[k])) / tallest;
    const double middle = width * (k + 0.5) / count;
    content += box(middle - (0.42 * width / count), bottom - bar, 0.84 * width / count, bar, markup(R"(class="bar")"),
                   text("{}: {}", name, map.histogram[k]));
    if (count <= 10 || k % 2 == 0) content += label(middle, height - 6, "middle", name);
    if (count <= 10 && map.histogram[k] > 0)
      content += label(middle, bottom - bar - 4, "middle", text("{}", map.histogram[k]));
  }
  return svg(width, height, content);
}

Markup heat_figure(const ErrorMap& map) {
  if (map.cells.empty() || map.columns <= 0) return {};
  const std::int64_t rows = std::ssize(map.cells) / map.columns;
  const double across = std::min(40.0, 430.0 / static_cast<double>(map.columns));
  const double down = std::min(40.0, 190.0 / static_cast<double>(rows));
  double largest = 0;
  for (const double cell : map.cells) largest = std::max(largest, std::isfinite(cell) ? cell : 0);
  const double width = across * static_cast<double>(map.columns);
  const double height = down * static_cast<double>(rows);
  Markup content = box(0, 0, width, height, markup(R"(class="node")"), "");
  for (std::int64_t k = 0; k < std::ssize(map.cells); ++k) {
    const double shade = std::isfinite(map.cells[k]) ? std::sqrt(map.cells[k] / largest) : 1;
    if (!(shade > 0.01)) continue;
    const auto [row, column] = std::div(k, map.columns);
    content += box(across * static_cast<double>(column), down * static_cast<double>(row), across, down,
                   markup(R"(class="culprit" opacity="{:.2f}")", shade), text("{:.2g}", map.cells[k]));
  }
  return svg(width, height, content);
}

}  // namespace twinrun
