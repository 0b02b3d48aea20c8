#pragma once

#include <map>

#include "reproduce/shrink.h"

namespace twinrun {

/// Says which of the user's weights and data a reproducer holds, as in "2 operators, with none of your weights or
/// data". `files` are its bytes as they are written.
std::string describe_contents(const Shrunk& shrunk, const std::map<std::string, std::string>& files);

}  // namespace twinrun
