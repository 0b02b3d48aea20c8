#include <algorithm>

#include "base/text.h"
#include "report/figures.h"
#include "report/matrix.h"
#include "report/phrases.h"
#include "twinrun/version.h"

namespace twinrun {
namespace {

Markup render_style() {
  return markup(R"(
:root{{color-scheme:light dark;--ink:light-dark(#1b2027,#e4e8ee);--soft:light-dark(#59636e,#9aa4b0);--paper:light-dark(#fff,#14171c);
--panel:light-dark(#f4f6f8,#1e232b);--rule:light-dark(#d5dbe1,#39414c);--blue:light-dark(#1f62c4,#6ea8ff);
--same:light-dark(#17753a,#56c97c);--differs:light-dark(#c42531,#ff7a83);--inconclusive:light-dark(#8f6100,#e5b546)}}
body{{font:15px/1.5 system-ui,sans-serif;color:var(--ink);background:var(--paper);max-width:960px;margin:0 auto;padding:24px;overflow-wrap:anywhere}}
h1{{font-size:32px;margin:0}}h2{{font-size:20px;margin:32px 0 8px}}h3{{font-size:16px;margin:0 0 8px}}
.lead{{font-size:17px;margin:4px 0 20px}}.same{{color:var(--same)}}.differs{{color:var(--differs)}}.inconclusive{{color:var(--inconclusive)}}
section{{border:1px solid var(--rule);border-radius:8px;padding:16px;margin:16px 0}}
dl{{display:grid;grid-template-columns:64px 1fr;gap:2px 12px;margin:0}}dt,figcaption,footer,th{{color:var(--soft)}}dd{{margin:0}}
code{{font:13px ui-monospace,monospace;background:var(--panel);padding:1px 4px;border-radius:4px}}
table{{border-collapse:collapse;margin:8px 0}}th,td{{text-align:left;padding:4px 16px 4px 0;border-bottom:1px solid var(--rule);font-weight:400}}
a{{color:inherit}}summary{{cursor:pointer;margin:8px 0}}footer{{margin-top:32px;font-size:13px}}
figure{{display:inline-block;vertical-align:top;margin:16px 16px 0 0;max-width:100%}}figcaption{{font-size:13px;margin-bottom:4px}}
svg{{max-width:100%;height:auto}}text{{font-size:12px;fill:var(--ink)}}.grid{{stroke:var(--rule)}}.band{{fill:var(--same);opacity:.18}}
.line{{fill:none;stroke:var(--blue);stroke-width:1.5}}.bar{{fill:var(--blue)}}.culprit{{fill:var(--differs)}}.edge{{fill:none;stroke:var(--soft)}}
.node{{fill:var(--panel);stroke:var(--rule)}}.blamed{{stroke:var(--differs);stroke-width:2.5}}
)");
}

std::string render_page(Verdict verdict, const std::string& subject, const std::string& lead, const Markup& body) {
  return markup(R"(<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width,initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{0}: {1}</title><style>{2}</style></head>
<body><h1><span class="{0}">{0}</span>: {1}</h1><p class="lead">{3}</p>
{4}<footer>twinrun {5}</footer></body></html>
)",
                name(verdict), subject, render_style(), lead, body, version())
      .source();
}

Markup render_status(std::string_view word, Verdict tone) {
  return markup(R"(<b class="{}">{}</b>)", name(tone), word);
}

Markup render_lines(const Lines& lines) {
  return markup("<dl>{}</dl>\n", join_markup(lines, [](const auto& line) {
                  const bool is_code = line.first == "again" || line.first == "avoid";
                  return markup("<dt>{}</dt><dd>{}</dd>\n", line.first,
                                is_code ? markup("<code>{}</code>", line.second) : markup("{}", line.second));
                }));
}

Markup render_figure(std::string_view caption, const Markup& drawing) {
  return drawing.empty() ? Markup() : markup("<figure><figcaption>{}</figcaption>{}</figure>\n", caption, drawing);
}

Markup render_heads(const std::vector<std::string>& heads) {
  return markup("<tr>{}</tr>\n",
                join_markup(heads, [](const std::string& head) { return markup("<th>{}</th>", head); }));
}

Markup render_folded_table(const std::string& title, const std::vector<std::string>& heads, const Markup& rows) {
  if (rows.empty()) return {};
  return markup("<details><summary>{}</summary><table>{}{}</table></details>\n", title, render_heads(heads), rows);
}

Markup render_finding(const Finding& finding) {
  const Verdict tone = finding.severity == Finding::Severity::fault ? Verdict::differs : Verdict::inconclusive;
  return markup(
      "<section><h3>{} in {}: {}</h3>\n{}{}{}{}{}</section>\n", render_status(name(finding.severity), tone),
      finding.target, finding.message, render_lines(details(finding)),
      render_figure("Error by depth, as a share of each value. The green band is what rounding allows.",
                    depth_figure(finding.levels)),
      render_figure("Elements by the size of their error, on a log scale.", histogram_figure(finding.error_map)),
      render_figure("Where the output is wrong. Its last axis runs across.", heat_figure(finding.error_map)),
      render_figure("The graph around the culprit.", graph_figure(finding.neighbours)));
}

Markup render_target(const Report& report, const TargetResult& target) {
  const auto render_trial = [](const TrialResult& trial) {
    return markup(
        "<tr><td>{}</td><td>{}</td><td>{}</td><td>{:.2g}</td><td>{:.2g}</td></tr>\n", trial.number, trial.when,
        render_status(trial.verdict == Verdict::inconclusive ? "declined" : name(trial.verdict), trial.verdict),
        trial.error, trial.noise);
  };
  const auto render_layer = [](const LayerError& error) {
    return markup("<tr><td>{:.1f}</td><td>{}</td><td>{}</td><td>{}</td></tr>\n", error.signal_to_noise, error.layer.op,
                  error.layer.node, error.layer.module);
  };
  const auto render_goal = [&](const CoverageGoal& goal) {
    if (goal.target != target.side.name) return Markup();
    const char* status = goal.is_met ? "met" : (goal.is_required ? "unmet" : "not required");
    return markup("<tr><td>{}</td><td>{}</td><td>{}</td></tr>\n", goal.name,
                  render_status(status, goal.is_met ? Verdict::same : Verdict::inconclusive), goal.reason);
  };
  return markup(
      "<section><h3>{}: {}</h3>\n{}{}{}{}</section>\n", render_status(name(target.verdict), target.verdict),
      summary(report, target), render_lines(details(target)),
      render_folded_table("Coverage", {"goal", "status", "reason"}, join_markup(report.coverage, render_goal)),
      render_folded_table("Trials", {"trial", "when", "result", "error", "noise"},
                          join_markup(target.trial_results, render_trial)),
      render_folded_table("Layers, the noisiest first", {"dB", "operator", "node", "module"},
                          join_markup(target.layers, render_layer)));
}

Markup render_sections(const Report& report) {
  Markup body = join_markup(report.findings, render_finding);
  for (const TargetResult& target : report.targets) body += render_target(report, target);
  for (const NotRun& skipped : report.not_run)
    body += markup("<p>{}: {}: {}</p>\n", render_status("not run", Verdict::inconclusive), skipped.what, skipped.why);
  return body;
}

}  // namespace

std::string to_html(const Report& report) {
  const std::string lead = report.verdict == Verdict::same ? "Everything that was compared agrees." : headline(report);
  return render_page(report.verdict, report.reference.name, lead, render_sections(report));
}

std::string to_html(const Matrix& matrix) {
  const Matrix::Table table = matrix.table();
  std::vector<std::string> heads{""};
  heads.append_range(table.targets);
  const auto render_cell = [&](const Cell* cell) {
    if (cell == nullptr) return markup("<td></td>");
    return markup(R"(<td><a href="#cell{}">{}</a></td>)", cell - matrix.cells.data(),
                  render_status(name(cell->status), cell->verdict()));
  };
  Markup rows;
  for (const auto& [model, cells] : table.rows)
    rows += markup("<tr><td>{}</td>{}</tr>\n", model, join_markup(cells, render_cell));
  Markup body = markup("<table>{}{}</table>\n", render_heads(heads), rows);
  std::string lead = matrix.tally();
  for (const Verdict verdict : {Verdict::differs, Verdict::inconclusive, Verdict::same}) {
    for (const Cell& cell : matrix.cells) {
      if (cell.verdict() != verdict) continue;
      if (verdict != Verdict::same && lead == matrix.tally()) lead += text(". {}: {}", cell.name(), cell.cause());
      body += markup("<h2 id=\"cell{}\">{}: {}</h2>\n", &cell - matrix.cells.data(), cell.name(),
                     render_status(name(cell.status), verdict));
      if (cell.status > Cell::Status::inconclusive) body += markup("<p>{}</p>\n", cell.cause());
      if (cell.report) body += render_sections(*cell.report);
    }
  }
  return render_page(matrix.verdict(), matrix.name, lead, body);
}

}  // namespace twinrun
