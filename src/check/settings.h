#pragma once

#include <span>

#include "check/request.h"

// The options of a check, written once for the command line, Python and suite files. Each takes its value as text, as
// people type it, or as the numbers, lists and maps that Python and TOML have.

namespace twinrun {

struct Setting {
  enum Trait : std::uint8_t {
    repeats = 1,  ///< It takes several values.
    replays = 2,  ///< It decides a finding, so the command that replays one needs it.
    records = 4,  ///< It applies to making a recording too.
    diffs = 8,    ///< And to comparing saved tensors.
  };

  std::string_view key;   ///< On the command line, with hyphens for underscores.
  std::string_view form;  ///< Empty for a flag.
  std::string help;
  unsigned traits;
  void (*apply)(Request&, const Value&);

  bool is(unsigned any_of) const { return (traits & any_of) != 0; }
  std::string option() const;
};

std::span<const Setting> all_settings();

/// Throws UsageError, with an example of the right form. Nothing leaves the default.
void apply_setting(Request& request, std::string_view key, const Value& value);

/// Gives each finding the command that shows it again.
void add_replay_commands(Report& report, const Request& request, const Value::Entries& settings);

/// "1x3x224x224", with commas, or a list of sizes.
Shape shape_from(const Value& value);

/// By NumPy's name.
DType dtype_from(const std::string& word);

/// The known word that a misspelt one is likeliest to be, as " Did you mean ...?", or nothing.
std::string suggestion(std::string_view word, const std::vector<std::string_view>& known);

}  // namespace twinrun
