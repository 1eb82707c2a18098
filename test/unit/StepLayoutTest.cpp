#include "abi/Redraw.h"
#include "runtime/artifact/Manifest.h"
#include "support/Error.h"

#include <gtest/gtest.h>

#include <cstddef>

namespace mlac {
namespace {

#define STRUCT(type) concat(#type, " ", sizeof(type), ":")
#define FIELD(type, name) concat(" ", #name, "@", offsetof(type, name), "+", sizeof(decltype(type::name)))

/// All that stored kernels have compiled in.
std::vector<std::string> describeLayout() {
  return {concat("pages of ", kPageTokens, ", no token ", kNoToken),
          STRUCT(StepSequence) + FIELD(StepSequence, firstToken) + FIELD(StepSequence, tokens) +
              FIELD(StepSequence, context) + FIELD(StepSequence, firstPage),
          STRUCT(Draw) + FIELD(Draw, temperature) + FIELD(Draw, topK) + FIELD(Draw, topP) + FIELD(Draw, minP) +
              FIELD(Draw, key),
          STRUCT(Step) + FIELD(Step, tokenIds) + FIELD(Step, positions) + FIELD(Step, slots) + FIELD(Step, outputRows) +
              FIELD(Step, draws) + FIELD(Step, sequenceList) + FIELD(Step, pages) + FIELD(Step, tokens) +
              FIELD(Step, sequences) + FIELD(Step, decodes) + FIELD(Step, outputs) + FIELD(Step, processors) +
              FIELD(Step, pieceStart) + FIELD(Step, piecePages) + FIELD(Step, decodeRows),
          STRUCT(ExpertTile) + FIELD(ExpertTile, matrix) + FIELD(ExpertTile, first) + FIELD(ExpertTile, count),
          STRUCT(LaunchTimes) + FIELD(LaunchTimes, start) + FIELD(LaunchTimes, end),
          STRUCT(KernelParameters) + FIELD(KernelParameters, step) + FIELD(KernelParameters, blocks) +
              FIELD(KernelParameters, pointers) + FIELD(KernelParameters, times),
          STRUCT(LogitEdit) + FIELD(LogitEdit, token) + FIELD(LogitEdit, bias) + FIELD(LogitEdit, repetition) +
              FIELD(LogitEdit, penalty),
          STRUCT(RowToRedraw) + FIELD(RowToRedraw, draw) + FIELD(RowToRedraw, row) + FIELD(RowToRedraw, width) +
              FIELD(RowToRedraw, mask) + FIELD(RowToRedraw, firstEdit) + FIELD(RowToRedraw, edits)};
}

// An entry never changes. A new layout takes a new kArtifactVersion and a new entry, and must still run the kernels of
// the older ones. Version 1 has padding in place of `decodeRows`.
TEST(StepLayout, IsThatOfTheFormatsVersion) {
  const std::map<int, std::vector<std::string>> layouts = {
      {2,
       {"pages of 64, no token -1", "StepSequence 16: firstToken@0+4 tokens@4+4 context@8+4 firstPage@12+4",
        "Draw 20: temperature@0+4 topK@4+4 topP@8+4 minP@12+4 key@16+4",
        ("Step 88: tokenIds@0+8 positions@8+8 slots@16+8 outputRows@24+8 draws@32+8 sequenceList@40+8 pages@48+8 "
         "tokens@56+4 sequences@60+4 decodes@64+4 outputs@68+4 processors@72+4 pieceStart@76+4 piecePages@80+4 "
         "decodeRows@84+4"),
        "ExpertTile 16: matrix@0+4 first@4+4 count@8+4", "LaunchTimes 16: start@0+8 end@8+8",
        "KernelParameters 344: step@0+88 blocks@88+24 pointers@112+224 times@336+8",
        "LogitEdit 16: token@0+4 bias@4+4 repetition@8+4 penalty@12+4",
        "RowToRedraw 40: draw@0+20 row@20+4 width@24+4 mask@28+4 firstEdit@32+4 edits@36+4"}}};
  ASSERT_TRUE(layouts.contains(kArtifactVersion));
  EXPECT_EQ(describeLayout(), layouts.at(kArtifactVersion));
}

} // namespace
} // namespace mlac
