#pragma once

#include <span>
#include <string>

#include "twinrun/runner.h"

namespace twinrun {

/// A way to convert a reference.
struct Target {
  enum Trait : std::uint8_t {
    own_random = 1,      ///< It cannot draw the reference's random numbers.
    hidden = 2,          ///< A half-way form, used only to find the stage of a fault.
    native = 4,          ///< Python makes it, and a worker of its own runs it.
    inference_only = 8,  ///< It has no gradients.
    with_earlier = 16,   ///< Its earlier form is a setting that users run too, and is checked as well.
  };

  std::string name;
  std::string_view framework;  ///< Of the references that it converts.
  Stage stage;                 ///< What its last step is.
  std::string_view earlier;    ///< The target that stops before that step.
  std::string pass;            ///< What takes that step, where it has a name of its own.
  std::string_view packages;   ///< The Python packages and tools that it needs, parted by spaces.
  unsigned traits = 0;

  bool is(unsigned any_of) const { return (traits & any_of) != 0; }
};

std::span<const Target> all_targets();
/// A target of one framework, or of any. "compile:BACKEND" selects a backend.
std::optional<Target> target_named(std::string_view name, std::string_view framework = {});
/// The names for users, of one framework's targets or of all.
std::string target_names(std::string_view framework = {});

}  // namespace twinrun
