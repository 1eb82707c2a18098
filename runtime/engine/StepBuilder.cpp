#include "runtime/engine/StepBuilder.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

namespace mlac {

namespace {

/// The three runs of a step.
enum Run : uint8_t { kSingles, kShortChunks, kPromptChunks };

std::vector<Run> runsOf(std::span<const Append> appends, const Decoding &decoding) {
  std::vector<Run> runs(appends.size(), kPromptChunks);
  int room = decoding.rows;
  for (const Run run : {kSingles, kShortChunks})
    for (size_t i = 0; i < appends.size(); ++i) {
      const int tokens = appends[i].size();
      const bool isShortChunk = tokens > 1 && tokens <= decoding.chunkTokens &&
                                appends[i].sequence->length >= int64_t{tokens} * decoding.chunkDepth;
      if (tokens <= room && (run == kSingles ? tokens == 1 : isShortChunk)) {
        runs[i] = run;
        room -= tokens;
      }
    }
  return runs;
}

/// How much of a step some sequences take, or where the next one starts. The pages are the first group's.
struct Extent {
  int sequences = 0, tokens = 0, pages = 0;

  Extent operator+(const Extent &other) const {
    return {sequences + other.sequences, tokens + other.tokens, pages + other.pages};
  }
};

Extent extentOf(const Append &append) {
  return {1, append.size(), static_cast<int>(append.sequence->tables[0].pages.size())};
}

} // namespace

Step StepBuilder::build(std::span<const Append> appends, const Decoding &decoding, std::span<const CacheGroup> groups) {
  const std::vector<Run> runs = runsOf(appends, decoding);
  Step step = {};
  std::array<Extent, 3> extents;
  for (size_t i = 0; i < appends.size(); ++i) {
    extents[runs[i]] = extents[runs[i]] + extentOf(appends[i]);
    step.outputs += appends[i].outputCount();
  }
  std::array<Extent, 3> starts = {Extent(), extents[kSingles], extents[kSingles] + extents[kShortChunks]};
  const Extent whole = starts[kPromptChunks] + extents[kPromptChunks];
  step.sequences = whole.sequences;
  step.tokens = whole.tokens;
  step.decodes = extents[kSingles].sequences;
  step.decodeRows = starts[kPromptChunks].tokens;
  step.pieceStart = starts[kPromptChunks].pages;
  step.piecePages = extents[kPromptChunks].pages;

  used = 0;
  placed.clear();
  const auto take = [&](int count, const int *&onDevice) {
    onDevice = device + used;
    used += count;
    return host + used - count;
  };
  const int groupCount = static_cast<int>(groups.size());
  const int *sequenceList = nullptr;
  const int *drawList = nullptr;
  int *sequences = take(groupCount * kSequenceInts * step.sequences, sequenceList);
  int *tokenIds = take(step.tokens, step.tokenIds);
  int *positions = take(step.tokens, step.positions);
  int *slots = take(groupCount * step.tokens, step.slots);
  int *outputRows = take(step.outputs, step.outputRows);
  int *draws = take(kDrawInts * step.outputs, drawList);
  int *pages = take(0, step.pages);
  step.sequenceList = reinterpret_cast<const StepSequence *>(sequenceList);
  step.draws = reinterpret_cast<const Draw *>(drawList);

  int pagesEnd = whole.pages; // the other groups' follow, in any order
  for (const Append &append : appends) {
    const Sequence &sequence = *append.sequence;
    Extent &start = starts[runs[&append - appends.data()]];
    const int tokens = append.size();
    placed.push_back({start.tokens, tokens});
    std::ranges::copy(append.tokens, tokenIds + start.tokens);
    std::iota(positions + start.tokens, positions + start.tokens + tokens, sequence.length);
    for (int i = tokens - append.outputCount(); i < tokens; ++i, draws += kDrawInts) {
      *outputRows++ = start.tokens + i;
      const int64_t place = i - tokens + std::ssize(append.draws);
      const Draw draw = place < 0 ? Draw() : append.draws[place];
      std::memcpy(draws, &draw, sizeof draw);
    }

    for (int group = 0; group < groupCount; ++group) {
      const PageTable &table = sequence.tables[group];
      const int place =
          group == 0 ? start.pages : std::exchange(pagesEnd, pagesEnd + static_cast<int>(table.pages.size()));
      std::ranges::copy(table.pages, pages + place);
      const StepSequence entry = {start.tokens, tokens, sequence.length + tokens, place - table.first};
      std::memcpy(sequences + ptrdiff_t{kSequenceInts} * (group * step.sequences + start.sequences), &entry,
                  sizeof entry);
      const int pageRows = groups[group].pageRows();
      for (int i = 0; i < tokens; ++i) {
        const int row = (sequence.length + i) / groups[group].tokensPerRow;
        slots[group * step.tokens + start.tokens + i] = table[row / pageRows] * pageRows + row % pageRows;
      }
    }
    start = start + extentOf(append);
  }
  used += pagesEnd;
  return step;
}

} // namespace mlac
