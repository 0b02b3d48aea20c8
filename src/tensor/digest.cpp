#include "tensor/digest.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "base/text.h"

namespace twinrun {

std::string digest(const Value& tree) {
  XXH3_state_t state{};
  XXH3_128bits_reset(&state);
  const auto add = [&](std::string_view bytes) {
    const std::size_t size = bytes.size();
    XXH3_128bits_update(&state, &size, sizeof size);
    if (size > 0) XXH3_128bits_update(&state, bytes.data(), size);
  };
  for (const Leaf& leaf : flatten(tree)) {
    const Value value = scalar_to_tensor(leaf.value);
    add(leaf.path);
    add(describe(value));
    if (const auto* tensor = value.get_if<Tensor>()) add(tensor->to({}).contiguous().bytes());
  }
  const XXH128_hash_t hash = XXH3_128bits_digest(&state);
  return text("{:016x}{:016x}", hash.high64, hash.low64);
}

}  // namespace twinrun
