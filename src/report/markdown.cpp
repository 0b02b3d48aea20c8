#include "base/text.h"
#include "report/matrix.h"

namespace twinrun {
namespace {

/// In an indented block, nothing of the user's is taken for Markdown, and a fence cannot be closed early.
std::string block(const std::string& lines) {
  return join(split(lines.substr(0, lines.size() - 1), '\n'), "\n",
              [](const std::string& line) { return line.empty() ? line : "    " + line; }) +
         "\n";
}

}  // namespace

std::string to_markdown(const Matrix& matrix) {
  const Matrix::Table table = matrix.table();
  std::string out = text("## twinrun: {}\n\n{}: {}\n\n| model | {} |\n|---|{}\n", name(matrix.verdict()),
                         code_span(matrix.name), matrix.tally(), join(table.targets, " | ", code_span),
                         join(table.targets, "", [](const auto&) { return "---|"; }));
  const auto show = [](const Cell* cell) {
    if (cell == nullptr) return std::string();
    return cell->verdict() == Verdict::same ? std::string(name(cell->status)) : text("**{}**", name(cell->status));
  };
  for (const auto& [model, cells] : table.rows)
    out += text("| {} | {} |\n", code_span(model), join(cells, " | ", show));
  for (const Cell& cell : matrix.cells) {
    if (cell.status == Cell::Status::same && cell.report->findings.empty() && cell.report->not_run.empty()) continue;
    const bool is_whole = cell.status <= Cell::Status::inconclusive;
    out += text("\n### {}: {}\n\n{}", code_span(cell.name()), name(cell.status),
                block(is_whole ? to_text(*cell.report) : printable(cell.cause()) + "\n"));
  }
  return out;
}

std::string to_markdown(const Report& report) { return to_markdown(matrix_of(report)); }

}  // namespace twinrun
