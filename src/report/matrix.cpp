#include "report/matrix.h"

#include <algorithm>
#include <array>

#include "base/text.h"
#include "formats/json.h"
#include "report/data.h"
#include "report/phrases.h"
#include "twinrun/version.h"
#include "verdict/evidence.h"

namespace twinrun {
namespace {

using Status = Cell::Status;

/// The columns that text takes, counting each character of UTF-8 as one.
std::size_t width_of(std::string_view words) {
  return std::ranges::count_if(words, [](unsigned char c) { return (c & 0xc0) != 0x80; });
}

}  // namespace

std::string_view name(Status status) {
  return std::array{"same", "differs", "inconclusive", "known", "fixed", "error"}[static_cast<std::size_t>(status)];
}

Verdict Cell::verdict() const {
  if (status == Status::same || status == Status::known) return Verdict::same;
  return status == Status::differs || status == Status::fixed ? Verdict::differs : Verdict::inconclusive;
}

std::string Cell::cause() const {
  if (status == Status::fixed)
    return text("the known difference no longer shows, so remove it from the suite ({})", reason);
  return status == Status::known || !report ? reason : headline(*report);
}

Verdict Matrix::verdict() const {
  return combine_verdicts(cells | std::views::transform(&Cell::verdict) | std::ranges::to<std::vector>());
}

std::string Matrix::tally() const {
  std::map<Status, int> counts;
  for (const Cell& cell : cells) ++counts[cell.status];
  return join(counts, ", ", [](const auto& entry) { return text("{} {}", entry.second, twinrun::name(entry.first)); });
}

Matrix::Table Matrix::table() const {
  Table table;
  for (const Cell& cell : cells) {
    if (std::ranges::count(table.targets, cell.target) == 0) table.targets.push_back(cell.target);
  }
  for (const Cell& cell : cells) {
    if (table.rows.empty() || table.rows.back().first != cell.model)
      table.rows.emplace_back(cell.model, table.targets.size());
    table.rows.back().second[std::ranges::find(table.targets, cell.target) - table.targets.begin()] = &cell;
  }
  return table;
}

Matrix matrix_of(const Report& report) {
  Matrix matrix{report.reference.name, {}};
  if (report.targets.empty())
    matrix.cells.push_back({report.reference.name, "check", Status::inconclusive, "", report});
  for (const TargetResult& target : report.targets) {
    matrix.cells.push_back(
        {report.reference.name, target.side.name, static_cast<Status>(target.verdict), "", only(report, target)});
  }
  return matrix;
}

std::string to_text(const Matrix& matrix, bool color) {
  std::string out;
  for (const Cell& cell : matrix.cells) {
    if (cell.status == Status::same) continue;
    const bool is_whole = cell.status == Status::differs || cell.status == Status::inconclusive;
    out +=
        text("== {}\n{}\n", printable(cell.name()),
             is_whole ? to_text(*cell.report, color)
                      : text("{}: {}\n", painted(name(cell.status), cell.verdict(), color), printable(cell.cause())));
  }
  const Matrix::Table table = matrix.table();
  std::size_t first = 0;
  for (const auto& row : table.rows) first = std::max(first, width_of(printable(row.first)));
  const auto line = [&](const std::string& head, const auto& entry) {
    std::string words = printable(head);
    std::size_t owed = first - width_of(words);
    for (std::size_t k = 0; k < table.targets.size(); ++k) {
      const auto [plain, shown] = entry(k);
      words += std::string(owed + 2, ' ') + shown;
      owed = std::max<std::size_t>(width_of(printable(table.targets[k])), 12) - width_of(plain);
    }
    out += words + "\n";
  };
  line("", [&](std::size_t k) { return std::pair(printable(table.targets[k]), printable(table.targets[k])); });
  for (const auto& [model, cells] : table.rows) {
    line(model, [&](std::size_t k) {
      const std::string word(cells[k] != nullptr ? name(cells[k]->status) : "-");
      return std::pair(word, cells[k] != nullptr ? painted(word, cells[k]->verdict(), color) : word);
    });
  }
  const auto resumed = std::ranges::count(matrix.cells, true, &Cell::is_resumed);
  return text("{}\n{}: {}{}\n", out, painted(name(matrix.verdict()), matrix.verdict(), color), matrix.tally(),
              resumed > 0 ? text(" ({} from the interrupted run)", resumed) : "");
}

std::string to_json(const Matrix& matrix) {
  Value::List cells;
  for (const Cell& cell : matrix.cells) {
    cells.push_back(Value::map({{"name", cell.name()},
                                {"model", cell.model},
                                {"target", cell.target},
                                {"status", name(cell.status)},
                                {"reason", cell.reason},
                                {"seconds", cell.seconds},
                                {"resumed", cell.is_resumed},
                                {"report", cell.report ? to_value(*cell.report) : Value()}}));
  }
  return write_json(Value::map({{"verdict", name(matrix.verdict())},
                                {"twinrun", version()},
                                {"suite", matrix.name},
                                {"cells", cells}}),
                    true) +
         "\n";
}

}  // namespace twinrun
