#pragma once

#include <array>
#include <map>
#include <optional>

#include "twinrun/tensor.h"

namespace twinrun {

/// Why elements that are outside their error bounds are no fault. docs/method.md gives the witness of each.
enum class WaiverKind : std::uint8_t {
  none,
  non_finite_reference,
  unspecified_nan,
  tie,
  overflow,
  ill_conditioning,
  empty_input,
};
std::string_view name(WaiverKind kind);

/// The kinds whose witness takes further runs of the reference.
inline constexpr std::array witnessed_waiver_kinds{WaiverKind::unspecified_nan, WaiverKind::overflow, WaiverKind::tie,
                                                   WaiverKind::ill_conditioning, WaiverKind::empty_input};

struct Waiver {
  /// For each element of the real view, the error that is waived. It is infinite where any value is.
  std::optional<Tensor> bounds = {};
  bool covers_shape = false;
};
/// By the index of a baseline's result.
using WaiverTable = std::map<std::size_t, Waiver>;

class Baseline;

/// Runs the reference with other results at the nodes where `kind` leaves them open, and waives the elements that
/// move.
WaiverTable find_waivers(Baseline& baseline, WaiverKind kind);

/// The larger of two bounds in each element.
Tensor merge_bounds(const std::optional<Tensor>& first, const Tensor& second);

}  // namespace twinrun
