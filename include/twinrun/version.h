#pragma once

#include <string_view>

namespace twinrun {

std::string_view version();

}  // namespace twinrun
