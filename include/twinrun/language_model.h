#pragma once

#include <cstdint>
#include <vector>

namespace twinrun {

/// What the trials of a causal language model are planned from.
struct LanguageModel {
  std::int64_t vocabulary_size = 0;
  std::int64_t position_count = 0;  ///< The longest sequence that it takes. Zero if it declares none.
  std::vector<std::int64_t> boundaries =
      {};  ///< Lengths at which its computation changes, such as an attention window.
  std::vector<std::vector<std::int64_t>> prompts = {};  ///< As tokens.
  std::int64_t max_length = 0;                          ///< The longest sequence to try. Zero for the default.
};

}  // namespace twinrun
