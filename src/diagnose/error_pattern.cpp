#include "diagnose/error_pattern.h"

#include <algorithm>
#include <cmath>

#include "base/text.h"

namespace twinrun {
namespace {

constexpr std::int64_t max_element_count = 1 << 24;

/// For flags that are set at one end only: "the last 5 columns". A few may be unset, where a wrong value is right by
/// chance.
std::string describe_end(const std::vector<bool>& is_wrong, std::string_view noun) {
  const auto size = std::ssize(is_wrong);
  const auto first = std::ranges::find(is_wrong, true) - is_wrong.begin();
  const auto end = size - (std::find(is_wrong.rbegin(), is_wrong.rend(), true) - is_wrong.rbegin());
  const auto count = std::ranges::count(is_wrong, true);
  if (count == 0 || 10 * count < 9 * (end - first) || (first == 0) == (end == size)) return {};
  return text("the {} {}", first == 0 ? "first" : "last",
              end - first == 1 ? std::string(noun) : counted(end - first, noun));
}

}  // namespace

std::string describe_error_pattern(const Tensor& actual, const Tensor& expected, double tolerance) {
  if (actual.shape() != expected.shape() || expected.rank() == 0 || expected.size() > max_element_count ||
      is_complex(expected.dtype()))
    return {};
  const std::vector<double> ours = to_doubles(expected);
  const std::vector<double> theirs = to_doubles(actual);
  const std::size_t column_count = expected.shape().back();
  const std::size_t row_count = expected.rank() > 1 ? expected.shape()[expected.rank() - 2] : 1;
  std::vector<bool> elements(ours.size());
  std::vector<bool> columns(column_count);
  std::vector<bool> rows(row_count);
  bool is_all_nan = true;
  for (std::size_t k = 0; k < ours.size(); ++k) {
    if (theirs[k] == ours[k] || std::abs(theirs[k] - ours[k]) <= tolerance || std::isnan(ours[k])) continue;
    elements[k] = columns[k % column_count] = rows[k / column_count % row_count] = true;
    is_all_nan &= std::isnan(theirs[k]);
  }
  const char* state = is_all_nan ? "NaN, as memory that is never written is here" : "wrong";
  if (const std::string end = expected.rank() > 1 ? describe_end(rows, "row") : "";
      !end.empty() && !std::ranges::contains(columns, false))
    return text("{} {} {}", end, end.ends_with('s') ? "are" : "is", state);
  for (const auto& [end, suffix] :
       {std::pair{describe_end(elements, "element"), ""}, {describe_end(columns, "column"), " of each row"}}) {
    if (!end.empty()) return text("{}{} {} {}", end, suffix, end.ends_with('s') ? "are" : "is", state);
  }
  return {};
}

}  // namespace twinrun
