#include "formats/json.h"
#include "formats/npy.h"
#include "formats/safetensors.h"
#include "fuzz/readers.h"
#include "support.h"
#include "twinrun/diff.h"

namespace twinrun {
namespace {

namespace fs = std::filesystem;

Tensor generated_tensor(std::uint64_t seed) {
  const auto dtype =
      *rc::gen::element(DType::boolean, DType::int16, DType::uint64, DType::float16, DType::float32, DType::complex64);
  return random_tensor(
      *rc::gen::container<Shape>(*rc::gen::inRange<std::size_t>(0, 4), rc::gen::inRange<std::int64_t>(0, 6)), seed,
      dtype);
}

TEST(Npy, RoundTrips) {
  expect_property([](std::uint64_t seed) {
    const Tensor tensor = generated_tensor(seed);
    RC_ASSERT(identical(read_npy(own(write_npy(tensor))), tensor));
  });
}

TEST(Safetensors, RoundTrips) {
  const ScratchDirectory directory;
  expect_property([&](std::uint64_t seed) {
    const std::vector<std::pair<std::string, Tensor>> tensors{{"a \"é\"", generated_tensor(seed)},
                                                              {"b", generated_tensor(~seed)}};
    write_safetensors(directory / "t", tensors, Value::map({{"key", "value"}}));
    const Safetensors file = read_safetensors(map_file(directory / "t"));
    for (const std::size_t k : {0, 1})
      RC_ASSERT(file.set.tensors.at(k).name == tensors[k].first &&
                identical(file.set.tensors[k].load(), tensors[k].second));
    RC_ASSERT(file.metadata["key"].get<std::string>() == "value");
  });
}

TEST(Json, ErrorNamesItsCauseAndPosition) {
  for (const auto& [broken, message] :
       std::vector<std::pair<std::string, std::string>>{{"[1, 2", "truncated or has trailing text (line 1, column 6)"},
                                                        {"[1] [2]", "follows the top-level value (line 1, column 5)"},
                                                        {"{\n\"a\": nul}", "missing or malformed (line 2, column 6)"},
                                                        {"[\"\xff\"]", "not UTF-8 (line 1, column 3)"},
                                                        {"[1,\n \"a]", "no closing quote (line 2, column 2)"},
                                                        {"[\"a\tb\"]", "control character (line 1, column 4)"},
                                                        {"[1,]", "missing or malformed (line 1, column 4)"}}) {
    EXPECT_THAT([&] { read_json(own(broken)); }, testing::ThrowsMessage<UsageError>(testing::HasSubstr(message)));
  }
}

TEST(Json, WritesEachKindOfValue) {
  const Value value = Value::map({{"a\n\xff", Value::List{1, 1.0, 0.1, -HUGE_VAL, true, Value(), Value::List{}}}});
  EXPECT_EQ(write_json(value, false), "{\"a\\n\ufffd\":[1,1.0,0.1,\"-inf\",true,null,[]]}");
  EXPECT_EQ(write_json(Value::map({{"a", Value::List{1, 2}}}), true), "{\n  \"a\": [\n    1,\n    2\n  ]\n}");
}

/// The seeds of the fuzzer, which are sound files of each format. Each cut and each changed byte is read or refused.
TEST(Readers, SurviveDamage) {
  int seeds = 0;
  for (const fs::directory_entry& entry : fs::directory_iterator(TEST_DATA "/seeds")) {
    const std::string sound(map_file(entry).view);
    ASSERT_TRUE(read_any(sound)) << entry;
    EXPECT_FALSE(read_any(sound.substr(0, sound.size() / 2))) << entry;
    Random random(++seeds);
    for (int round = 0; round < 500; ++round) {
      std::string damaged = sound;
      damaged[1 + random.below(std::ssize(sound) - 1)] =
          static_cast<char>(random.chance(0.5) ? random.below(256) : '0' + random.below(10));
      read_any(random.chance(0.2) ? damaged.substr(0, random.below(std::ssize(sound))) : damaged);
    }
  }
  EXPECT_GE(seeds, 8);
}

TEST(Readers, RefuseEachKeptBadFile) {
  for (const fs::directory_entry& entry : fs::directory_iterator(TEST_DATA "/findings"))
    EXPECT_FALSE(read_any(map_file(entry).view)) << entry;
}

TEST(Diff, ComparesManyFilesOnSeveralThreads) {
  const ScratchDirectory directory;
  for (const std::string side : {"a", "b"}) {
    create_output_directory(directory / side);
    for (int k = 0; k < 40; ++k)
      write_file(directory / side / (std::to_string(k) + ".npy"),
                 write_npy(random_tensor({50, 50}, side == "b" && k == 17 ? 99 : k)));
  }
  const Report report = diff(directory / "a", directory / "b");
  ASSERT_THAT(report, Differs());
  EXPECT_THAT(report.findings.at(0).outputs, testing::ElementsAre(testing::Field(&Finding::Output::name, "17")));
  write_file(directory / "b/30.npy", "not an array");
  EXPECT_THROW(diff(directory / "a", directory / "b"), UsageError);
}

}  // namespace
}  // namespace twinrun
