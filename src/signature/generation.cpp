#include "signature/generation.h"

#include <algorithm>
#include <ranges>

#include "base/text.h"

namespace twinrun {

GenerationInputs GenerationInputs::unpack(const Inputs& inputs) {
  return {inputs.at(0), inputs.at(1), inputs.at(2), to_doubles(inputs.at(3)) | std::ranges::to<Shape>(),
          static_cast<std::int64_t>(to_doubles(inputs.at(4)).at(0))};
}

Inputs GenerationInputs::pack() const {
  return {input_ids, attention_mask, position_ids,
          from_doubles(DType::int64, {std::ssize(call_lengths)}, call_lengths | std::ranges::to<std::vector<double>>()),
          from_doubles(DType::int64, {}, std::array{static_cast<double>(token_stride)})};
}

std::string GenerationInputs::describe_call(std::int64_t position) const {
  std::size_t call = 0;
  for (; call + 1 < call_lengths.size() && position >= call_lengths[call]; ++call) position -= call_lengths[call];
  if (call == 0) return "the prefill";
  return text("call {} of {}, {}", call + 1, call_lengths.size(),
              call_lengths[call] == 1 ? "a decode step" : "a further chunk of the prefill");
}

bool is_generation(const std::vector<std::string>& input_names) {
  return std::ranges::equal(input_names, split("input_ids attention_mask position_ids call_lengths token_stride", ' '));
}

}  // namespace twinrun
