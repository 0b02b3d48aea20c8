#include "tolerance/trial.h"

#include <algorithm>

namespace twinrun {
namespace {

bool same_bits(const Leaf& a, const Leaf& b) {
  const auto* first = a.value.get_if<Tensor>();
  const auto* second = b.value.get_if<Tensor>();
  return first == nullptr || second == nullptr || identical(*first, *second);
}

}  // namespace

Result<Observation> perform(Executable& executable, const Trial& trial, double timeout) {
  const std::unique_ptr<Session> session = executable.create_session(trial.seed, trial.sample);
  Observation seen;
  // Nothing resets a stateless executable, so all its earlier trials are its history.
  const std::size_t first = executable.description().is_stateless ? trial.history.size() : 0;
  for (std::size_t k = first; k <= trial.history.size(); ++k) {
    Result<Outcome> next = session->run(k < trial.history.size() ? trial.history[k] : trial.inputs, timeout);
    if (!next) return std::unexpected(next.error());
    if (k > first && !next->earlier_outputs.is_none())
      seen.overwrites |= !std::ranges::equal(flatten(seen.outcome.outputs), flatten(next->earlier_outputs), same_bits);
    seen.outcome = *std::move(next);
  }
  return seen;
}

Result<InterpreterPtr> create_trial_interpreter(Executable& executable, const Trial& trial, bool decomposes,
                                                double timeout) {
  Call call = trial.create_call(timeout);
  if (!trial.history.empty() && !executable.description().is_stateless) {
    const std::unique_ptr<Session> session = executable.create_session(trial.seed, trial.sample);
    for (const Inputs& inputs : trial.history) {
      if (const Result<Outcome> outcome = session->run(inputs, timeout); !outcome)
        return std::unexpected(outcome.error());
    }
    call.fresh = false;
  }
  return call_capability(executable, &GraphSource::create_interpreter, call, decomposes);
}

std::optional<Tensor> as_tensor(const Value& value) {
  const Value converted = scalar_to_tensor(value);
  return converted.get_if<Tensor>() != nullptr ? std::optional(converted.get<Tensor>()) : std::nullopt;
}

std::vector<Leaf> results_of(const Outcome& outcome, const Inputs& inputs) {
  std::vector<Leaf> results = flatten(outcome.outputs);
  for (const Tensor& input : outcome.inputs_after.empty() ? inputs : outcome.inputs_after)
    results.push_back({"", input});
  return results;
}

}  // namespace twinrun
