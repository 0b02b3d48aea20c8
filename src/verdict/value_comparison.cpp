#include "verdict/value_comparison.h"

#include <cmath>

#include "base/text.h"
#include "compare/agreement.h"

namespace twinrun {
namespace {

using Weakness = TrialComparison::Weakness;

bool holds_infinity(const Value& value, double sign) {
  const std::optional<Tensor> tensor = as_tensor(value);
  return tensor && measure(*tensor, *tensor, {0, 0, true}).expected_infinities > 0 &&
         std::ranges::contains(to_doubles(*tensor), sign * HUGE_VAL);
}

class ValueComparer {
 public:
  ValueComparer(Baseline& baseline, const ResultPair& pair, const TolerancePolicy& policy)
      : baseline_(baseline),
        trial_(baseline.trial()),
        pair_(pair),
        policy_(policy),
        estimator_(baseline.get_estimator(
            get_bound_precision(baseline.get_result(pair.expected_result).value, policy.precision),
            policy.weight_bits)),
        bound_(estimator_.get_bound(pair.expected_result)) {}

  ValueComparison run() {
    const std::optional<Tolerance> given = get_given_tolerance();
    const bool is_quantized = policy_.precision == DType::int8;
    if (given) assess_literally(*given);
    // A tolerance that was chosen for the user's inputs is no reason to reject rounding on others.
    const bool is_literal =
        given && (found_.mismatch_count == 0 || trial_.is(Trial::given) || policy_.exact || is_quantized);
    if (!is_literal) is_quantized ? assess_quantized() : assess_against_bounds();

    ValueComparison result{{pair_.name, pair_.expected_result, pair_.actual_result, found_.statistics.max_absolute,
                            bound_.noise(), bound_.signal(),
                            is_literal ? given->atol : std::min(bound_.tolerance().atol, bound_.signal() / 4)}};
    if (is_quantized && !is_literal) result.output.bound = 2 * result.output.error;
    if (found_.mismatch_count == 0) {
      find_weakness(result.output, is_literal ? given : std::nullopt);
      if (!is_literal && !is_quantized) result.output.rounding = describe_rounding();
    }
    if (found_.mismatch_count > 0 || waiver_ != WaiverKind::none)
      result.mismatch = create_mismatch(is_literal ? given : std::nullopt);
    return result;
  }

 private:
  /// The user's tolerance for an output, if there is one. On other inputs than theirs, atol grows with the output.
  std::optional<Tolerance> get_given_tolerance() const {
    if (policy_.exact) return Tolerance{0, 0, true};
    const std::optional<double> rtol = policy_.rtol.of(pair_.name);
    const std::optional<double> atol = policy_.atol.of(pair_.name);
    // An argmax that is one off is not nearly right, so only a tolerance that names it applies to an exact output.
    const bool is_named = policy_.rtol.named.contains(pair_.name) || policy_.atol.named.contains(pair_.name);
    if ((!rtol && !atol) || (is_exact(bound_.expected().dtype()) && !is_named)) return std::nullopt;
    const auto usual = policy_.usual_signal.find(pair_.expected_result);
    const bool scales = !trial_.is(Trial::given) && usual != policy_.usual_signal.end() && usual->second > 0;
    return Tolerance{rtol.value_or(0), atol.value_or(0) * (scales ? std::max(1.0, bound_.signal() / usual->second) : 1),
                     true};
  }

  void assess_literally(const Tolerance& tolerance) {
    found_ = {measure(pair_.actual, bound_.expected(), tolerance)};
    found_.mismatch_count = found_.statistics.mismatches;
    if (policy_.exact && found_.mismatch_count == 0 && !has_same_bits(pair_.actual, bound_.expected()))
      found_.mismatch_count = 1;
  }

  bool has_quantized_bounds() const {
    return !policy_.is_audited && (baseline_.is_recorded() || baseline_.reference().has_graph());
  }

  /// Inputs that a quantizer was not calibrated for may be clipped, so only given ones are held to its noise.
  void assess_quantized() {
    if (has_quantized_bounds() && trial_.is(Trial::given)) return assess_against_bounds();
    assess_literally({0, std::numeric_limits<double>::max(), true});
    const bool is_usual = trial_.is(Trial::typical | Trial::new_shape) && !trial_.is(Trial::special);
    if (has_quantized_bounds() && is_usual &&
        moments_of(pair_.actual, bound_.expected()).signal_to_noise() < min_useful_decibels)
      return assess_against_bounds();
    // An integer has no NaN, so a quantized model gives some number where the reference gives none.
    if (found_.statistics.expected_nans + found_.statistics.expected_infinities > 0 && !trial_.is(Trial::given))
      found_.mismatch_count = 0;
  }

  void assess_against_bounds() {
    const bool is_generated = !trial_.is(Trial::given);
    ErrorBound::Waivers waivers;
    if (policy_.allows_waivers) {
      waivers = {is_generated, is_generated, is_generated, is_generated || is_exact(bound_.expected().dtype())};
    }
    found_ = bound_.assess(pair_.actual, waivers);
    // An infinity that the example's output holds too is an ordinary value, such as a masked logit.
    if (const Baseline* example = baseline_.get_example(); example != nullptr && found_.non_finite_count > 0) {
      waivers.plus_infinity = !holds_infinity(example->get_result(pair_.expected_result).value, 1);
      waivers.minus_infinity = !holds_infinity(example->get_result(pair_.expected_result).value, -1);
      found_ = bound_.assess(pair_.actual, waivers);
    }
    if (found_.mismatch_count > 0 && pair_.is_random && pair_.is_random()) return;
    // The witness of a tie takes a fraction of the time of the runs that could explain so wide a gap.
    if (found_.statistics.max_absolute > 1024 * bound_.tolerance().atol) apply_waivers(waivers, {WaiverKind::tie});
    // Perturbing NaN or an infinity shows nothing, so there the waivers come first.
    if (trial_.is(Trial::special)) apply_waivers(waivers, {WaiverKind::unspecified_nan, WaiverKind::overflow});
    while (found_.mismatch_count > 0) {
      const Statistics& statistics = found_.statistics;
      if (!estimator_.refine(statistics.nonfinite_mismatches > 0 ? HUGE_VAL
                                                                 : statistics.max_absolute / bound_.tolerance().atol))
        break;
      found_ = bound_.assess(pair_.actual, waivers);
    }
    apply_waivers(waivers, {witnessed_waiver_kinds.begin(), witnessed_waiver_kinds.end()});
    if (found_.mismatch_count > 0) waiver_ = WaiverKind::none;
    if (found_.mismatch_count > 0 || waiver_ != WaiverKind::none) return;
    if (found_.non_finite_count > 0) waiver_ = WaiverKind::non_finite_reference;
    if (found_.unstable_count > 0)
      waiver_ = is_exact(bound_.expected().dtype()) ? WaiverKind::tie : WaiverKind::ill_conditioning;
  }

  void apply_waivers(ErrorBound::Waivers& waivers, const std::vector<WaiverKind>& kinds) {
    for (const WaiverKind kind : kinds) {
      if (found_.mismatch_count == 0 || !policy_.allows_waivers) return;
      const WaiverTable& table = baseline_.get_waivers(kind);
      const auto waiver = table.find(pair_.expected_result);
      if (waiver == table.end() || !waiver->second.bounds) continue;
      waivers.bounds = merge_bounds(waivers.bounds, *waiver->second.bounds);
      const std::int64_t count_before = found_.mismatch_count;
      found_ = bound_.assess(pair_.actual, waivers);
      if (found_.mismatch_count < count_before) waiver_ = kind;
    }
  }

  void find_weakness(TrialComparison::Output& output, const std::optional<Tolerance>& given) const {
    const Statistics& statistics = found_.statistics;
    const double signal = bound_.signal();
    const auto set_weakness = [&](Weakness weakness, std::string reason) {
      output.weakness = weakness;
      output.weakness_reason = std::move(reason);
    };
    if (statistics.expected_nans == statistics.count) return set_weakness(Weakness::only_nan, "holds only NaN");
    if (given && signal > 0 && given->atol >= signal * (1 - given->rtol))
      return set_weakness(Weakness::wide_tolerance,
                          text("is at most {:.2g}, so zeros would pass the given tolerance too", signal));
    if (given) return;
    if (policy_.precision == DType::int8 && !policy_.is_audited && !has_quantized_bounds())
      return set_weakness(Weakness::wide_bound,
                          "is quantized, and the reference shows no operators from which to tell noise from a fault. "
                          "Give rtol and atol");
    const bool is_wide = statistics.max_absolute > 0 && bound_.is_wide();
    if (is_wide || (2 * found_.jump_count > statistics.count && waiver_ == WaiverKind::none)) {
      return set_weakness(
          Weakness::wide_bound,
          text("is mostly noise: rounding alone moves the reference by {:.2g}, and it is at most {:.2g}",
               bound_.noise(), signal));
    }
    if (2 * (found_.waived_count + found_.unstable_count + found_.non_finite_count) > statistics.count)
      set_weakness(Weakness::mostly_waived, text("differs in most elements, which are waived ({})", name(waiver_)));
  }

  std::string describe_rounding() {
    if (waiver_ != WaiverKind::none) return {};
    if (found_.jump_count > 0) {
      return text("{} differs in {}, where last-bit changes move the reference as far", pair_.subject,
                  counted(found_.jump_count, "element"));
    }
    const double ratio = found_.statistics.max_absolute / estimator_.get_own_noise(pair_.expected_result);
    const std::optional<Node>& node = estimator_.get_roughest_node();
    if (!node || policy_.precision || !(ratio > last_bit_margin) || std::isinf(ratio)) return {};
    return text(
        "{} is off by {:.2g}, {:.0f} times the reference's own error; another order or method of rounding "
        "explains that, most of all in {}{}",
        pair_.subject, found_.statistics.max_absolute, ratio, node->op,
        node->source.empty() ? "" : " at " + node->source);
  }

  Mismatch create_mismatch(const std::optional<Tolerance>& given) const {
    const Statistics& statistics = found_.statistics;
    Mismatch mismatch{Finding::Kind::value,
                      describe_mismatch(pair_.subject, found_, bound_),
                      pair_.name,
                      static_cast<int>(pair_.expected_result),
                      pair_.actual_result,
                      statistics,
                      bound_.expected().shape(),
                      bound_.noise(),
                      bound_.signal()};
    if (given && statistics.nonfinite_mismatches == 0) {
      mismatch.message = statistics.mismatches == 0
                             ? pair_.subject + " has equal values in other bits, as with 0 and -0"
                             : text("{} is off by {:.2g}, past rtol {:g} and atol {:g} ({} of {})", pair_.subject,
                                    statistics.max_absolute, given->rtol, given->atol, statistics.mismatches,
                                    counted(statistics.count, "element"));
    }
    if (statistics.nonfinite_mismatches == 0 && bound_.signal() > 0)
      mismatch.strength = std::min(1.0, statistics.max_absolute / bound_.signal());
    mismatch.waiver = waiver_;
    mismatch.element_count = std::max<std::int64_t>(
        1, waiver_ == WaiverKind::none ? found_.mismatch_count
                                       : found_.waived_count + found_.unstable_count + found_.non_finite_count);
    mismatch.is_near_tie = waiver_ == WaiverKind::tie && found_.waived_count == 0 &&
                           !baseline_.get_waivers(WaiverKind::tie).contains(pair_.expected_result);
    return mismatch;
  }

  Baseline& baseline_;
  const Trial& trial_;
  const ResultPair& pair_;
  const TolerancePolicy& policy_;
  BoundEstimator& estimator_;
  const ErrorBound& bound_;
  ErrorBound::Assessment found_;
  WaiverKind waiver_ = WaiverKind::none;
};

}  // namespace

ValueComparison compare_values(Baseline& baseline, const ResultPair& pair, const TolerancePolicy& policy) {
  return ValueComparer(baseline, pair, policy).run();
}

std::optional<DType> get_bound_precision(const Value& expected, std::optional<DType> candidate_precision) {
  // A Python float is a double, but most hold the result of float32 arithmetic.
  if (expected.get_if<double>() != nullptr) return candidate_precision.value_or(DType::float32);
  if (candidate_precision == DType::int8) return candidate_precision;
  const auto* tensor = expected.get_if<Tensor>();
  const bool is_coarser = tensor != nullptr && is_low_precision(tensor->dtype()) &&
                          epsilon(tensor->dtype()) > epsilon(candidate_precision.value_or(DType::float32));
  return is_coarser ? real_part(tensor->dtype()) : candidate_precision;
}

std::string describe_mismatch(const std::string& subject, const ErrorBound::Assessment& found,
                              const ErrorBound& bound) {
  const Statistics& statistics = found.statistics;
  if (found.gain != 0)
    return text("{} is {:.4g} times the reference's on average, and rounding has no such bias", subject,
                1 + found.gain);
  if (found.bias != 0)
    return text("{} is {:+.3g} from the reference's on average, and rounding has no such bias", subject, found.bias);
  if (found.channel) return text("in {}, {}", subject, describe(*found.channel));
  if (statistics.mismatches == 0)
    return text("{} is off by {:.2g} in the root mean square, which is more than rounding explains", subject,
                statistics.rms_error());
  const std::string share = text("{} of {}", statistics.mismatches, counted(statistics.count, "element"));
  if (statistics.nonfinite_mismatches > 0 || bound.noise() == 0) {
    const Element& worst = statistics.worst.front();
    const auto show = [](double value) { return std::isnan(value) ? "NaN" : text("{:.9g}", value); };
    return text("{} is {} instead of {} at [{}] ({})", subject, show(worst.actual), show(worst.expected),
                join(unravel(worst.position, bound.expected().shape())), share);
  }
  if (statistics.max_absolute <= bound.tolerance().atol)
    return text("{} is off by up to {:.2g}, in elements whose own rounding noise is far less ({})", subject,
                statistics.max_absolute, share);
  const double ratio = statistics.max_absolute / bound.noise();
  return text("{} is off by {:.2g}, {} times its rounding noise ({})", subject, statistics.max_absolute,
              ratio < 1e6 ? text("{:.0f}", ratio) : text("{:.1e}", ratio), share);
}

}  // namespace twinrun
