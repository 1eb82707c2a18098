// The GPU's repacking on the emulator. Kernels cannot share a file with the compiler, whose specs have wider integers.
#pragma once

#include "support/Floats.h"

#include <array>
#include <cstddef>

namespace mlac {

struct RepackCase {
  int rows, columns;
  int group; ///< 0 for floats
  Coding coding = Coding::Int4;
};

/// Each coding with whole tiles, and with a partial band, strip, chunk and group.
inline constexpr std::array<RepackCase, 11> kRepackCases = {{{128, 128, 0},
                                                             {70, 71, 0},
                                                             {128, 256, 64},
                                                             {48, 72, 20},
                                                             {70, 75, 15},
                                                             {18, 75, 75},
                                                             {128, 256, 128, Coding::Fp8},
                                                             {70, 75, 32, Coding::Fp8},
                                                             {128, 128, 32, Coding::Mxfp4},
                                                             {70, 72, 32, Coding::Mxfp4},
                                                             {70, 136, 16, Coding::Nvfp4}}};

void runRepack(size_t caseIndex, int matrices, const void *strips, const int *places, void *fragments);

} // namespace mlac
