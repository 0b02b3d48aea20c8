#include <sys/stat.h>

#include "base/files.h"
#include "base/text.h"
#include "base/threads.h"
#include "support.h"

namespace twinrun {
namespace {

/// Stored seeds, and the commands that replay findings, depend on these numbers.
TEST(Random, IsTheSameEverywhere) {
  Random random(1, 2);
  EXPECT_EQ(random.bits(), 5796968857530213156U);
  EXPECT_EQ(random.normal(), 1.2521614022799259);
}

TEST(Text, UsersTextStaysText) {
  EXPECT_EQ(shell_word("it's $HOME"), R"('it'\''s $HOME')");
  EXPECT_EQ(printable("é\x1b\xff"), R"(é\x1b\xff)");
  EXPECT_EQ(printable("\u0085\u2066\xe2\x80"), R"(\u0085\u2066\xe2\x80)");
  EXPECT_EQ(shell_word("a\t%"), R"-("$(printf 'a\011\045')")-");
  EXPECT_EQ(markup_text("<a href='x'>&"), "&#60;a href=&#39;x&#39;&#62;&#38;");
  EXPECT_EQ(code_span("a`|b"), "`a'¦b`");
}

TEST(Files, WritingKeepsALinkAndItsPermissions) {
  const ScratchDirectory directory;
  write_file(directory / "private", "old");
  chmod((directory / "private").c_str(), 0600);
  create_symlink(directory / "private", directory / "link");
  write_file(directory / "link", "new");
  EXPECT_EQ(map_file(directory / "private").view, "new");
  EXPECT_EQ(status(directory / "private").permissions(), std::filesystem::perms(0600));
}

TEST(Threads, EveryIndexRunsOnceAndAnErrorComesOut) {
  std::vector<int> visits(1000);
  for_each_index(visits.size(), 4, [&](std::size_t k) { ++visits[k]; });
  EXPECT_THAT(visits, testing::Each(1));
  EXPECT_THROW(
      for_each_index(1000, 4, [](std::size_t k) { return k == 500 ? throw std::out_of_range("500") : void(); }),
      std::out_of_range);
}

}  // namespace
}  // namespace twinrun
