#include "check/generation_driver.h"

#include <algorithm>
#include <utility>

#include "base/attempt.h"
#include "base/text.h"
#include "signature/generation.h"
#include "tolerance/trial.h"

namespace twinrun {
namespace {

enum class InputRole : std::uint8_t { tokens, mask, positions, cache_flag, past };

InputRole get_role(const InputSpec& spec) {
  using enum InputRole;
  static const std::map<std::string, InputRole> roles{
      {"input_ids", tokens}, {"attention_mask", mask}, {"position_ids", positions}, {"use_cache_branch", cache_flag}};
  if (roles.contains(spec.name)) return roles.at(spec.name);
  const auto is_dynamic = [](const Axis& axis) { return axis.size < 0; };
  if (spec.name.starts_with("past") && spec.axes && spec.axes->size() > 1 &&
      std::count_if(spec.axes->begin() + 1, spec.axes->end(), is_dynamic) == 1)
    return past;
  throw Unavailable(
      text("generation has no value for its input \"{}\". It gives input_ids, attention_mask, position_ids, "
           "use_cache_branch, and past tensors of a dynamic length",
           spec.name));
}

Tensor slice_positions(const Tensor& tensor, std::int64_t start, std::int64_t count) {
  Shape shape = tensor.shape();
  shape[1] = count;
  return tensor.as_strided(shape, tensor.strides(), start * tensor.strides()[1]);
}

class GenerationDriver : public Runner {
 public:
  explicit GenerationDriver(ExecutablePtr step)
      : step_(std::move(step)), specs_(step_->description().inputs), description_(step_->description()) {
    std::ranges::transform(specs_, std::back_inserter(roles_), get_role);
    description_.inputs.clear();
    description_.is_stateless = false;
    description_.stage = Stage::conversion;
    has_cache_ = has(InputRole::past);
    if (!has_cache_) description_.notes.emplace_back("it has no cache, so each sequence ran in one call");
  }

  const Description& description() const override { return description_; }

  Outcome run(const Call& call) override {
    const GenerationInputs trial = GenerationInputs::unpack(call.inputs);
    const std::vector<double> mask = to_doubles(trial.attention_mask);
    const std::int64_t row_count = trial.input_ids.shape()[0];
    const std::int64_t length = trial.input_ids.shape()[1];
    if (!has(InputRole::mask) && std::ranges::contains(mask, 0))
      throw ModelError(ModelError::Kind::refused, "it has no attention_mask, and so takes no padding");

    const std::unique_ptr<Session> session = step_->create_session(call.seed, 0);
    std::optional<Tensor> logits;
    std::vector<Tensor> cache;
    std::int64_t start = 0;
    for (const std::int64_t count : has_cache_ ? trial.call_lengths : Shape{length}) {
      const Inputs inputs = create_step_inputs(trial, start, count, cache);
      if (!std::exchange(is_bound_, true)) step_->bind(specs_, inputs);
      // The logits come first, and then the present tensors, in the order of the past ones.
      cache.clear();
      for (const Leaf& leaf : flatten(get_or_throw(session->run(inputs, call.timeout)).outputs))
        cache.push_back(as_tensor(leaf.value).value_or(Tensor()));
      if (std::ssize(cache) <= std::ranges::count(roles_, InputRole::past) || cache[0].rank() != 3 ||
          cache[0].shape()[0] != row_count || cache[0].shape()[1] != count)
        throw ModelError(ModelError::Kind::raised,
                         "its outputs are not the logits of every position, and then one tensor for each past input");
      Shape shape = cache[0].shape();
      Shape strides = cache[0].strides();
      shape[2] = (shape[2] + trial.token_stride - 1) / trial.token_stride;
      strides[2] *= trial.token_stride;
      if (!logits) logits = Tensor(cache[0].dtype(), {row_count, length, shape[2]});
      slice_positions(*logits, start, count).copy_from(cache[0].as_strided(shape, strides));
      cache.erase(cache.begin());
      start += count;
    }
    const std::int64_t row_bytes = logits->strides()[1];
    for (std::int64_t k = 0; k < std::ssize(mask); ++k) {
      if (mask[k] == 0) std::fill_n(logits->data() + (k * row_bytes), row_bytes, std::byte{});
    }
    return {Value::Map{{{"logits", *logits}}}};
  }

 private:
  bool has(InputRole role) const { return std::ranges::contains(roles_, role); }

  Inputs create_step_inputs(const GenerationInputs& trial, std::int64_t start, std::int64_t count,
                            const std::vector<Tensor>& cache) const {
    const std::int64_t row_count = trial.input_ids.shape()[0];
    Inputs inputs;
    std::size_t past_index = 0;
    const auto create_input = [&](const InputSpec& spec, InputRole role) -> Tensor {
      if (role == InputRole::tokens) return slice_positions(trial.input_ids, start, count);
      if (role == InputRole::mask) return slice_positions(trial.attention_mask, 0, start + count);
      if (role == InputRole::positions) return slice_positions(trial.position_ids, start, count);
      if (role == InputRole::cache_flag) return from_doubles(DType::boolean, {1}, std::array{start > 0 ? 1.0 : 0.0});
      if (start > 0) return cache[past_index++];
      Shape shape{row_count};
      for (const Axis& axis : std::span(*spec.axes).subspan(1)) shape.push_back(std::max<std::int64_t>(axis.size, 0));
      return {DType::float32, shape};
    };
    for (std::size_t k = 0; k < specs_.size(); ++k) {
      const Tensor input = create_input(specs_[k], roles_[k]);
      inputs.push_back(
          (specs_[k].dtype.value_or(input.dtype()) == input.dtype() ? input : cast(input, *specs_[k].dtype))
              .contiguous());
    }
    return inputs;
  }

  ExecutablePtr step_;
  std::vector<InputSpec> specs_;
  Description description_;
  std::vector<InputRole> roles_;
  bool has_cache_, is_bound_ = false;
};

}  // namespace

ExecutablePtr create_generation_driver(ExecutablePtr step) {
  return std::make_shared<GenerationDriver>(std::move(step));
}

}  // namespace twinrun
