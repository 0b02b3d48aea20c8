#include "report/data.h"

#include "formats/fields.h"
#include "formats/json.h"
#include "twinrun/version.h"

namespace twinrun {

void fields(auto& visit, Culprit& c) { visit("op", c.op)("node", c.node)("module", c.module)("source", c.source); }
void fields(auto& visit, NotRun& n) { visit("what", n.what)("why", n.why); }
void fields(auto& visit, CoverageGoal& g) {
  visit("name", g.name)("is_required", g.is_required)("is_met", g.is_met)("reason", g.reason)("target", g.target);
}
void fields(auto& visit, Side& s) {
  visit("name", s.name)("runtime", s.runtime)("version", s.version)("location", s.location);
}
void fields(auto& visit, Level& l) {
  visit("op", l.op)("node", l.node)("error", l.error)("noise", l.noise)("is_culprit", l.is_culprit);
}
void fields(auto& visit, Neighbor& n) {
  visit("op", n.op)("node", n.node)("inputs", n.inputs)("is_culprit", n.is_culprit);
}
void fields(auto& visit, ErrorMap& m) {
  visit("lowest_decade", m.lowest_decade)("histogram", m.histogram)("columns", m.columns)("cells", m.cells);
}
void fields(auto& visit, TrialResult& t) {
  visit("number", t.number)("when", t.when)("verdict", t.verdict)("error", t.error)("noise", t.noise);
}

void fields(auto& visit, Agreement& a) {
  visit("output", a.output)("signal_to_noise", a.signal_to_noise)("cosine", a.cosine)("top_1", a.top_1)(
      "top_k", a.top_k)("k", a.k)("kl_divergence", a.kl_divergence);
}

void fields(auto& visit, LayerError& error) {
  fields(visit, error.layer);
  visit("signal_to_noise", error.signal_to_noise);
}

void fields(auto& visit, Statistics& found) {
  visit("count", found.count)("mismatches", found.mismatches)("max_absolute_error", found.max_absolute);
  visit.derive("relative_error", found.relative_error());
  visit.derive("rms_error", found.rms_error());
  visit("actual_nans", found.actual_nans)("expected_nans", found.expected_nans);
  visit("actual_infinities", found.actual_infinities)("expected_infinities", found.expected_infinities);
}

static Value worst_elements(const Statistics& found, const Shape& shape) {
  Value::List list;
  for (const Element& worst : found.worst) {
    list.push_back(Value::map({{"index", Value::list(unravel(worst.position, shape))},
                               {"actual", worst.actual},
                               {"expected", worst.expected}}));
  }
  return list;
}

void fields(auto& visit, Finding::Output& output) {
  visit("name", output.name)("message", output.message)("shape", output.shape)("noise", output.noise);
  fields(visit, output.statistics);
  visit.derive("worst", worst_elements(output.statistics, output.shape));
}

void fields(auto& visit, Difference& difference) {
  visit("kind", difference.kind)("path", difference.path)("message", difference.message);
  fields(visit, difference.statistics);
  visit.derive("worst", worst_elements(difference.statistics, difference.shape));
}

void fields(auto& visit, Finding& f) {
  visit("kind", f.kind)("severity", f.severity)("target", f.target)("message", f.message)("outputs", f.outputs);
  visit("waiver", f.waiver);
  visit("when", f.when)("trial", f.trial)("trials_showing", f.trials_showing)("replay", f.replay);
  visit("culprits", f.culprits)("stage", f.stage)("optimizer_pass", f.optimizer_pass)("why", f.why)("remedy", f.remedy);
  visit("paired_values", f.paired_values)("candidate_values", f.candidate_values);
  visit("reproducer", f.reproducer)("reproducer_note", f.reproducer_note);
  visit("levels", f.levels)("neighbours", f.neighbours)("error_map", f.error_map);
}

void fields(auto& visit, TargetResult& t) {
  fields(visit, t.side);
  visit("verdict", t.verdict)("available", t.is_available)("trials", t.trials)("precision", t.precision);
  visit("domain", t.domain)("sensitivity", t.sensitivity);
  visit("error", t.error)("noise", t.noise)("notes", t.notes)("agreement", t.agreement)("layers", t.layers)(
      "trial_results", t.trial_results);
}

void fields(auto& visit, Report& report) {
  visit("verdict", report.verdict);
  visit.derive("twinrun", version());
  visit("seed", report.seed)("reference", report.reference)("input_names", report.input_names)(
      "targets", report.targets)("not_run", report.not_run)("coverage", report.coverage);
}

constexpr int count_of(Verdict /*any*/) { return 3; }
constexpr int count_of(Stage /*any*/) { return static_cast<int>(Stage::runtime) + 1; }
constexpr int count_of(Finding::Kind /*any*/) { return static_cast<int>(Finding::Kind::memory) + 1; }
constexpr int count_of(Finding::Severity /*any*/) { return 2; }

namespace {

Value finding_value(const Report& report, const Finding& finding) {
  Value::List tensors;
  for (const Tensor& input : finding.inputs) {
    tensors.push_back(Value::map({{"name", report.input_names[tensors.size()]},
                                  {"dtype", name(input.dtype())},
                                  {"shape", Value::list(input.shape())}}));
  }
  Value::Map map = Writer::of(finding).get<Value::Map>();
  map.entries.emplace_back(
      "inputs",
      Value::map(
          {{"description", finding.when}, {"seed", report.seed}, {"trial", finding.trial}, {"tensors", tensors}}));
  return map;
}

}  // namespace

Value to_value(const Report& report) {
  Value::Map map = Writer::of(report).get<Value::Map>();
  Value::List findings;
  for (const Finding& finding : report.findings) findings.push_back(finding_value(report, finding));
  map.entries.emplace_back("findings", std::move(findings));
  return map;
}

Report report_from(const Value& value) {
  Report report;
  Reader::read(value, report);
  for (const Value& entry : value["findings"].get<Value::List>()) {
    Finding& finding = report.findings.emplace_back();
    Reader::read(entry, finding);
    for (const Value& input : entry["inputs"]["tensors"].get<Value::List>()) {
      finding.inputs.emplace_back(dtype_named(input["dtype"].get<std::string>()).value(),
                                  input["shape"].items<std::int64_t>(), Shape{}, nullptr, nullptr);
    }
  }
  return report;
}

Value to_value(const Comparison& comparison) {
  Writer writer;
  writer("verdict", comparison.verdict)("message", comparison.message())("differences", comparison.differences);
  Statistics total = comparison.total;
  fields(writer, total);
  return Value::map(std::move(writer.entries));
}

std::string to_json(const Report& report) { return write_json(to_value(report), true) + "\n"; }

}  // namespace twinrun
