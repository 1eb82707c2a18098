#include "support/File.h"

#include "test/unit/Refuses.h"
#include "test/unit/TemporaryFolder.h"

#include <array>

namespace mlac {
namespace {

std::string contentsOf(const Path &path) { return readFile(path, 100); }

TEST(OutputFile, ReadersSeeTheOldContentsUntilTheCommit) {
  const TemporaryFolder folder;
  writeFile(folder / "report", "old and long");
  OutputFile file(folder / "report");
  file.append("ne");
  file.append("w");
  EXPECT_EQ(contentsOf(folder / "report"), "old and long");
  file.commit();
  EXPECT_EQ(contentsOf(folder / "report"), "new");
  EXPECT_EQ(folder.entries(), 1);
}

TEST(OutputFile, WithoutACommitLeavesNoTrace) {
  const TemporaryFolder folder;
  writeFile(folder / "report", "old");
  OutputFile(folder / "report").append("new");
  OutputFile(folder / "other").append("new");
  EXPECT_EQ(contentsOf(folder / "report"), "old");
  EXPECT_EQ(folder.entries(), 1);
}

TEST(OutputFile, TwoWritersOfOnePathDoNotMix) {
  const TemporaryFolder folder;
  OutputFile first(folder / "kernel");
  OutputFile second(folder / "kernel");
  first.append("the first");
  second.append("second");
  first.commit();
  EXPECT_EQ(contentsOf(folder / "kernel"), "the first");
  second.commit();
  EXPECT_EQ(contentsOf(folder / "kernel"), "second");
}

TEST(OutputFile, WritesThroughALink) {
  const TemporaryFolder folder;
  writeFile(folder / "target", "old");
  std::filesystem::create_symlink(folder / "target", folder / "link");
  writeFile(folder / "link", "new");
  EXPECT_TRUE(std::filesystem::is_symlink(folder / "link"));
  EXPECT_EQ(contentsOf(folder / "target"), "new");
}

TEST(OutputFile, WithoutACommitLeavesTheTargetOfALink) {
  const TemporaryFolder folder;
  writeFile(folder / "target", "old");
  std::filesystem::create_symlink("target", folder / "link");
  std::filesystem::create_symlink("absent", folder / "loose");
  OutputFile(folder / "link").append("new");
  OutputFile(folder / "loose").append("new");
  EXPECT_EQ(contentsOf(folder / "target"), "old");
  EXPECT_EQ(folder.entries(), 3);
}

TEST(OutputFile, KeepsTheModeOfWhatItReplaces) {
  const TemporaryFolder folder;
  writeFile(folder / "report", "old");
  std::filesystem::permissions(folder / "report", std::filesystem::perms::owner_all);
  writeFile(folder / "report", "new");
  EXPECT_EQ(std::filesystem::status(folder / "report").permissions(), std::filesystem::perms::owner_all);
}

TEST(OutputFile, RefusesALoopOfLinks) {
  const TemporaryFolder folder;
  std::filesystem::create_symlink("loop", folder / "loop");
  EXPECT_THAT([&] { OutputFile(folder / "loop"); }, refuses("loop: Too many levels of symbolic links"));
}

TEST(OutputFile, RefusesAnImpossiblePathAtOnce) {
  const TemporaryFolder folder;
  std::filesystem::create_directory(folder / "taken");
  EXPECT_THAT([&] { OutputFile(folder / "missing/report"); }, refuses("missing/report: No such file or directory"));
  EXPECT_THAT([&] { OutputFile(folder / "taken"); }, refuses("taken: Is a directory"));
}

TEST(File, WritesAtAnOffsetOfItsReservedSpace) {
  const TemporaryFolder folder;
  const File file = File::create(folder / "weights");
  file.reserve(5);
  file.write(2, std::as_bytes(std::span(std::string_view("ab"))));
  EXPECT_EQ(contentsOf(folder / "weights"), std::string("\0\0ab\0", 5));
}

TEST(File, RefusesToReadPastItsEnd) {
  const TemporaryFolder folder;
  writeFile(folder / "weights", "abcd");
  const File file = File::open(folder / "weights");
  std::array<std::byte, 2> bytes = {};
  file.read(2, bytes);
  EXPECT_THAT(bytes, testing::ElementsAre(std::byte{'c'}, std::byte{'d'}));
  EXPECT_THAT([&] { file.read(3, bytes); }, refuses("weights: the file is cut short"));
}

TEST(File, OpensOnlyRegularFiles) {
  const TemporaryFolder folder;
  EXPECT_THAT([&] { File::open(folder / "missing"); }, refuses("missing: No such file or directory"));
  EXPECT_THAT([&] { File::open(folder / "."); }, refuses("is not a regular file"));
}

} // namespace
} // namespace mlac
