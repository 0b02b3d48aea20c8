#include "formats/polygraphy.h"

#include <simdutf.h>

#include "base/text.h"
#include "formats/json.h"
#include "formats/npy.h"

namespace twinrun {
namespace {

/// The JSON with each array's digits replaced by "#INDEX". The parser then reads kilobytes, however large the file is.
struct Document {
  Value root;
  std::vector<Bytes> arrays;
};

Document read_document(const Bytes& file) {
  constexpr std::string_view array_start = "\"k05VTVBZ";  // The magic number of a .npy file, in base64.
  Document document;
  std::string skeleton;
  std::string_view rest = file.view;
  for (std::size_t start = 0; (start = rest.find(array_start)) != std::string_view::npos;) {
    const std::size_t end = rest.find('"', start + 1);
    if (end == std::string_view::npos) break;
    skeleton += text("{}\"#{}\"", rest.substr(0, start), document.arrays.size());
    document.arrays.push_back({rest.substr(start + 1, end - start - 1), file.owner});
    release_pages(rest.data(), end);
    rest.remove_prefix(end + 1);
  }
  try {
    document.root = read_json(own(std::move(skeleton.append(rest))));
  } catch (const UsageError&) {
    read_json(file);  // Throws with the position in the file itself.
    throw;
  }
  return document;
}

Tensor decode_array(std::string_view digits) {
  const auto room = static_cast<std::int64_t>(simdutf::maximal_binary_length_from_base64(digits.data(), digits.size()));
  const Tensor content(DType::uint8, {room});
  const simdutf::result result =
      simdutf::base64_to_binary(digits.data(), digits.size(), reinterpret_cast<char*>(content.data()));
  release_pages(digits.data(), digits.size());
  if (result.error != simdutf::SUCCESS) throw UsageError("an array is not in base64");
  return read_npy({content.bytes().substr(0, result.count), std::make_shared<Tensor>(content)});
}

void add_arrays(SavedSet& set, const Document& document, const Value& arrays, const std::string& group) {
  for (const auto& [name, entry] : arrays.get<Value::Map>().entries) {
    const auto* reference = (entry["values"].is_none() ? entry : entry["values"])["array"].get_if<std::string>();
    const bool is_array = reference != nullptr && reference->starts_with('#');
    const std::size_t index = is_array ? std::strtoull(reference->c_str() + 1, nullptr, 10) : document.arrays.size();
    if (index >= document.arrays.size())
      throw UsageError(text("\"{}\" is not a NumPy array, and nothing else is unpickled", name));
    set.tensors.push_back({name, [encoded = document.arrays[index]] { return decode_array(encoded.view); }, group});
  }
}

bool is_feed(const Value& value) {
  const auto* map = value.get_if<Value::Map>();
  return map != nullptr && !map->entries.empty() && !map->entries[0].second["polygraphy_class"].is_none();
}

}  // namespace

std::optional<SavedSet> read_polygraphy(const Bytes& file) {
  const Document document = read_document(file);
  const Value& root = document.root;
  SavedSet set;
  const auto number = [](std::size_t k, const Value::List& all) { return all.size() > 1 ? text("{}", k) : ""; };
  const auto* list = root.get_if<Value::List>();
  // In a directory, each file holds one iteration's inputs without the list.
  if (is_feed(list != nullptr && !list->empty() ? list->front() : root)) {
    const Value::List iterations = list != nullptr ? *list : Value::List{root};
    for (std::size_t k = 0; k < iterations.size(); ++k) add_arrays(set, document, iterations[k], number(k, iterations));
    return set;
  }
  if (root["polygraphy_class"].is_none()) return std::nullopt;
  const auto& runners = root["lst"].get<Value::List>();
  for (std::size_t runner = 0; runner < runners.size(); ++runner) {
    const auto& pair = runners[runner].get<Value::List>();
    if (pair.size() != 2) throw UsageError("a runner's entry is not a name and a list of iterations");
    const auto& iterations = pair[1].get<Value::List>();
    for (std::size_t k = 0; k < iterations.size(); ++k) {
      add_arrays(set, document, iterations[k]["outputs"],
                 runners.size() > 1 ? text("runner{}/{}", runner, k) : number(k, iterations));
    }
  }
  return set;
}

}  // namespace twinrun
