#include "formats/fields.h"

namespace twinrun {

std::vector<std::string> split_field_names(std::string list) {
  std::erase(list, ' ');
  return split(list, ',');
}

}  // namespace twinrun
