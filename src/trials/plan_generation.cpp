#include "trials/plan_generation.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "base/text.h"
#include "signature/generation.h"

namespace twinrun {
namespace {

/// bfloat16 and float16 hold every integer up to these, so a position that is rounded first shows past them.
constexpr std::array<std::int64_t, 2> integer_limits{256, 2048};
/// How far a trial goes past a boundary.
constexpr std::int64_t overshoot = 8;
/// A longer trial compares an even sample of each position's logits.
constexpr std::int64_t max_logit_count = 1 << 22;

struct Schedule {
  Shape call_lengths;
  Shape paddings = {0};  ///< For each row, the padded positions on its left, or if negative, on its right.
  Shape prompt = {};     ///< The first tokens of each row. The others are random.
};

std::int64_t get_length_limit(const LanguageModel& model) {
  const std::int64_t requested = model.max_length > 0 ? model.max_length : integer_limits.back() + overshoot;
  return model.position_count > 0 ? std::min(requested, model.position_count) : requested;
}

/// Cuts the calls at the length limit.
Inputs create_inputs(const LanguageModel& model, const Schedule& schedule, std::uint64_t seed) {
  Shape call_lengths;
  std::int64_t length = 0;
  for (const std::int64_t planned : schedule.call_lengths) {
    const std::int64_t count = std::min(planned, get_length_limit(model) - length);
    if (count > 0) length += call_lengths.emplace_back(count);
  }
  Random random(seed);
  std::vector<double> tokens, mask, positions;
  for (const std::int64_t planned : schedule.paddings) {
    const std::int64_t padding = std::clamp(planned, 1 - call_lengths[0], call_lengths[0] - 1);
    for (std::int64_t k = 0; k < length; ++k) {
      tokens.push_back(static_cast<double>(k < std::ssize(schedule.prompt) ? schedule.prompt[k]
                                                                           : random.below(model.vocabulary_size)));
      mask.push_back(padding <= k && k < length + padding ? 1 : 0);
      positions.push_back(mask.back() * static_cast<double>(k - std::max<std::int64_t>(padding, 0)));
    }
  }
  const Shape shape{std::ssize(schedule.paddings), length};
  return GenerationInputs{from_doubles(DType::int64, shape, tokens), from_doubles(DType::int64, shape, mask),
                          from_doubles(DType::int64, shape, positions), call_lengths,
                          1 + ((std::ssize(tokens) * model.vocabulary_size - 1) / max_logit_count)}
      .pack();
}

Schedule schedule_prompt(const Shape& prompt) {
  return {{std::max<std::int64_t>(prompt.empty() ? 16 : std::ssize(prompt) - 6, 2), 4, 1, 1}, {0}, prompt};
}

}  // namespace

Inputs create_generation_example(const LanguageModel& model, std::uint64_t seed) {
  for (const Shape& prompt : model.prompts) {
    if (std::ssize(prompt) > get_length_limit(model))
      throw UsageError(text("a prompt has {}, and the longest sequence is {}. Shorten it, or raise --max-length",
                            counted(std::ssize(prompt), "token"), get_length_limit(model)));
  }
  return create_inputs(model, schedule_prompt(model.prompts.empty() ? Shape{} : model.prompts[0]), seed);
}

Trial create_fresh_generation_trial(const LanguageModel& model, std::uint64_t seed) {
  return {create_inputs(model, schedule_prompt({}), seed), {}, "the tokens are random", Trial::typical};
}

PlanPart plan_generation(const LanguageModel& model, const Inputs& example) {
  PlanPart part;
  const auto add = [&](const std::string& goal, const std::string& when, const Schedule& schedule,
                       unsigned traits = Trial::typical) {
    part.trials.emplace_back(goal, std::vector{goal}, [&model, when, schedule, traits](std::uint64_t seed) {
      return Trial{create_inputs(model, schedule, seed), {}, when, traits};
    });
  };
  part.trials.emplace_back("the example", std::vector<std::string>{"the example"}, [&example](std::uint64_t /*seed*/) {
    return Trial{example, {}, "the inputs are the example", Trial::typical | Trial::given};
  });
  for (std::size_t k = 1; k < model.prompts.size(); ++k)
    add(text("prompt {}", k + 1), text("the tokens are prompt {}", k + 1), schedule_prompt(model.prompts[k]),
        Trial::typical | Trial::given);
  add("one prefill", "one call takes the whole sequence", {{33}});
  add("a chunked prefill", "the prefill comes in chunks", {{17, 16, 7}});
  add("decode steps", "every call takes one token", {Shape(10, 1)});
  add("a batch", "a batch has three different rows", {{9, 1, 1}, {0, 0, 0}});
  add("left padding", "the rows of a batch are padded on the left", {{12, 4, 1, 1}, {0, 3, 11}});
  add("right padding", "the rows of a batch are padded on the right", {{12}, {-3, 0, -11}});
  part.trials.emplace_back(
      "a reset", std::vector<std::string>{"a second sequence"}, [&model, &example](std::uint64_t seed) {
        return Trial{example, {create_inputs(model, {{31, 1}}, seed)}, "another sequence came before", Trial::typical};
      });

  const std::int64_t limit = get_length_limit(model);
  std::set boundaries(model.boundaries.begin(), model.boundaries.end());
  boundaries.insert_range(integer_limits);
  for (const std::int64_t boundary : boundaries) {
    const std::string goal = text("a length past {}", boundary);
    if (boundary < 2 || (model.position_count > 0 && boundary >= model.position_count)) continue;
    if (boundary >= limit) {
      part.excluded_goals.push_back(
          {goal, false, false, text("the longest sequence is {}. Raise --max-length", limit)});
      continue;
    }
    add(goal + " in decoding", text("decoding passes position {}", boundary), {{boundary - 1, 1, 1, 1, overshoot - 2}});
    // The last trial has a prefill past the longest boundary that is tried.
    if (boundary + overshoot < limit)
      add(goal + " in a prefill", text("a prefill has over {} positions", boundary), {{boundary + overshoot, 1}});
  }
  const std::int64_t padded_length = std::min(limit - 2, integer_limits[0] + 44);
  if (padded_length > 16)
    add("long left padding", "a row of a long batch is half padding", {{padded_length, 1, 1}, {0, padded_length / 2}});
  if (limit > 2) add(text("a length of {}", limit), text("the sequence has {} positions", limit), {{limit - 2, 1, 1}});
  return part;
}

}  // namespace twinrun
