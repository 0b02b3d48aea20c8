#include "diagnose/kernel.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/text.h"
#include "compare/agreement.h"
#include "diagnose/error_pattern.h"
#include "tensor/layout.h"

namespace twinrun {
namespace {

constexpr std::int64_t max_tile_size = 1024, max_grown_element_count = 1 << 22;

/// The first `size` slices along an axis, repeated if there are fewer, with the other strides kept where they can be.
Tensor resize_axis(const Tensor& tensor, std::size_t axis, std::int64_t size) {
  Shape shape = tensor.shape();
  const std::int64_t old_size = std::exchange(shape[axis], size);
  if (size <= old_size) return tensor.is_contiguous() ? tensor.cropped(shape).clone() : tensor.cropped(shape);
  const Tensor result(tensor.dtype(), shape, tensor.device());
  for (std::int64_t start = 0; start < size; start += old_size) {
    shape[axis] = std::min(old_size, size - start);
    result.as_strided(shape, result.strides(), start * result.strides()[axis]).copy_from(tensor.cropped(shape));
  }
  return result;
}

class KernelDiagnoser {
 public:
  KernelDiagnoser(const Failure& failure, const std::vector<DynamicAxis>& axes,
                  const std::function<std::shared_ptr<Baseline>(const Trial&)>& create_baseline)
      : failure_(failure),
        mismatch_(failure.comparison.mismatches.front()),
        axes_(axes),
        create_baseline_(create_baseline),
        trial_(failure.baseline.trial()) {
    trial_.number = -1;
  }

  KernelDiagnosis run() {
    std::vector<std::string> parts;
    if (mismatch_.kind == Finding::Kind::value && mismatch_.expected_result >= 0) {
      const Tensor actual = *as_tensor(failure_.comparison.results[mismatch_.actual_result].value);
      const Tensor expected = *as_tensor(failure_.baseline.results()[mismatch_.expected_result].value);
      parts.push_back(describe_error_pattern(actual, expected, 16 * mismatch_.noise));
      if (parts.back().empty()) parts.back() = describe_accuracy(actual, expected);
    }
    if (trial_.history.empty()) {
      parts.push_back(simplify_layout());
      for (const DynamicAxis& axis : axes_) shrink(axis);
      for (const DynamicAxis& axis : axes_) parts.push_back(describe_passing_sizes(axis));
    }
    const Inputs& original = failure_.baseline.trial().inputs;
    if (!std::ranges::equal(trial_.inputs, original, {}, &Tensor::shape, &Tensor::shape))
      parts.push_back("the smallest inputs that fail are " +
                      join(trial_.inputs, ", ", [](const Tensor& input) { return describe(input); }));
    std::erase(parts, "");
    return {join(parts, "; "), trial_};
  }

 private:
  /// Empty if the reference rejects the trial, or the candidate fails in another way.
  std::optional<bool> fails(const Trial& trial) const {
    const std::shared_ptr<Baseline> baseline = create_baseline_(trial);
    if (!baseline) return std::nullopt;
    const TrialComparison comparison = compare_trial(*baseline, *failure_.candidate, failure_.policy);
    if (comparison.refusal || (comparison.has_fault() && comparison.mismatches.front().kind != mismatch_.kind))
      return std::nullopt;
    return comparison.has_fault();
  }

  std::int64_t get_size(const DynamicAxis& axis) const {
    return trial_.inputs[axis.locations[0].first].shape()[axis.locations[0].second];
  }

  Trial resize(const DynamicAxis& axis, std::int64_t size) const {
    Trial trial = trial_;
    for (const auto& [input, index] : axis.locations)
      trial.inputs[input] = resize_axis(trial.inputs[input], index, size);
    return trial;
  }

  std::string simplify_layout() {
    std::vector<std::string> needed;
    for (std::size_t k = 0; k < trial_.inputs.size(); ++k) {
      if (trial_.inputs[k].is_contiguous()) continue;
      Trial packed = trial_;
      packed.inputs[k] = packed.inputs[k].clone();
      fails(packed) == true ? void(trial_ = packed)
                            : needed.push_back(text("\"{}\"", failure_.baseline.reference().input_names[k]));
    }
    return needed.empty() ? "" : text("it passes if {} is contiguous", join(needed, " or "));
  }

  /// Failing is not monotonic in a size, so the small sizes and those just past a power of two come before bisecting.
  void shrink(const DynamicAxis& axis) {
    std::int64_t passing = std::max<std::int64_t>(axis.minimum, 1) - 1;
    for (std::int64_t size = passing + 1; size < get_size(axis); size = size < 3 ? size + 1 : (2 * size) - 1) {
      const Trial smaller = resize(axis, size);
      fails(smaller) == true ? void(trial_ = smaller) : void(passing = size);
    }
    while (passing + 1 < get_size(axis)) {
      const std::int64_t size =
          get_size(axis) - passing > 2 && std::has_single_bit(static_cast<std::uint64_t>(get_size(axis) - 1))
              ? get_size(axis) - 1
              : (passing + get_size(axis)) / 2;
      const Trial smaller = resize(axis, size);
      fails(smaller) == true ? void(trial_ = smaller) : void(passing = size);
    }
  }

  std::string describe_passing_sizes(const DynamicAxis& axis) const {
    const std::int64_t size = get_size(axis);
    const auto is_allowed = [&](std::int64_t other) {
      return size > 0 && (axis.maximum < 0 || other <= axis.maximum) &&
             std::ranges::all_of(trial_.inputs, [&](const Tensor& input) {
               return input.size() / size * other <= max_grown_element_count;
             });
    };
    const auto gives = [&](std::int64_t other, bool expected) {
      return is_allowed(other) && fails(resize(axis, other)) == expected;
    };
    // A fault that depends on the values, or on another axis, is at every size or at none.
    if (!trial_.is(Trial::new_shape | Trial::given) ||
        std::ranges::all_of(std::array{2 * size, max_tile_size},
                            [&](std::int64_t other) { return other != size && gives(other, true); }))
      return trial_.is(Trial::new_shape) && size > 8 ? text("{} passes below {}", axis.label, size) : "";
    for (std::int64_t tile = 2; tile <= max_tile_size; tile *= 2) {
      if (size % tile != 0 && gives(tile, false) && gives(3 * tile, false) && gives(tile + 1, true))
        return text("{} passes at multiples of {}", axis.label, tile);
    }
    const auto power = static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(size)));
    return power > size && gives(power, false) && gives(4 * power, false) && gives(3 * power, true)
               ? text("{} passes at powers of two", axis.label)
               : "";
  }

  /// An error without bias, all over the output, that a coarser format accounts for.
  std::string describe_accuracy(const Tensor& actual, const Tensor& expected) const {
    const Moments moments = moments_of(actual, expected);
    const double error = std::sqrt(moments.error_squares / moments.expected_squares);
    if (mismatch_.statistics.nonfinite_mismatches > 0 || is_exact(expected.dtype()) || !std::isnormal(error) ||
        2 * measure(actual, expected, {0, 0, true}).mismatches < expected.size())
      return {};
    const bool has_gain = std::abs(moments.gain() - 1) > 0.95 * error;
    if (is_low_precision(expected.dtype())) {
      std::int64_t length = 1;
      for (const Tensor& input : trial_.inputs)
        length = std::ranges::fold_left(input.shape(), length, std::ranges::max);
      const bool reduces = std::ranges::any_of(trial_.inputs, [&](const Tensor& input) {
        return input.size() >= 32 * expected.size() ||
               (input.rank() > 1 && input.shape().back() != expected.shape().back());
      });
      if (has_gain || !reduces || error > epsilon(expected.dtype()) * std::sqrt(static_cast<double>(length))) return {};
      return text("an error of {:.1g} matches a {} accumulator over up to {} terms; sum in float32", error,
                  name(expected.dtype()), length);
    }
    for (const auto& [precision, label] :
         {std::pair{DType::float16, "TF32 or float16"}, {DType::bfloat16, "bfloat16"}}) {
      if (!has_gain && epsilon(precision) / 16 < error && error < 1.5 * epsilon(precision))
        return text("an error of {:.1g} matches the precision of {}. If that is meant, give --precision {}", error,
                    label, precision == DType::float16 ? "tf32" : "bfloat16");
    }
    return {};
  }

  const Failure& failure_;
  const Mismatch& mismatch_;
  const std::vector<DynamicAxis>& axes_;
  const std::function<std::shared_ptr<Baseline>(const Trial&)>& create_baseline_;
  Trial trial_;
};

}  // namespace

KernelDiagnosis diagnose_kernel(const Failure& failure, const std::vector<DynamicAxis>& axes,
                                const std::function<std::shared_ptr<Baseline>(const Trial&)>& create_baseline) {
  return KernelDiagnoser(failure, axes, create_baseline).run();
}

}  // namespace twinrun
