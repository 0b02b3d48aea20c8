#include "suite/file.h"

#include <toml++/toml.h>

#include <algorithm>
#include <set>

#include "base/files.h"
#include "base/text.h"
#include "check/settings.h"
#include "runtime/targets.h"
#include "suite/key_depth.h"
#include "twinrun/error.h"

namespace twinrun {
namespace {

namespace fs = std::filesystem;

class SuiteReader {
 public:
  explicit SuiteReader(const fs::path& path) : path_(path), directory_(fs::absolute(path).parent_path()) {
    constexpr std::size_t largest = 16 << 20;
    const Bytes file = map_file(path);
    if (file.view.size() > largest)
      throw UsageError(text("cannot read {}: a suite file is at most 16 MiB", path.string()));
    if (file.view.starts_with("\xff\xfe") || file.view.starts_with("\xfe\xff"))
      throw UsageError(text("cannot read {}: it is in UTF-16. Save it as UTF-8", path.string()));
    if (const std::optional<std::size_t> line = find_deep_key(file.view))
      throw UsageError(text("{}, line {}: a key has over {} dotted parts", path.string(), *line, max_key_parts));
    try {
      root_ = toml::parse(file.view);
    } catch (const toml::parse_error& error) {
      throw at(error.source(), std::string(error.description()));
    }
  }

  std::vector<CellPlan> run() {
    require_keys(root_, {"targets", "options", "environments", "cell_timeout", "model"});
    for (const auto& [name, python] : table(root_.get("environments"))) environments_[std::string(name)] = word(python);
    if (const toml::node* limit = root_.get("cell_timeout")) {
      timeout_ = limit->value_or(0.0);
      if (!(timeout_ > 0)) throw at(limit->source(), "cell_timeout is a number of seconds, more than 0");
    }
    for (const toml::node* model : several(root_.get("model"))) add_model(table(model));
    if (cells_.empty())
      throw UsageError(text("{} lists no model. Add one under [[model]], with a reference", path_.string()));
    return std::move(cells_);
  }

 private:
  UsageError at(const toml::source_region& region, const std::string& message) const {
    return UsageError{text("{}, line {}: {}", path_.string(), region.begin.line, message)};
  }

  void require_keys(const toml::table& entries, const std::vector<std::string_view>& known) const {
    for (const auto& [key, value] : entries) {
      if (std::ranges::count(known, key.str()) > 0) continue;
      const bool is_option = std::ranges::count(all_settings(), key.str(), &Setting::key) > 0;
      throw at(key.source(), text("there is no key \"{}\" here.{}", key.str(),
                                  is_option ? " It belongs under options." : suggestion(key.str(), known)));
    }
  }

  const toml::table& table(const toml::node* node) const {
    static const toml::table empty;
    if (node != nullptr && !node->is_table()) throw at(node->source(), "a table belongs here");
    return node != nullptr ? *node->as_table() : empty;
  }

  std::string word(const toml::node& node) const {
    if (!node.is_string() || node.as_string()->get().empty()) throw at(node.source(), "text in quotes belongs here");
    const std::string& words = node.as_string()->get();
    if (std::ranges::any_of(words, [](unsigned char c) { return c < 0x20; }))
      throw at(node.source(), "a backslash here makes a control character. Write paths with /");
    return words;
  }

  std::string required(const toml::table& entries, const char* key) const {
    if (!entries.contains(key)) throw at(entries.source(), text("this entry needs a {}", key));
    return word(*entries.get(key));
  }

  static std::vector<const toml::node*> several(const toml::node* node) {
    std::vector<const toml::node*> items;
    if (node != nullptr && !node->is_array()) return {node};
    for (std::size_t k = 0; node != nullptr && k < node->as_array()->size(); ++k)
      items.push_back(node->as_array()->get(k));
    return items;
  }

  static Value value_of(const toml::node& node) {
    if (const auto* entries = node.as_table()) {
      Value::Map map;
      for (const auto& [key, item] : *entries) map.entries.emplace_back(key.str(), value_of(item));
      return map;
    }
    if (node.is_array()) {
      Value::List list;
      for (const toml::node* item : several(&node)) list.push_back(value_of(*item));
      return list;
    }
    if (node.is_boolean()) return node.value_or(false);
    if (node.is_integer()) return node.value_or(std::int64_t{0});
    return node.is_floating_point() ? Value(node.value_or(0.0)) : Value(node.value_or(std::string_view("a date")));
  }

  void add_options(std::map<std::string, Value>& settings, const toml::node* options) const {
    for (const auto& [key, node] : table(options)) {
      const std::string name = join(split(key.str(), '-'), "_");
      if (name == "as") throw at(key.source(), "a suite lists its conversions under targets");
      try {
        Request scratch;
        apply_setting(scratch, name, settings[name] = value_of(node));
      } catch (const UsageError& error) {
        throw at(key.source(), error.what());
      }
    }
  }

  std::string python_of(const std::string& environment, const toml::node& mention) const {
    if (environments_.contains(environment)) return environments_.at(environment);
    throw at(mention.source(), text("there is no environment \"{}\". Add it under [environments]", environment));
  }

  void add_cell(const std::string& model, const std::string& reference, const toml::node* entry,
                std::map<std::string, Value> settings) {
    const std::string label = entry != nullptr ? word(*entry) : "onnxruntime";
    // "TARGET@ENVIRONMENT". A file's name may hold the same sign, before its extension.
    const std::size_t sign = label.rfind('@');
    const bool is_away = sign != std::string::npos && fs::path(label.substr(sign)).extension().empty();
    const std::string target = is_away ? label.substr(0, sign) : label;
    if (is_away) settings["candidate_python"] = python_of(label.substr(sign + 1), *entry);
    const bool is_file = !target_named(target);
    if (is_file && fs::path(target).extension().empty() && !is_directory(directory_ / target)) {
      const std::vector<std::string> names = split(target_names(), ',');
      std::vector<std::string_view> known;
      for (const std::string_view name : names) known.push_back(name.substr(name.find_first_not_of(' ')));
      throw at(entry->source(), text("there is no target \"{}\".{}", target, suggestion(target, known)));
    }
    if (!is_file) settings["as"] = target;
    if (!names_.insert(model + "/" + label).second)
      throw at(entry != nullptr ? entry->source() : root_.source(),
               text("{}/{} is listed twice. Give each model its own name", model, label));
    cells_.push_back({model, label,
                      Value::map({{"directory", directory_.string()},
                                  {"reference", reference},
                                  {"candidate", is_file ? Value(target) : Value()},
                                  {"settings", Value::map({settings.begin(), settings.end()})},
                                  {"timeout", timeout_}})});
  }

  void add_model(const toml::table& model) {
    require_keys(model, {"name", "reference", "targets", "environment", "options", "known"});
    const std::string reference = required(model, "reference");
    const std::string name = model.contains("name") ? word(*model.get("name")) : fs::path(reference).stem().string();
    std::map<std::string, Value> settings;
    add_options(settings, root_.get("options"));
    add_options(settings, model.get("options"));
    if (const toml::node* environment = model.get("environment"))
      settings["reference_python"] = settings["candidate_python"] = python_of(word(*environment), *environment);

    const std::size_t first = cells_.size();
    std::vector<const toml::node*> targets =
        several(model.contains("targets") ? model.get("targets") : root_.get("targets"));
    if (targets.empty() && lower_case(reference).ends_with(".onnx")) targets = {nullptr};
    if (targets.empty())
      throw at(model.source(), text("{} has no targets. List conversions or files, as in targets = [\"onnx\"]", name));
    for (const toml::node* target : targets) add_cell(name, reference, target, settings);

    for (const toml::node* node : several(model.get("known"))) {
      const toml::table& known = table(node);
      require_keys(known, {"target", "reason", "op"});
      const std::span own = std::span(cells_).subspan(first);
      const auto cell = std::ranges::find(own, required(known, "target"), &CellPlan::target);
      if (cell == own.end())
        throw at(known.get("target")->source(),
                 text("{} is not one of this model's targets", required(known, "target")));
      if (cell->known.empty()) {
        Value::Map task = cell->task.get<Value::Map>();
        task.entries.emplace_back("has_known_faults", true);
        cell->task = std::move(task);
      }
      cell->known.push_back({required(known, "reason"), known.contains("op") ? word(*known.get("op")) : ""});
    }
  }

  fs::path path_, directory_;
  toml::table root_;
  std::map<std::string, std::string> environments_;
  double timeout_ = 3600;
  std::set<std::string> names_;
  std::vector<CellPlan> cells_;
};

}  // namespace

std::vector<CellPlan> read_suite(const fs::path& path) { return SuiteReader(path).run(); }

std::vector<fs::path> list_input_files(const std::vector<CellPlan>& cells) {
  std::set<fs::path> files;
  for (const CellPlan& cell : cells) {
    const Value& task = cell.task;
    for (const Leaf& leaf : flatten(Value::List{task["reference"], task["candidate"], task["settings"]["inputs"]})) {
      if (const auto* name = leaf.value.get_if<std::string>())
        files.insert(fs::path(task["directory"].get<std::string>()) / *name);
    }
  }
  return {files.begin(), files.end()};
}

}  // namespace twinrun
