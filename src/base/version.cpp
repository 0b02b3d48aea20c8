#include "twinrun/version.h"

namespace twinrun {

std::string_view version() { return TWINRUN_VERSION; }

}  // namespace twinrun
