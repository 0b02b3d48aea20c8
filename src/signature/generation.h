#pragma once

#include "twinrun/runner.h"

namespace twinrun {

/// The inputs of a generation trial. A side passes the tokens to its model in several calls, keeps its own cache
/// between them, and returns the logits of all positions, with zeros at the padded ones.
struct GenerationInputs {
  Tensor input_ids, attention_mask, position_ids;  ///< Each of shape [batch, length].
  std::vector<std::int64_t> call_lengths;          ///< How many positions each call takes.
  std::int64_t token_stride = 1;                   ///< The logit of every such token is returned.

  static GenerationInputs unpack(const Inputs& inputs);
  Inputs pack() const;
  /// As in "call 3 of 4, which decodes one token".
  std::string describe_call(std::int64_t position) const;
};

/// Whether inputs of these names are packed GenerationInputs.
bool is_generation(const std::vector<std::string>& input_names);

}  // namespace twinrun
