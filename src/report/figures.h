#pragma once

#include "report/markup.h"
#include "twinrun/report.h"

// The figures of the HTML page, as inline SVG. Each is empty where there is nothing to draw.

namespace twinrun {

/// Each node's own error against its depth, over the band that rounding allows.
Markup depth_figure(const std::vector<Level>& levels);
Markup graph_figure(const std::vector<Neighbor>& neighbours);
Markup histogram_figure(const ErrorMap& map);
Markup heat_figure(const ErrorMap& map);

}  // namespace twinrun
