#pragma once

#include "twinrun/report.h"

// The words that every form of a report shares.
namespace twinrun {

/// "model.py against onnx (onnxruntime 1.26.0), 18 trials".
std::string summary(const Report& report, const TargetResult& target);

/// A word in the terminal's colour for a verdict.
std::string painted(std::string_view word, Verdict tone, bool color);

using Lines = std::vector<std::pair<std::string_view, std::string>>;

/// A target's labelled lines: its error, its agreement and its notes.
Lines details(const TargetResult& target);

/// The report of one target alone.
Report only(const Report& report, const TargetResult& target);

/// The first fault or, failing that, what kept the check from showing anything. Empty for "same".
std::string headline(const Report& report);

/// A finding's labelled lines: when, where, why and so on.
Lines details(const Finding& finding);

}  // namespace twinrun
