#include <algorithm>
#include <ranges>

#include "base/text.h"
#include "trials/partitions.h"
#include "trials/planned_trial.h"

namespace twinrun {
namespace {

using Group = InputGenerator::Group;
using Indices = std::vector<std::size_t>;

/// Fewer parts leave each a larger share of the input.
constexpr std::size_t max_packed = 12;

Indices list_inputs(const PlanSetup& setup, const InputGenerator& generator) {
  Indices inputs;
  for (std::size_t k = 0; k < setup.profile.size(); ++k) {
    if (generator.applies_to(setup.profile[k]) && setup.example[k].size() > 0) inputs.push_back(k);
  }
  return inputs;
}

std::string describe_inputs(const PlanSetup& setup, const Indices& inputs) {
  std::vector<std::string> names;
  for (const std::size_t k : inputs) names.push_back(text("\"{}\"", setup.profile[k].name));
  if (names.size() > max_varied) names = {names[0], text("{} others", names.size() - 1)};
  return text("{} {}", names.size() == 1 ? "input" : "each of", join(names));
}

std::string describe_generators(const std::vector<InputGenerator>& generators) {
  if (generators.size() == 1) return generators[0].when;
  return text("has {} parts, of which one {}", generators.size(),
              join(generators, "; one ", std::mem_fn(&InputGenerator::when)));
}

/// Each input is split among the generators that apply to it.
Trial generate_trial(const PlanSetup& setup, const std::vector<InputGenerator>& generators, const Indices& inputs,
                     std::uint64_t seed) {
  const std::size_t sample = seed % setup.samples.size();
  Trial trial{.inputs = sample == 0 ? setup.example : setup.samples[sample](),
              .when = text("{} {}", describe_inputs(setup, inputs), describe_generators(generators)),
              .sample = static_cast<int>(sample),
              .growth = generators[0].growth};
  for (const InputGenerator& generator : generators) {
    trial.traits |= generator.traits;
    if (generators[0].group != Group::small) trial.growth = std::max(trial.growth, generator.growth);
  }
  for (const std::size_t k : inputs) {
    Random random(seed, k);
    std::vector<ValuePattern> patterns;
    for (const InputGenerator& generator : generators) {
      if (generator.applies_to(setup.profile[k]))
        patterns.push_back(generator.create_pattern({setup.profile[k], trial.inputs[k], random}));
    }
    trial.inputs[k] = generate_values(setup.profile[k], trial.inputs[k], trial.inputs[k].shape(), patterns, random);
  }
  return trial;
}

class ValuePlanner {
 public:
  explicit ValuePlanner(const PlanSetup& setup)
      : setup_(setup), generators_(create_generators(setup.profile, setup.constants)) {
    generators_.append_range(setup.further_generators);
  }

  PlanPart plan() {
    add_samples();
    std::map<Group, std::vector<InputGenerator>> packed;
    for (const InputGenerator& generator : generators_) {
      if (list_inputs(setup_, generator).empty()) continue;
      if (generator.rank <= setup_.rank || generator.group == Group::alone) {
        add({generator}, generator.rank, list_inputs(setup_, generator), generator.group != Group::extra);
      } else if (generator.group != Group::extra) {
        packed[generator.group].push_back(generator);
      }
    }
    for (const auto& [group, members] : packed) add_packed(members);
    add_single_inputs();
    add_partitions();
    if (setup_.rank == Rank::thorough) add_repeats();
    add_fallbacks();
    return std::move(part_);
  }

 private:
  void add_samples() {
    for (std::size_t k = 0; k < setup_.samples.size(); ++k) {
      const std::string when = !setup_.samples_are_given ? "the inputs are random"
                               : k == 0                  ? "the inputs are the example"
                                                         : text("the inputs are sample {}", k + 1);
      const unsigned traits = Trial::typical | (setup_.samples_are_given ? Trial::given : 0);
      part_.trials.push_back({when,
                              {k == 0 ? "the example" : text("sample {}", k + 1)},
                              [&setup = setup_, k, when, traits](std::uint64_t) {
                                return Trial{.inputs = k == 0 ? setup.example : setup.samples[k](),
                                             .when = when,
                                             .traits = traits,
                                             .sample = static_cast<int>(k)};
                              }});
    }
  }

  std::string get_input_goal(std::size_t k) const { return text("input \"{}\"", setup_.profile[k].name); }

  PlannedTrial& add(const std::vector<InputGenerator>& generators, Rank rank, const Indices& inputs, bool is_goal) {
    std::vector<std::string> goals;
    for (const InputGenerator& generator : generators) {
      if (is_goal && generator.traits != Trial::typical) goals.push_back("values: an input " + generator.when);
    }
    // Values like the example's are the ones that show whether an input is used.
    for (const std::size_t k : generators[0].traits == Trial::typical ? inputs : Indices{})
      goals.push_back(get_input_goal(k));
    return part_.trials.emplace_back(
        text("{} {}", join(inputs), describe_generators(generators)), std::move(goals),
        [&setup = setup_, generators, inputs](std::uint64_t seed) {
          return generate_trial(setup, generators, inputs, seed);
        },
        rank);
  }

  void add_packed(const std::vector<InputGenerator>& members) {
    for (const auto chunk : members | std::views::chunk(max_packed)) {
      std::set<std::size_t> inputs;
      for (const InputGenerator& generator : chunk) inputs.insert_range(list_inputs(setup_, generator));
      add(chunk | std::ranges::to<std::vector>(), Rank::usual, {inputs.begin(), inputs.end()}, true);
    }
  }

  /// One input at a time, beside the example's other inputs.
  void add_single_inputs() {
    for (const InputGenerator& generator : generators_) {
      const Indices inputs = list_inputs(setup_, generator);
      const Rank rank = &generator == generators_.data() ? Rank::usual : Rank::thorough;
      if (rank > setup_.rank || inputs.size() < 2 || (generator.rank == Rank::thorough && inputs.size() > 2)) continue;
      for (const std::size_t k : inputs | std::views::take(max_varied))
        add({generator}, rank, {k}, generator.group != Group::extra);
    }
  }

  void add_partitions() {
    using Index = std::int64_t;
    const std::pair<const char*, bool (*)(Index, Index)> patterns[] = {
        {"has groups of other sizes", [](Index, Index) { return false; }},
        {"has an empty first group", [](Index group, Index) { return group == 0; }},
        {"has an empty last group", [](Index group, Index count) { return group + 1 == count; }},
        {"has every second group empty", [](Index group, Index) { return group % 2 == 1; }},
        {"has all rows in one group", [](Index group, Index count) { return group != count / 2; }},
    };
    for (std::size_t k = 0; k < setup_.profile.size(); ++k) {
      const std::optional<InputProfile::Partition>& partition = setup_.profile[k].partition;
      for (const auto& [description, is_empty] : std::span(patterns).first(partition ? std::size(patterns) : 0)) {
        const std::string when = text("{} {}", get_input_goal(k), description);
        const auto create = [&example = setup_.example, k, partition, is_empty, when](std::uint64_t seed) {
          Trial trial{example, {}, when};
          trial.inputs[k] = generate_partition(*partition, example[k], example[k].size(),
                                               example[partition->input].shape()[0], is_empty, Random(seed));
          return trial;
        };
        part_.trials.push_back({when, {when}, create, Rank::usual});
      }
    }
  }

  void add_repeats() {
    const Inputs& example = setup_.example;
    for (std::size_t k = 1; k < std::min(example.size(), max_varied); ++k) {
      const InputProfile& input = setup_.profile[k];
      const bool is_alike =
          example[k].dtype() == example[k - 1].dtype() && example[k].shape() == example[k - 1].shape();
      if (!is_alike || input.role != setup_.profile[k - 1].role || input.range || input.valid ||
          input.role == InputProfile::Role::fixed)
        continue;
      const std::string when = text("inputs \"{}\" and \"{}\" are equal", setup_.profile[k - 1].name, input.name);
      part_.trials.push_back({when,
                              {},
                              [&example, k, when](std::uint64_t) {
                                Trial trial{example, {}, when};
                                trial.inputs[k] = example[k - 1];
                                return trial;
                              },
                              Rank::thorough});
    }
    // A few elements are too few for one draw to try every sign, position and pairing.
    if (std::ranges::fold_left(example | std::views::transform(&Tensor::size), std::int64_t{0}, std::plus()) >= 256)
      return;
    for (int round = 0; round < 2; ++round) {
      for (const InputGenerator& generator : generators_) {
        const Indices inputs = list_inputs(setup_, generator);
        Random random(0);
        if (inputs.empty()) continue;
        const ValuePattern pattern = generator.create_pattern({setup_.profile[inputs[0]], example[inputs[0]], random});
        const bool is_constant =
            pattern.kind == ValuePattern::ramp || (pattern.kind == ValuePattern::affine && pattern.a == 0);
        if (!is_constant) add({generator}, Rank::thorough, inputs, false);
      }
    }
  }

  /// A multiple of a matrix keeps its structure, such as being positive definite.
  void add_scaled_example(std::size_t k) {
    const std::string when = text("input \"{}\" is 0.7 times the example", setup_.profile[k].name);
    const auto create = [&example = setup_.example, k, when](std::uint64_t) {
      std::vector<double> values = to_doubles(example[k]);
      for (double& value : values) value *= 0.7;
      Trial trial{example, {}, when, Trial::typical};
      trial.inputs[k] = from_doubles(example[k].dtype(), example[k].shape(), values).to(example[k].device());
      return trial;
    };
    part_.trials.push_back({when, {get_input_goal(k)}, create, Rank::thorough, PlannedTrial::Condition::goal_is_unmet});
  }

  /// For an input whose new values the reference rejected, because they must fit each other or another input's.
  void add_fallbacks() {
    for (std::size_t k = 0; k < setup_.profile.size(); ++k) {
      const InputProfile& input = setup_.profile[k];
      if (input.role == InputProfile::Role::fixed && !input.partition)
        part_.excluded_goals.push_back(
            {get_input_goal(k), false, false, "it parametrizes an operator, so it keeps the example's values"});
      if (!std::ranges::contains(list_inputs(setup_, generators_[0]), k)) continue;
      if (setup_.profile.size() > 1)
        add({generators_[0]}, Rank::thorough, {k}, true).condition = PlannedTrial::Condition::goal_is_unmet;
      if (input.role == InputProfile::Role::feature && !input.range && !input.valid) add_scaled_example(k);
      const Tensor& given = setup_.example[k];
      const auto axis = std::ranges::find_if(given.shape(), [](std::int64_t size) { return size > 1; });
      if (axis == given.shape().end()) continue;
      const std::string when = text("input \"{}\" has the example's rows in another order", input.name);
      part_.trials.push_back(
          {when,
           {get_input_goal(k)},
           [&example = setup_.example, k, when, row_count = *axis](std::uint64_t) {
             std::vector<double> values = to_doubles(example[k]);
             std::ranges::rotate(values, values.begin() + (std::ssize(values) / row_count));
             Trial trial{example, {}, when, Trial::typical};
             trial.inputs[k] = from_doubles(example[k].dtype(), example[k].shape(), values).to(example[k].device());
             return trial;
           },
           Rank::thorough,
           PlannedTrial::Condition::goal_is_unmet});
    }
  }

  const PlanSetup& setup_;
  std::vector<InputGenerator> generators_;
  PlanPart part_;
};

}  // namespace

PlanPart plan_values(const PlanSetup& setup) { return ValuePlanner(setup).plan(); }

Trial create_fresh_trial(const PlanSetup& setup, std::uint64_t seed) {
  const InputGenerator fresh = create_generators({}, {}).front();
  return generate_trial(setup, {fresh}, list_inputs(setup, fresh), seed);
}

}  // namespace twinrun
