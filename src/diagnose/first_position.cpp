#include "diagnose/first_position.h"

#include "base/text.h"
#include "twinrun/compare.h"

namespace twinrun {

std::string describe_first_position(const GenerationInputs& trial, const Tensor& actual, const Tensor& expected,
                                    double threshold) {
  if (expected.rank() != 3 || actual.shape() != expected.shape()) return {};
  for (std::int64_t position = 0; position < expected.shape()[1]; ++position) {
    const auto select = [&](const Tensor& logits) {
      return logits.as_strided({logits.shape()[0], 1, logits.shape()[2]}, logits.strides(),
                               position * logits.strides()[1]);
    };
    if (measure(select(actual), select(expected), {0, threshold, true}).mismatches > 0)
      return text("; first at position {}, in {}", position, trial.describe_call(position));
  }
  return {};
}

}  // namespace twinrun
