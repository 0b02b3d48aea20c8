#pragma once

#include <functional>

#include "trials/constants.h"
#include "trials/values.h"

namespace twinrun {

/// The most inputs that are varied one at a time, and the most axes. A decoder with a cache has hundreds.
inline constexpr std::size_t max_varied = 4;

/// Which models run a trial by itself. A larger one packs its goal into a trial with others.
enum class Rank : std::uint8_t { always, usual, thorough };

/// The input that a generator chooses a pattern for.
struct GeneratorContext {
  const InputProfile& input;
  const Tensor& example;
  Random& random;
};

/// A way to choose the values of inputs of some roles.
struct InputGenerator {
  enum InputRoles : std::uint8_t {
    features = 1,
    masks = 2,
    indices = 4,
    counts = 8,
    integers = 16,
    anything = 31,
    labels = 32
  };
  /// Generators of one group can share a trial, each with a part of every input. `extra` ones are no goal.
  enum class Group : std::uint8_t { alone, ordinary, small, large, non_finite, extra };

  Rank rank;
  Group group;
  unsigned roles;
  std::string when;  ///< What the input "has" or "is", to follow its name.
  std::function<ValuePattern(const GeneratorContext&)> create_pattern;
  double growth = 1;    ///< How much larger than the example's the values get.
  unsigned traits = 0;  ///< Of Trial.

  bool applies_to(const InputProfile& input) const;
};

/// The most telling first. The first draws values like the example's.
std::vector<InputGenerator> create_generators(const Profile& profile, const ModelConstants& constants);

/// Replaces a share of the values, and at least one, with picks from the first 16 of `choices`.
ValuePattern create_choice_pattern(const GeneratorContext& context, double share, const std::vector<double>& choices);

}  // namespace twinrun
