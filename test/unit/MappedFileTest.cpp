#include "support/MappedFile.h"

#include "test/unit/Refuses.h"
#include "test/unit/TemporaryFolder.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

namespace mlac {
namespace {

constexpr size_t kPages = 1 << 16;

/// From a while ago, so that a write changes its time even where the clock is coarse.
Path oldFile(const TemporaryFolder &folder, const char *name = "weights") {
  writeFile(folder / name, std::string(kPages, 'a'));
  last_write_time(folder / name, std::filesystem::file_time_type::clock::now() - std::chrono::hours(1));
  return folder / name;
}

TEST(MappedFile, ShowsTheContentsEvenIfThereAreNone) {
  const TemporaryFolder folder;
  writeFile(folder / "empty", "");
  writeFile(folder / "letter", "a");
  EXPECT_TRUE(MappedFile(folder / "empty").bytes().empty());
  const MappedFile letter(folder / "letter");
  EXPECT_EQ(std::vector(letter.bytes().begin(), letter.bytes().end()), std::vector{std::byte{'a'}});
}

TEST(MappedFile, NoticesAWriteAtTheSameSize) {
  const TemporaryFolder folder;
  const MappedFile mapped(oldFile(folder));
  mapped.checkUnchanged();
  std::fstream(folder / "weights") << 'b';
  EXPECT_THAT([&] { mapped.checkUnchanged(); }, refuses("weights was written to"));
}

TEST(MappedFile, AsksOnceAboutAWriteWhoseTimeWasSetBack) {
  const TemporaryFolder folder;
  const MappedFile mapped(oldFile(folder));
  int questions = 0;
  const auto check = [&] {
    mapped.checkUnchanged([&] {
      ++questions;
      return mapped.bytes().front() == std::byte{'a'};
    });
  };
  const auto before = last_write_time(folder / "weights");
  const auto writeUntilNoticed = [&](char letter) { // the file's clock may be coarse
    questions = 0;
    while (questions == 0) { // NOLINT(bugprone-infinite-loop): check() counts
      std::fstream(folder / "weights") << letter;
      last_write_time(folder / "weights", before);
      check();
    }
  };
  writeUntilNoticed('a');
  check();
  EXPECT_EQ(questions, 1);
  EXPECT_THAT([&] { writeUntilNoticed('b'); }, refuses("weights was written to"));
}

TEST(MappedFile, ReadsZerosPastANewEndAndSaysSo) {
  const TemporaryFolder folder;
  const MappedFile other(oldFile(folder, "other"));
  const MappedFile mapped(oldFile(folder));
  const auto before = last_write_time(folder / "weights");
  resize_file(folder / "weights", 0);
  last_write_time(folder / "weights", before);
  EXPECT_EQ(mapped.bytes().back(), std::byte{0});
  EXPECT_THAT([&] { mapped.checkUnchanged(); }, refuses("weights can no longer be read"));
  EXPECT_EQ(other.bytes().back(), std::byte{'a'});
  other.checkUnchanged();
}

TEST(MappedFile, OutlivesItsName) {
  const TemporaryFolder folder;
  const MappedFile mapped(oldFile(folder));
  writeFile(folder / "weights", "new");
  EXPECT_EQ(mapped.bytes().back(), std::byte{'a'});
  mapped.checkUnchanged();
}

TEST(MappedFileDeathTest, LeavesOtherFaultsFatal) {
  const TemporaryFolder folder;
  const MappedFile mapped(oldFile(folder));
  const int descriptor = open(oldFile(folder, "other").c_str(), O_RDONLY);
  const auto *foreign = static_cast<volatile char *>(mmap(nullptr, kPages, PROT_READ, MAP_PRIVATE, descriptor, 0));
  close(descriptor);
  resize_file(folder / "other", 0);
  EXPECT_DEATH(std::ignore = char{*foreign}, "");
}

} // namespace
} // namespace mlac
