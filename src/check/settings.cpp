#include "check/settings.h"

#include <algorithm>
#include <charconv>
#include <numeric>
#include <utility>

#include "base/text.h"
#include "runtime/targets.h"
#include "twinrun/error.h"

namespace twinrun {
namespace {

/// What a setting's parser throws. The caller knows which setting it was, and the form that it takes.
struct Malformed : std::exception {};

template <class Number>
Number number(const Value& value) {
  const auto* given = value.get_if<std::string>();
  const std::vector<double> numbers =
      given == nullptr && value.get_if<bool>() == nullptr ? numbers_in(value) : std::vector<double>{};
  const std::string written = value.get_if<std::int64_t>() != nullptr ? describe(value) : join(numbers);
  std::string_view word = given != nullptr ? *given : written;
  word.remove_prefix(std::min(word.find_first_not_of(" +"), word.size()));
  word = word.substr(0, word.find_last_not_of(' ') + 1);
  Number parsed{};
  const auto [end, error] = std::from_chars(word.begin(), word.end(), parsed);
  if (error != std::errc() || end != word.end()) throw Malformed();
  return parsed;
}

Value::List several(const Value& value) {
  return value.get_if<Value::List>() != nullptr ? value.get<Value::List>() : Value::List{value};
}

std::vector<std::string> words(const Value& value) { return Value(several(value)).items<std::string>(); }

/// A map, or "NAME=VALUE" one or more times. It is split at the last "=", since a tensor's name may hold one.
std::vector<std::pair<std::optional<std::string>, Value>> named(const Value& value) {
  if (const auto* map = value.get_if<Value::Map>()) return {map->entries.begin(), map->entries.end()};
  std::vector<std::pair<std::optional<std::string>, Value>> entries;
  for (const Value& item : several(value)) {
    const auto* word = item.get_if<std::string>();
    const std::size_t at = word != nullptr ? word->rfind('=') : std::string::npos;
    if (at == std::string::npos) entries.emplace_back(std::nullopt, item);
    if (at != std::string::npos) entries.emplace_back(word->substr(0, at), word->substr(at + 1));
  }
  return entries;
}

Value::List parts(const Value& value, char separator) {
  const auto* word = value.get_if<std::string>();
  return word != nullptr ? Value::list(split(*word, separator)).get<Value::List>() : value.get<Value::List>();
}

Shape parse_shape(Value value) {
  if (const auto* word = value.get_if<std::string>()) {
    std::string plain = lower_case(*word);
    std::erase_if(plain, [](char c) { return std::string_view("[]()").find(c) != std::string_view::npos; });
    std::ranges::replace(plain, ',', 'x');
    if (plain.ends_with('x')) plain.pop_back();
    value = plain;
  }
  Shape shape;
  for (const Value& size : parts(value, 'x')) shape.push_back(number<std::int64_t>(size));
  element_count(shape);
  return shape;
}

void set_tolerances(Tolerances& tolerances, const Value& value) {
  for (const auto& [name, bound] : named(value))
    (name ? tolerances.named[*name] : tolerances.all.emplace()) = number<double>(bound);
}

void set_ranges(Request& request, const Value& value) {
  for (const auto& [name, range] : named(value)) {
    const Value::List ends = parts(range, ':');
    if (ends.size() != 2) throw Malformed();
    request.options.ranges[name.value()] = {number<double>(ends[0]), number<double>(ends[1])};
  }
}

void set_precision(Request& request, const Value& value) {
  // TF32 has the digits of float16, and float8 weights those of 5-bit integers at the top of their range.
  static const std::map<std::string, std::pair<DType, int>> formats{
      {"float32", {DType::float32, 8}},   {"tf32", {DType::float16, 8}}, {"float16", {DType::float16, 8}},
      {"bfloat16", {DType::bfloat16, 8}}, {"float8", {DType::int8, 5}},  {"int8", {DType::int8, 8}},
      {"int4", {DType::int8, 4}}};
  std::tie(request.options.precision, request.options.weight_bits) = formats.at(value.get<std::string>());
}

void set_targets(Request& request, const Value& value) {
  request.targets.clear();
  for (std::string list : words(value)) {
    std::erase(list, ' ');
    std::ranges::copy_if(split(list, ','), std::back_inserter(request.targets), [&](const std::string& name) {
      return !name.empty() && std::ranges::count(request.targets, name) == 0;
    });
  }
}

/// A value as the command line takes it.
std::string typed_form(const Value& value, std::string_view separator) {
  if (const auto* list = value.get_if<Value::List>())
    return join(*list, separator, [&](const Value& item) { return typed_form(item, separator); });
  if (const auto* real = value.get_if<double>()) return text("{}", *real);
  return value.get_if<std::string>() != nullptr ? value.get<std::string>() : describe(value);
}

std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char c : a) {
    std::size_t diagonal = row[0]++;
    for (std::size_t k = 1; k < row.size(); ++k)
      diagonal = std::exchange(row[k], std::min({row[k] + 1, row[k - 1] + 1, diagonal + (c == b[k - 1] ? 0 : 1)}));
  }
  return row.back();
}

}  // namespace

std::string Setting::option() const { return "--" + join(split(key, '_'), "-"); }

std::span<const Setting> all_settings() {
  using enum Setting::Trait;
  using V = const Value&;
  static const std::vector<Setting> table{
      {"as", "TARGET,...", "Convert the reference, then check: " + target_names(), repeats, set_targets},
      {"inputs", "FILE", "Real inputs, in place of the example; repeat for more samples", repeats | replays | records,
       [](Request& r, V v) { std::ranges::copy(words(v), std::back_inserter(r.input_files)); }},
      {"shape", "NAME=1x3x224x224", "Fix an input's shape", repeats | replays | records,
       [](Request& r, V v) {
         for (const auto& [name, shape] : named(v)) r.options.shapes[name.value()] = parse_shape(shape);
       }},
      {"range", "NAME=LO:HI", "Keep an input's generated values within a range", repeats | replays | records,
       set_ranges},
      {"dynamic", "all", "Vary every axis that the reference accepts at another size", replays | records,
       [](Request& r, V v) {
         if (v.get<std::string>() != "all") throw Malformed();
         r.options.infers_axes = true;
       }},
      {"large_offsets", "", "Also try inputs that span over 2^31 elements; this takes much memory", replays,
       [](Request& r, V v) { r.options.tries_large_offsets = v.get<bool>(); }},
      {"prompt", "TEXT", "Real text for a transformers model; repeat for more", repeats | replays,
       [](Request& r, V v) { r.prompts = words(v); }},
      {"max_length", "N", "The longest sequence that a language model is tried on", replays,
       [](Request& r, V v) {
         r.max_length = number<std::int64_t>(v);
         if (r.max_length < 1 || r.max_length > (1 << 20)) throw UsageError("max_length must be from 1 to 1048576");
       }},
      {"trust_remote_code", "", "Run the Python code that comes with a transformers model", replays | records,
       [](Request& r, V v) { r.trusts_remote_code = v.get<bool>(); }},
      {"outputs", "NAME", "Compare only this output; repeat for more", repeats | replays,
       [](Request& r, V v) { r.options.outputs = words(v); }},
      {"trials", "N", "How many trials to run; the goals that this cuts are not required", records,
       [](Request& r, V v) { r.options.trials = number<int>(v); }},
      {"trial", "N", "Run only the example and this trial, to replay a finding", 0,
       [](Request& r, V v) { r.options.only_trial = number<int>(v); }},
      {"budget", "SECONDS", "Time for trials; the goals that this cuts stay unmet", 0,
       [](Request& r, V v) { r.options.budget = number<double>(v); }},
      {"allow_unmet", "GOAL", "Accept an unmet goal, by name or glob pattern; repeat for more", repeats | records,
       [](Request& r, V v) { r.options.allowed_unmet = words(v); }},
      {"seed", "N", "Seed of the trials' inputs (default 0)", records,
       [](Request& r, V v) { r.options.seed = number<std::uint64_t>(v); }},
      {"rtol", "[NAME=]VALUE", "A relative tolerance of your own", repeats | replays | diffs,
       [](Request& r, V v) { set_tolerances(r.options.rtol, v); }},
      {"atol", "[NAME=]VALUE", "An absolute tolerance of your own", repeats | replays | diffs,
       [](Request& r, V v) { set_tolerances(r.options.atol, v); }},
      {"exact", "", "Every bit must agree", replays, [](Request& r, V v) { r.options.exact = v.get<bool>(); }},
      {"precision", "float32|tf32|float16|bfloat16|float8|int8|int4", "Judge the candidate as computing in this type",
       replays | records, set_precision},
      {"min_cosine", "VALUE", "Fail if an output's cosine over your samples is less", replays,
       [](Request& r, V v) { r.options.gates.min_cosine = number<double>(v); }},
      {"min_snr", "DECIBELS", "Fail if its signal-to-noise ratio is less", replays,
       [](Request& r, V v) { r.options.gates.min_snr = number<double>(v); }},
      {"min_top1", "SHARE", "Fail if a smaller share of its predictions agrees, from 0 to 1", replays,
       [](Request& r, V v) { r.options.gates.min_top1 = number<double>(v); }},
      {"max_kl", "NATS", "Fail if its mean KL divergence is more", replays,
       [](Request& r, V v) { r.options.gates.max_kl = number<double>(v); }},
      {"gradients", "", "Compare the gradients of inputs and parameters too", replays | records,
       [](Request& r, V v) { r.gradients = v.get<bool>(); }},
      {"strict", "", "Fail on edges too: allow no waivers", replays | records,
       [](Request& r, V v) { r.options.strict = v.get<bool>(); }},
      {"timeout", "SECONDS", "Limit for one call or conversion (default 600)", replays | records,
       [](Request& r, V v) { r.options.timeout = number<double>(v); }},
      {"device", "NAME", "Run the candidate on this device, such as cuda, GPU or Ascend", replays,
       [](Request& r, V v) { r.device = v.get<std::string>(); }},
      {"reference_python", "PATH", "Run the reference in this interpreter's environment", replays | records,
       [](Request& r, V v) { r.reference_python = v.get<std::string>(); }},
      {"candidate_python", "PATH", "Run the candidate in this interpreter's environment", replays,
       [](Request& r, V v) { r.candidate_python = v.get<std::string>(); }},
      {"reproducer", "DIR", "Write the smallest case that shows each fault", 0,
       [](Request& r, V v) { r.options.reproducer = v.get<std::string>(); }},
  };
  return table;
}

void apply_setting(Request& request, std::string_view key, const Value& value) {
  const auto setting = std::ranges::find(all_settings(), key, &Setting::key);
  if (setting == all_settings().end()) {
    std::vector<std::string_view> keys;
    for (const Setting& each : all_settings()) keys.push_back(each.key);
    throw UsageError(text("there is no option \"{}\".{}", key, suggestion(key, keys)));
  }
  try {
    if (!value.is_none()) setting->apply(request, value);
  } catch (const UsageError&) {
    throw;
  } catch (const std::exception&) {
    throw UsageError(text("cannot read {} as {}. Write it as {}", describe(value), key,
                          setting->form.empty() ? "true or false" : setting->form));
  }
}

void add_replay_commands(Report& report, const Request& request, const Value::Entries& settings) {
  const auto file = [](const std::string& path) {
    return " " + shell_word(path.starts_with('-') ? "./" + path : path);
  };
  std::string options;
  for (const auto& [key, value] : settings) {
    const Setting& setting = *std::ranges::find(all_settings(), key, &Setting::key);
    if (!setting.is(Setting::replays) || value.is_none()) continue;
    const auto add = [&](const std::string& word) {
      options += text(" {}{}{}", setting.option(), word.starts_with('-') ? '=' : ' ', shell_word(word));
    };
    if (setting.form.empty()) {
      options += value.get<bool>() ? " " + setting.option() : "";
    } else if (const auto* map = value.get_if<Value::Map>()) {
      for (const auto& [name, item] : map->entries) add(name + "=" + typed_form(item, key == "range" ? ":" : "x"));
    } else {
      for (const Value& item : several(value)) add(typed_form(item, ""));
    }
  }
  for (Finding& finding : report.findings) {
    const std::string target = finding.target.substr(0, finding.target.rfind(default_precision_suffix));
    const bool is_file = request.candidate && target == request.candidate->name;
    finding.replay = text("twinrun check{}{}{} --seed {} --trial {}", file(request.reference.name),
                          is_file ? file(target) : " --as " + shell_word(target), options, report.seed, finding.trial);
  }
}

Shape shape_from(const Value& value) {
  try {
    return parse_shape(value);
  } catch (const Malformed&) {
    throw UsageError(text("cannot read {} as a shape. Write it as 1x3x224x224", describe(value)));
  }
}

DType dtype_from(const std::string& word) {
  if (const std::optional<DType> dtype = dtype_named(lower_case(word))) return *dtype;
  throw UsageError(text("there is no dtype \"{}\". Use NumPy's names, such as float32, bfloat16 or uint8", word));
}

std::string suggestion(std::string_view word, const std::vector<std::string_view>& known) {
  const std::string typed = lower_case(std::string(word.substr(0, 64)));
  const auto nearest =
      std::ranges::min_element(known, {}, [&](std::string_view other) { return edit_distance(typed, other); });
  return nearest != known.end() && edit_distance(typed, *nearest) <= 2 ? text(" Did you mean \"{}\"?", *nearest)
                                                                       : text(" The choices are: {}", join(known));
}

}  // namespace twinrun
