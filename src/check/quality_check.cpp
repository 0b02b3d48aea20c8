#include "check/quality_check.h"

#include "base/text.h"

namespace twinrun {
namespace {

/// The input that marks padding along the leading axes of `output`, as a tokenizer's attention mask does.
std::optional<Tensor> find_padding_mask(const Baseline& baseline, const Tensor& output) {
  const std::vector<std::string>& names = baseline.reference().input_names;
  for (std::size_t k = 0; k < names.size(); ++k) {
    const Tensor& input = baseline.trial().inputs[k];
    if (lower_case(names[k]).contains("mask") && !lower_case(names[k]).contains("padding") && is_exact(input.dtype()) &&
        input.rank() == 2 && output.rank() >= 2 &&
        std::ranges::equal(input.shape(), std::span(output.shape()).first(2)))
      return input;
  }
  return std::nullopt;
}

}  // namespace

void QualityCheck::observe(Baseline& baseline, const TrialComparison& comparison) {
  const Trial& trial = baseline.trial();
  // Generated inputs can be far from those that the model was calibrated for, so they count only if there are no
  // others.
  if (!has_given_inputs_) has_given_inputs_ = trial.is(Trial::given);
  if (!trial.is(*has_given_inputs_ ? Trial::given : Trial::typical) || !trial.history.empty()) return;
  for (const TrialComparison::Output& output : comparison.outputs) {
    if (output.actual_result < 0) continue;
    const Tensor expected = *as_tensor(baseline.results()[output.result].value);
    tallies_[output.name].add(*as_tensor(comparison.results[output.actual_result].value), expected,
                              find_padding_mask(baseline, expected));
  }
}

std::vector<Agreement> QualityCheck::list_agreements() const {
  std::vector<Agreement> agreements;
  for (const auto& [output, tally] : tallies_) agreements.push_back(tally.result(output));
  return agreements;
}

std::vector<std::string> QualityCheck::list_failed_gates() const {
  const std::vector<Agreement> agreements = list_agreements();
  if ((gates_.min_top1 || gates_.max_kl) && !agreements.empty() && std::ranges::none_of(agreements, &Agreement::k))
    throw UsageError(
        "--min-top1 and --max-kl need an output whose last axis has 2 elements or more, or an integer one");
  std::vector<std::string> messages;
  for (const Agreement& found : agreements) {
    const auto require = [&](const char* option, std::optional<double> limit, double sign, const char* figure,
                             double value) {
      if (limit && !(sign * value >= sign * *limit))
        messages.push_back(
            text("output \"{}\" has {} of {:.6g}, past {} {:g}", found.output, figure, value, option, *limit));
    };
    require("--min-cosine", gates_.min_cosine, 1, "a cosine", found.cosine);
    require("--min-snr", gates_.min_snr, 1, "a signal-to-noise ratio", found.signal_to_noise);
    if (found.k > 0) require("--min-top1", gates_.min_top1, 1, "a top-1 agreement", found.top_1);
    if (found.k > 0) require("--max-kl", gates_.max_kl, -1, "a KL divergence", found.kl_divergence);
  }
  return messages;
}

void QualityCheck::revoke_poor_outputs(Coverage& coverage) const {
  for (const auto& [output, tally] : tallies_) {
    const double share = tally.result(output).top_1;
    if (!gates_.min_top1 && tally.get_prediction_count() > 1 && share < 0.5) {
      coverage.revoke(
          text("output \"{}\"", output),
          text("the two sides agree on only {:.0f}% of its predictions. If that is enough, say so with --min-top1",
               100 * share));
    }
  }
}

}  // namespace twinrun
