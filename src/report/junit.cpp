#include <map>
#include <pugixml.hpp>
#include <sstream>

#include "base/text.h"
#include "report/matrix.h"

namespace twinrun {
namespace {

/// An inconclusive check is an error: a skipped test would count as a pass.
std::string_view get_element_name(const Cell& cell) {
  if (cell.verdict() == Verdict::same) return cell.status == Cell::Status::known ? "skipped" : "system-out";
  return cell.verdict() == Verdict::differs ? "failure" : "error";
}

}  // namespace

// pugixml escapes markup, and printable() the characters that XML cannot hold at all.
std::string to_junit(const Matrix& matrix) {
  pugi::xml_document document;
  pugi::xml_node suite = document.append_child("testsuites").append_child("testsuite");
  std::map<std::string_view, int> counts;
  double seconds = 0;
  for (const Cell& cell : matrix.cells) {
    pugi::xml_node test_case = suite.append_child("testcase");
    test_case.append_attribute("classname") = printable(cell.model);
    test_case.append_attribute("name") = printable(cell.target);
    test_case.append_attribute("time") = text("{:.3f}", cell.seconds);
    pugi::xml_node outcome = test_case.append_child(get_element_name(cell));
    if (cell.status != Cell::Status::same)
      outcome.append_attribute("message") = text("{}: {}", name(cell.status), printable(cell.cause()));
    if (cell.report) outcome.text() = to_text(*cell.report);
    ++counts[get_element_name(cell)];
    seconds += cell.seconds;
  }
  suite.append_attribute("name") = printable(matrix.name);
  suite.append_attribute("tests") = matrix.cells.size();
  suite.append_attribute("failures") = counts["failure"];
  suite.append_attribute("errors") = counts["error"];
  suite.append_attribute("skipped") = counts["skipped"];
  suite.append_attribute("time") = text("{:.3f}", seconds);
  std::ostringstream xml;
  document.save(xml, "  ");
  return xml.str();
}

std::string to_junit(const Report& report) { return to_junit(matrix_of(report)); }

}  // namespace twinrun
