#pragma once

#include "twinrun/report.h"

// Many checks as one result, and its forms. A single report takes the same forms, with a cell for each target.

namespace twinrun {

/// One model against one target.
struct Cell {
  enum class Status : std::uint8_t {
    same,
    differs,
    inconclusive,
    known,  ///< It differs, as the suite says that it does.
    fixed,  ///< The suite says that it differs, and it does not.
    error,  ///< The check crashed, ran out of time or could not read its input.
  };

  std::string model, target;
  Status status = Status::error;
  std::string reason = {};  ///< Of a known difference, or an error.
  std::optional<Report> report = {};
  double seconds = 0;
  bool is_resumed = false;

  std::string name() const { return model + "/" + target; }
  Verdict verdict() const;
  /// One line on why it is not "same".
  std::string cause() const;
};

std::string_view name(Cell::Status status);

struct Matrix {
  std::string name;
  std::vector<Cell> cells;

  Verdict verdict() const;
  /// "3 same, 1 differs".
  std::string tally() const;

  struct Table {
    std::vector<std::string> targets;
    std::vector<std::pair<std::string, std::vector<const Cell*>>> rows;  ///< Null where a model lacks a target.
  };
  Table table() const;
};

Matrix matrix_of(const Report& report);

std::string to_text(const Matrix& matrix, bool color = false);
std::string to_json(const Matrix& matrix);
std::string to_junit(const Matrix& matrix);
std::string to_markdown(const Matrix& matrix);
std::string to_html(const Matrix& matrix);

/// `format` is "json", "junit", "markdown" or "html". Any other is text.
template <class Result>
std::string render(const Result& result, std::string_view format) {
  if (format == "json") return to_json(result);
  if (format == "junit") return to_junit(result);
  if (format == "markdown") return to_markdown(result);
  return format == "html" ? to_html(result) : to_text(result);
}

}  // namespace twinrun
