#pragma once

#include "twinrun/value.h"

namespace twinrun {

/// 32 hex digits that change with anything in a tree, its tensors' elements included.
std::string digest(const Value& tree);

}  // namespace twinrun
