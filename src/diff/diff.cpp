#include "twinrun/diff.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <set>

#include "base/text.h"
#include "base/threads.h"
#include "compare/error_map.h"
#include "diff/pairs.h"
#include "diff/skipped_files.h"
#include "verdict/evidence.h"

namespace twinrun {
namespace {

using Kind = Finding::Kind;

/// What one pair of tensors showed.
struct Row {
  std::string name;
  Comparison comparison = {};
  std::string layout = {};  ///< Another order of the expected tensor's axes that the actual one is like.
  double epsilon = 0;
};

std::string mismatch_message(const Row& row) {
  const Difference& difference = row.comparison.differences.front();
  const Statistics& found = difference.statistics;
  std::string message = text("\"{}\": {}", row.name, difference.message);
  if (difference.kind == Difference::Kind::value) {
    const Element& worst = found.worst.front();
    message = text("\"{}\" is off by {:.2g} ({} of {}); at [{}] it is {:.9g} instead of {:.9g}", row.name,
                   worst.absolute, found.mismatches, counted(found.count, "element"),
                   join(unravel(worst.position, difference.shape)), worst.actual, worst.expected);
  }
  return row.layout.empty() ? message
                            : text("{} It is much like the expected tensor {}; --by-value compares it so",
                                   message.ends_with('.') ? message : message + ".", row.layout);
}

Kind get_finding_kind(Difference::Kind kind) {
  if (kind == Difference::Kind::value || kind == Difference::Kind::type) return Kind::value;
  return kind == Difference::Kind::shape ? Kind::shape : Kind::dtype;
}

std::optional<OpaqueTensor> load_opaque(const Saved& tensor) {
  try {
    tensor.load();
    return std::nullopt;
  } catch (const OpaqueTensor& opaque) {
    return opaque;
  }
}

/// Tensors whose values cannot be decoded are the same only if their types, shapes and bytes are.
Row compare_opaque(const SavedPair& pair) {
  const std::optional<OpaqueTensor> expected = load_opaque(*pair.expected);
  const std::optional<OpaqueTensor> actual = load_opaque(*pair.actual);
  const bool is_same_type = expected && actual && expected->type == actual->type;
  Row row{pair.expected->full_name()};
  if (is_same_type && expected->bytes.view == actual->bytes.view) return row;
  row.comparison.verdict = Verdict::differs;
  row.comparison.differences.push_back({is_same_type ? Difference::Kind::type : Difference::Kind::dtype, "",
                                        is_same_type
                                            ? "its bytes differ, and its type is compared only byte by byte"
                                            : "its type or shape differs, and its type is compared only byte by byte"});
  return row;
}

class Differ {
 public:
  Differ(const std::array<std::filesystem::path, 2>& paths, const DiffOptions& options) : options_(options) {
    for_each_index(2, thread_limit(), [&](std::size_t k) { sets_[k] = open_saved(paths[k], options.read_checkpoint); });
    report_.reference.name = paths[0];
    report_.targets.push_back({{paths[1]}});
    is_complete_ = compare_skipped_files(sets_, report_.not_run);
  }

  Report run() {
    pair_up();
    rows_.resize(pairs_.size());
    for_each_index(pairs_.size(), std::min(thread_limit(), max_readers),
                   [&](std::size_t k) { rows_[k] = compare_pair(pairs_[k]); });
    for (const Tolerances* tolerances : {&options_.rtol, &options_.atol}) {
      for (const auto& entry : tolerances->named) {
        if (std::ranges::count(rows_, entry.first, &Row::name) == 0)
          throw UsageError(text("a tolerance names \"{}\", which is not among the tensors compared", entry.first));
      }
    }
    conclude();
    return std::move(report_);
  }

 private:
  TargetResult& target() { return report_.targets.front(); }

  void pair_up() {
    pairs_ = pair_by_name(sets_[0], sets_[1]);
    const auto is_alone = [](const SavedPair& pair) { return pair.expected == nullptr || pair.actual == nullptr; };
    const auto lacks_inputs = [&](std::size_t k) { return std::ranges::none_of(sets_[k].tensors, &Saved::is_input); };
    const auto is_lone_input = [&](const SavedPair& pair) {
      return is_alone(pair) && (pair.expected != nullptr ? pair.expected->is_input && lacks_inputs(1)
                                                         : pair.actual->is_input && lacks_inputs(0));
    };
    if (!std::ranges::all_of(pairs_, is_alone) && std::erase_if(pairs_, is_lone_input) > 0) {
      report_.not_run.push_back({"the test data set's inputs", "the other side holds only outputs"});
    }

    const std::vector<SavedPair> alike = pair_by_value(pairs_);
    std::map<const Saved*, const Saved*> partners;
    for (const SavedPair& pair : alike) {
      partners[pair.expected] = pair.actual;
      partners[pair.actual] = pair.expected;
    }
    for (SavedPair& pair : pairs_) {
      if (!is_alone(pair)) continue;
      const Saved* tensor = pair.expected != nullptr ? pair.expected : pair.actual;
      const Saved* partner = partners.contains(tensor) ? partners[tensor] : nullptr;
      if (partner != nullptr && options_.by_value) {
        if (pair.expected == nullptr) continue;
        pair.actual = partner;
        target().notes.push_back(
            text("\"{}\" is paired by value with \"{}\"", tensor->full_name(), partner->full_name()));
        continue;
      }
      add(Kind::structure,
          {tensor->full_name(),
           text("\"{}\" is only in {}{}", tensor->full_name(),
                pair.expected != nullptr ? report_.reference.name : target().side.name,
                partner == nullptr ? "" : text("; by value it is the other side's \"{}\"", partner->full_name()))})
          .remedy = alike.empty() ? "" : "--by-value pairs tensors by their values";
    }
    std::erase_if(pairs_, is_alone);
  }

  /// The actual and the expected tensor.
  std::pair<Tensor, Tensor> load(const SavedPair& pair) const {
    const auto give_type = [&](const Saved& tensor, const Tensor& loaded, const Saved& other,
                               const Tensor& counterpart) {
      if (!tensor.is_raw) return loaded;
      if (!options_.dtype)
        throw UsageError(
            text("\"{}\" is raw bytes. Say what they are, as in --dtype float32 --shape 1x1000", tensor.full_name()));
      return typed(loaded, *options_.dtype, options_.shape || other.is_raw ? options_.shape : counterpart.shape(),
                   tensor.full_name());
    };
    const Tensor actual = pair.actual->load();
    const Tensor expected = pair.expected->load();
    return {give_type(*pair.actual, actual, *pair.expected, expected),
            give_type(*pair.expected, expected, *pair.actual, actual)};
  }

  Row compare_pair(const SavedPair& pair) const {
    try {
      return compare_values(pair);
    } catch (const OpaqueTensor&) {
      return compare_opaque(pair);
    }
  }

  Row compare_values(const SavedPair& pair) const {
    const auto [actual, expected] = load(pair);
    Row row{pair.expected->full_name()};
    const CompareOptions options{options_.rtol.of(row.name), options_.atol.of(row.name), options_.equal_nan,
                                 options_.check_dtype};
    row.comparison = compare(actual, expected, options);
    row.epsilon = std::max(epsilon(actual.dtype()), epsilon(expected.dtype()));
    const Statistics& total = row.comparison.total;
    // A transposed tensor has another shape, or is wrong nearly everywhere.
    if (row.comparison.verdict != Verdict::differs || (total.count > 0 && total.relative_error() < 0.1)) return row;
    const std::optional<Layout> layout = closest_layout(actual, expected);
    if (!layout || (layout->order.empty() && actual.shape() == expected.shape())) return row;
    row.layout = layout->order.empty() ? text("reshaped to [{}]", join(actual.shape()))
                                       : text("with its axes in the order ({})", join(layout->order));
    if (options_.by_value) row.comparison = compare(actual, layout->apply(expected, actual.shape()), options);
    return row;
  }

  /// Adds a tensor to the finding of its kind.
  Finding& add(Kind kind, Finding::Output output) {
    auto finding = std::ranges::find(report_.findings, kind, &Finding::kind);
    if (finding == report_.findings.end()) {
      finding =
          report_.findings.insert(finding, {.kind = kind, .target = target().side.name, .message = output.message});
    }
    finding->outputs.push_back(std::move(output));
    return *finding;
  }

  void conclude() {
    bool is_shown = false;
    bool is_unconfirmed = false;
    for (Row& row : rows_) {
      if (options_.by_value && !row.layout.empty()) {
        target().notes.push_back(text("\"{}\" is compared {}", row.name, std::exchange(row.layout, "")));
      }
      is_shown |= row.comparison.verdict == Verdict::same;
      if (row.comparison.verdict == Verdict::same) continue;
      const Difference& difference = row.comparison.differences.front();
      if (difference.kind != Difference::Kind::unproven) {
        add(get_finding_kind(difference.kind),
            {row.name, mismatch_message(row), difference.shape, difference.statistics, 0});
      } else if (row.comparison.total.count > 0) {
        report_.not_run.push_back({row.name, "nothing was shown. " + difference.message});
        is_unconfirmed = true;
      }
    }
    if (const auto values = std::ranges::find(report_.findings, Kind::value, &Finding::kind);
        values != report_.findings.end())
      explain(*values);
    if (!is_shown && !is_unconfirmed && report_.findings.empty())
      report_.not_run.push_back({target().side.name, "nothing was shown: there are no values to compare"});
    target().notes.insert(target().notes.begin(), counted(std::ssize(rows_), "tensor") + " compared");
    Evidence evidence{.goals = {{"values", true, is_shown && !is_unconfirmed}, {"every file", true, is_complete_}}};
    for (const Finding& finding : report_.findings) evidence.comparisons.push_back({0, finding.message, 1});
    report_.verdict = decide_verdict(evidence, false);
    target().verdict = report_.verdict;
  }

  /// In a dump of layers, errors are inherited. The culprit is where the error first jumps.
  void explain(Finding& finding) const {
    const auto first = std::ranges::find(rows_, finding.outputs.front().name, &Row::name) - rows_.begin();
    if (rows_[first].comparison.differences.front().kind != Difference::Kind::value) return;
    if (const auto [actual, expected] = load(pairs_[first]); actual.shape() == expected.shape()) {
      finding.error_map = error_map(actual, expected, finding.outputs.front().statistics);
    }
    if (rows_.size() < 3) return;
    constexpr double jump = 10;
    double before = 0;
    std::optional<std::size_t> jump_index;
    for (const Row& row : rows_) {
      const Statistics& total = row.comparison.total;
      const double error = total.nonfinite_mismatches > 0 ? HUGE_VAL : total.relative_error();
      finding.levels.push_back({"", row.name, error, 8 * row.epsilon});
      if (jump_index) continue;
      if (error > jump * std::max(before, 4 * row.epsilon) && error > 0) {
        jump_index = finding.levels.size() - 1;
        finding.why =
            text("the error first jumps at \"{}\", from {:.2g} to {:.2g} of the signal", row.name, before, error);
      }
      before = std::max(before, error);
    }
    if (!jump_index) return;
    finding.levels[*jump_index].is_culprit = true;
    finding.culprits = {{"tensor", rows_[*jump_index].name}};
  }

  const DiffOptions& options_;
  std::array<SavedSet, 2> sets_;  ///< The expected and the actual.
  std::vector<SavedPair> pairs_;
  std::vector<Row> rows_;
  Report report_;
  bool is_complete_;  ///< False if a file that may hold a model was not shown to be the same.
};

}  // namespace

Report diff(const std::filesystem::path& expected, const std::filesystem::path& actual, const DiffOptions& options) {
  return Differ({expected, actual}, options).run();
}

}  // namespace twinrun
