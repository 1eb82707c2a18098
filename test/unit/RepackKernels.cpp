#include "test/unit/RepackKernels.h"

#define specs kernel_specs // NOLINT(readability-identifier-naming)
#include "offload/repack.cuh"

#include <utility>

namespace mlac {
namespace {

constexpr RepackSpec specOf(const RepackCase &each) {
  const bool isDense = each.group == 0;
  return {{.depth = each.columns,
           .channels = each.rows,
           .bits = isDense                      ? 16
                   : each.coding == Coding::Fp8 ? 8
                                                : 4,
           .group = isDense ? each.columns : each.group,
           .microscaling = each.coding == Coding::Mxfp4   ? Microscaling::Mxfp4
                           : each.coding == Coding::Nvfp4 ? Microscaling::Nvfp4
                                                          : Microscaling::None}};
}

template <size_t kIndex> constexpr RepackSpec kSpec = specOf(kRepackCases[kIndex]);

template <size_t kIndex> void launch(int matrices, const void *strips, const int *places, void *fragments) {
  const int blocks = matrices * kSpec<kIndex>.weights.bands();
  emulator::launch(blocks, RepackSpec::threads(), 0, [&] {
    int block = ptx::blockIndex();
    runPart<Repack<kSpec<kIndex>>>({}, block, blocks, PointersOf<kSpec<kIndex>>{strips, places, fragments});
  });
}

template <size_t... kIndex> constexpr auto launchersOf(std::index_sequence<kIndex...>) {
  return std::array{&launch<kIndex>...};
}

} // namespace

void runRepack(size_t caseIndex, int matrices, const void *strips, const int *places, void *fragments) {
  launchersOf(std::make_index_sequence<kRepackCases.size()>())[caseIndex](matrices, strips, places, fragments);
}

} // namespace mlac
