#include "runtime/StepBuilder.h"

#include <algorithm>
#include <cstring>

namespace mlac {

Step StepBuilder::build(std::span<const Request> requests) {
  Step step = {};
  step.sequences = static_cast<int>(requests.size());
  for (const Request &request : requests) {
    step.tokens += request.size();
    step.outputs += request.outputCount();
    const bool isDecode = request.size() == 1 && step.decodes < kMaxDecodes;
    step.decodes += isDecode ? 1 : 0;
    (isDecode ? step.pieceStart : step.piecePages) += static_cast<int>(request.sequence->pages.size());
  }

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

  int decodes = 0;
  int chunks = 0;
  int chunkRow = step.decodes;
  int decodePage = 0;
  int chunkPage = step.pieceStart;
  for (const Request &request : requests) {
    const Sequence &sequence = *request.sequence;
    const bool isDecode = request.size() == 1 && decodes < step.decodes;
    int &nextPage = isDecode ? decodePage : chunkPage;
    const ptrdiff_t index = isDecode ? decodes : step.decodes + chunks++;
    const StepSequence entry = {isDecode ? decodes++ : chunkRow, request.size(), sequence.length + request.size(),
                                nextPage};
    chunkRow += isDecode ? 0 : request.size();
    std::memcpy(sequences + kSequenceInts * index, &entry, sizeof entry);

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
    std::ranges::copy(sequence.pages, pages + nextPage);
    nextPage += static_cast<int>(sequence.pages.size());
  }
  used += chunkPage;
  return step;
}

} // namespace mlac
