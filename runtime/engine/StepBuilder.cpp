#include "runtime/engine/StepBuilder.h"

#include <algorithm>
#include <array>
#include <cstring>

namespace mlac {

namespace {

/// The three runs of a step.
enum Run : uint8_t { kSingles, kShortChunks, kPromptChunks };

std::vector<Run> runsOf(std::span<const Request> requests, const Decoding &decoding) {
  std::vector<Run> runs(requests.size(), kPromptChunks);
  int room = decoding.rows;
  for (const Run run : {kSingles, kShortChunks})
    for (size_t i = 0; i < requests.size(); ++i) {
      const int tokens = requests[i].size();
      const bool isShortChunk = tokens > 1 && tokens <= decoding.chunkTokens &&
                                requests[i].sequence->length >= int64_t{tokens} * decoding.chunkDepth;
      if (tokens <= room && (run == kSingles ? tokens == 1 : isShortChunk)) {
        runs[i] = run;
        room -= tokens;
      }
    }
  return runs;
}

/// How much of a step some sequences take, or where the next one starts.
struct Extent {
  int sequences = 0, tokens = 0, pages = 0;

  Extent operator+(const Extent &other) const {
    return {sequences + other.sequences, tokens + other.tokens, pages + other.pages};
  }
};

Extent extentOf(const Request &request) {
  return {1, request.size(), static_cast<int>(request.sequence->pages.size())};
}

} // namespace

Step StepBuilder::build(std::span<const Request> requests, const Decoding &decoding) {
  const std::vector<Run> runs = runsOf(requests, decoding);
  Step step = {};
  std::array<Extent, 3> extents;
  for (size_t i = 0; i < requests.size(); ++i) {
    extents[runs[i]] = extents[runs[i]] + extentOf(requests[i]);
    step.outputs += requests[i].outputCount();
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
  const auto take = [&](int count, const int *&onDevice) {
    onDevice = device + used;
    used += count;
    return host + used - count;
  };
  const int *sequenceList = nullptr;
  const int *drawList = nullptr;
  int *sequences = take(kSequenceInts * step.sequences, sequenceList);
  int *tokenIds = take(step.tokens, step.tokenIds);
  int *positions = take(step.tokens, step.positions);
  int *slots = take(step.tokens, step.slots);
  int *outputRows = take(step.outputs, step.outputRows);
  int *draws = take(kDrawInts * step.outputs, drawList);
  int *pages = take(0, step.pages);
  step.sequenceList = reinterpret_cast<const StepSequence *>(sequenceList);
  step.draws = reinterpret_cast<const Draw *>(drawList);

  for (const Request &request : requests) {
    const Sequence &sequence = *request.sequence;
    Extent &start = starts[runs[&request - requests.data()]];
    const StepSequence entry = {start.tokens, request.size(), sequence.length + request.size(), start.pages};
    std::memcpy(sequences + ptrdiff_t{kSequenceInts} * start.sequences, &entry, sizeof entry);

    for (int i = 0; i < entry.tokens; ++i) {
      const int row = entry.firstToken + i;
      const int position = sequence.length + i;
      tokenIds[row] = request.tokens[i];
      positions[row] = position;
      slots[row] = sequence.pages[position / kPageTokens] * kPageTokens + position % kPageTokens;
      if (i >= entry.tokens - request.outputCount()) {
        *outputRows++ = row;
        const Draw draw = i + 1 == entry.tokens ? request.draw : Draw();
        std::memcpy(draws, &draw, sizeof draw);
        draws += kDrawInts;
      }
    }
    std::ranges::copy(sequence.pages, pages + start.pages);
    start = start + extentOf(request);
  }
  used += whole.pages;
  return step;
}

} // namespace mlac
