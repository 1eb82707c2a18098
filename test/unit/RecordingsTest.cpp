#include "runtime/engine/Recordings.h"

#include "runtime/engine/Engine.h"
#include "support/Checksum.h"
#include "test/unit/TemporaryFolder.h"

#include <gmock/gmock.h>

#include <list>

namespace mlac {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;
using testing::Pair;

constexpr int kContext = 256, kEarlyContext = 64, kStepTokens = 128;
enum KernelNumber : uint8_t { kToken, kEarlyFew, kFew, kBatch };

/// What a device has done: the kernel of each step, and its tokens.
struct Diary {
  std::vector<std::pair<int, int>> launched, recorded, replayed;
};

/// It computes nothing.
class DiaryDevice final : public Device {
public:
  explicit DiaryDevice(Diary &diary) : diary(diary) {}

  std::string name() const override { return "diary"; }
  int processors() const override { return 1; }
  DeviceMemory memory() const override { return {}; }
  int64_t freeBytesNow() const override { return 0; }
  std::byte *allocate(int64_t bytes) override { return blocks.emplace_back(bytes).data(); }
  std::byte *allocateOnHost(int64_t bytes) override { return allocate(bytes); }
  void release(std::byte *) noexcept override {}
  const std::byte *loadWeights(const Artifact &, int64_t) override { return nullptr; }
  void upload(std::span<const std::byte>, std::byte *) override {}
  void download(const std::byte *, std::span<std::byte>) override {}
  void copy(std::span<const std::byte>, std::byte *) override {}
  void finish() override {}
  std::vector<LaunchTimes> time(std::vector<BoundLaunch>) override { return {}; }

  void run(std::span<const BoundLaunch> launches) override { diary.launched.push_back(entryOf(launches)); }
  std::function<void()> record(std::vector<BoundLaunch> launches) override {
    diary.recorded.push_back(entryOf(launches));
    return [this, entry = diary.recorded.back()] { diary.replayed.push_back(entry); };
  }

private:
  static std::pair<int, int> entryOf(std::span<const BoundLaunch> launches) {
    return {launches.front().kernel, launches.front().blocks};
  }

  Diary &diary;
  std::list<std::vector<std::byte>> blocks;
};

/// Each program has one launch, of a kernel of its own.
Plan planOfFourPrograms() {
  Plan plan = {100, kContext, {}, 0, {{16}}, std::vector(4, Kernel{"kernel"}), {}};
  const auto add = [&](int kernel, int tokens, std::optional<int> context) {
    const Launch launch = {kernel, {Formula("tokens")}, {}, "", 0, {}};
    plan.programs.push_back({"program", tokens, context, 0, {launch}, {tokens, tokens, 0}});
  };
  add(kToken, 1, std::nullopt);
  add(kEarlyFew, 16, kEarlyContext);
  add(kFew, 16, std::nullopt);
  add(kBatch, kStepTokens, std::nullopt);
  return plan;
}

struct RecordingsTest : testing::Test {
  Path writeArtifact() const {
    Path root = folder / "";
    Manifest manifest;
    manifest.target = "cuda";
    manifest.ranks = {{"plan-0.json", "weights-0.bin"}};
    for (const auto &[name, text] :
         std::map<std::string, std::string>{{"plan-0.json", planOfFourPrograms().serialise()}, {"weights-0.bin", ""}}) {
      writeFile(root / name, text);
      manifest.files[name] = {std::ssize(text), checksumOf(text)};
    }
    writeFile(root / kManifestName, manifest.serialise());
    return root;
  }

  /// Appends each of `counts` tokens to a sequence of that `length`.
  void step(const std::vector<int> &counts, int length, Outputs outputs = Outputs::All) {
    const std::vector<int> ids(kStepTokens);
    std::list<Sequence> sequences;
    std::vector<Append> appends;
    for (const int count : counts) {
      Sequence &sequence = sequences.emplace_back(Sequence{length});
      sequence.tables[0].pages.resize(CacheGroup().pagesFor(length + count));
      appends.push_back({&sequence, std::span(ids).first(count), outputs});
    }
    engine.step(appends);
  }

  TemporaryFolder folder;
  Diary diary;
  Artifact artifact{writeArtifact()};
  Engine engine{artifact, std::make_unique<DiaryDevice>(diary), {64, kContext, kStepTokens, kStepTokens, 256, {{4}}}};
};

TEST_F(RecordingsTest, StepsThatAreRecordedAheadReplayFromTheirFirstAtAnyContext) {
  engine.recordAhead(3);
  engine.recordAhead(2);
  EXPECT_THAT(diary.recorded,
              ElementsAre(Pair(kToken, 1), Pair(kEarlyFew, 2), Pair(kFew, 2), Pair(kEarlyFew, 3), Pair(kFew, 3)));
  step({1}, 200, Outputs::Last);
  step({2}, kEarlyContext - 2);
  step({2}, kEarlyContext - 1);
  step({3}, 0);
  step({3}, kContext - 3);
  EXPECT_EQ(diary.replayed, diary.recorded);
  EXPECT_THAT(diary.launched, IsEmpty());
  step({4}, 0);
  EXPECT_THAT(diary.launched, ElementsAre(Pair(kEarlyFew, 4)));
}

TEST_F(RecordingsTest, RecordingAheadStopsAtTheLongestRecordedChunkAndStartsAnewAfterAResize) {
  engine.recordAhead(64);
  EXPECT_THAT(diary.recorded.back(), Pair(kFew, Recordings::kFewTokens));
  diary.recorded.clear();
  engine.resize({1, kEarlyContext, kStepTokens, 2, 64, {{1}}}, {});
  engine.recordAhead(64);
  EXPECT_THAT(diary.recorded, ElementsAre(Pair(kToken, 1), Pair(kEarlyFew, 2)));
}

TEST_F(RecordingsTest, NoTrafficMakesMoreThanMemoryIsKeptForOrCrowdsPlainStepsOut) {
  const auto repeat = [&](const std::vector<int> &counts, Outputs outputs) {
    for (const int length : {10, 100})
      for (int round = 0; round < 18; ++round)
        step(counts, length, outputs);
  };
  for (const Outputs outputs : {Outputs::All, Outputs::Last, Outputs::None})
    for (int count = 2; count <= 17; ++count) {
      repeat({count}, outputs);
      repeat({count, 1}, outputs);
    }
  diary.replayed.clear();
  for (const int batch : {1, 8, 64})
    repeat(std::vector(batch, 1), Outputs::Last);
  EXPECT_THAT(diary.replayed, testing::IsSupersetOf({Pair(kToken, 1), Pair(kFew, 8), Pair(kBatch, 64)}));

  for (const Outputs outputs : {Outputs::Last, Outputs::None})
    for (int batch = 1; batch <= 40; ++batch)
      repeat(std::vector(batch, 1), outputs);
  EXPECT_EQ(std::ssize(diary.recorded), Recordings::mostOf(Entry::Model));
  EXPECT_EQ(graphBytes(engine.plan()), std::ssize(diary.recorded) * 10 * kKiB);
}

} // namespace
} // namespace mlac
