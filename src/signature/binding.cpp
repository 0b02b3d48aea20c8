#include "signature/binding.h"

#include <algorithm>
#include <functional>
#include <numeric>
#include <utility>

#include "base/text.h"
#include "twinrun/error.h"

namespace twinrun {
namespace {

bool shape_fits(const InputSpec& spec, const Tensor& tensor) {
  const auto fits = [](const Axis& axis, std::int64_t size) {
    return axis.size >= 0 ? axis.size == size : size >= axis.minimum && (axis.maximum < 0 || size <= axis.maximum);
  };
  return !spec.axes || std::ranges::equal(*spec.axes, tensor.shape(), fits);
}

/// A model converted to half precision takes the reference's floats rounded.
bool dtype_fits(const InputSpec& spec, const Tensor& tensor) {
  const bool half = spec.dtype == DType::float16 || spec.dtype == DType::bfloat16;
  return spec.dtype == tensor.dtype() || (half && tensor.dtype() == DType::float32);
}

/// Exporters for a runtime without complex numbers take their parts along a last axis.
Tensor as_declared(const InputSpec& spec, const Tensor& tensor) {
  return spec.dtype && !is_complex(*spec.dtype) ? tensor.as_real() : tensor;
}

bool fits(const InputSpec& spec, const Tensor& tensor) {
  return dtype_fits(spec, as_declared(spec, tensor)) && shape_fits(spec, as_declared(spec, tensor));
}

}  // namespace

Binding::Binding(std::vector<InputSpec> declared)
    : declared_(std::move(declared)), specs_(declared_), sources_(declared_.size()) {
  std::iota(sources_.begin(), sources_.end(), 0);
}

void Binding::bind(const std::vector<InputSpec>& given, const Inputs& example, const std::string& model) {
  const auto list = [](const std::vector<InputSpec>& specs) {
    return join(specs, ", ", std::mem_fn(&InputSpec::name));
  };
  if (declared_.size() > given.size()) {
    throw UsageError(text("{} takes {} ({}), but the example has {} ({}). Check that it was made from this reference",
                          model, counted(std::ssize(declared_), "input"), list(declared_), given.size(), list(given)));
  }
  for (std::size_t k = 0; k < declared_.size(); ++k) {
    sources_[k] = std::ranges::find(given, declared_[k].name, &InputSpec::name) - given.begin();
  }
  if (std::ranges::count(sources_, given.size()) > 0) {
    for (std::size_t k = 0, source = 0; k < declared_.size(); sources_[k++] = source++) {
      while (given.size() - source > declared_.size() - k && !fits(declared_[k], example[source])) ++source;
    }
  }

  specs_.clear();
  for (const InputSpec& spec : given) specs_.push_back({spec.name});
  for (std::size_t k = 0; k < declared_.size(); ++k) {
    const Tensor& tensor = example[sources_[k]];
    if (!fits(declared_[k], tensor)) {
      throw UsageError(
          text("input \"{}\" of {} is {}, but the example gives {}. Give an example that fits, or convert "
               "the model again with this one",
               declared_[k].name, model, describe(declared_[k]), describe(tensor)));
    }
    specs_[sources_[k]] = declared_[k];
  }
}

Graph Binding::bound(Graph graph) const {
  const std::vector<int> declared = std::exchange(graph.inputs, std::vector(specs_.size(), -1));
  for (std::size_t k = 0; k < sources_.size(); ++k) graph.inputs[sources_[k]] = declared[k];
  return graph;
}

Value::Entries Binding::feed(const Inputs& inputs) const {
  Value::Entries entries;
  for (std::size_t k = 0; k < declared_.size(); ++k) {
    const InputSpec& spec = declared_[k];
    const Tensor tensor = as_declared(spec, inputs[sources_[k]]);
    if (!shape_fits(spec, tensor)) {
      throw ModelError(ModelError::Kind::refused,
                       text("its input \"{}\" is declared as {}", spec.name, describe(spec)));
    }
    entries.emplace_back(spec.name, cast(tensor, spec.dtype.value_or(tensor.dtype())).contiguous());
  }
  return entries;
}

Description native_description(std::string runtime, std::string version, std::string location) {
  return {.runtime = std::move(runtime),
          .version = std::move(version),
          .location = std::move(location),
          .flat_outputs = true,
          .shares_random_state = false};
}

std::string describe(const InputSpec& spec) {
  const auto show = [](const Axis& axis) {
    if (axis.size >= 0) return text("{}", axis.size);
    if (axis.maximum >= 0) return text("{}..{}", std::max<std::int64_t>(axis.minimum, 0), axis.maximum);
    if (axis.minimum > 0) return text("{}..", axis.minimum);
    return axis.name.empty() ? "?" : axis.name;
  };
  return text("{}[{}]", spec.dtype ? name(*spec.dtype) : "not a numeric tensor ",
              spec.axes ? join(*spec.axes, ", ", show) : "...");
}

}  // namespace twinrun
