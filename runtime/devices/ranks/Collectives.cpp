#include "runtime/devices/ranks/Collectives.h"

#include "support/Units.h"

#include <algorithm>

namespace mlac {
namespace {

int64_t stagedRowBytes(const Collective &gather) {
  return std::ssize(gather.partBytes) * std::ranges::max(gather.partBytes);
}

} // namespace

int64_t Collectives::stagingBytes(const Plan &plan) {
  // The logits of a decoding batch go in one turn, unless the vocabulary is large as well.
  constexpr int64_t kWantedRows = 256, kWantedBytes = 32 * kMiB;
  int64_t rowBytes = 0;
  for (const Program *program : plan.allPrograms())
    for (const Launch &launch : program->launches)
      if (launch.collective && launch.collective->kind == Collective::Kind::AllGather)
        rowBytes = std::max(rowBytes, stagedRowBytes(*launch.collective));
  return std::max(rowBytes, std::min(kWantedRows * rowBytes, kWantedBytes));
}

void Collectives::run(const Collective &collective, std::byte *rows, int64_t count) {
  if (collective.kind == Collective::Kind::AllReduce) {
    if (!isAlone)
      transport.allReduce({reinterpret_cast<float *>(rows), count * collective.rowBytes / sizeof(float)});
    return;
  }
  const int64_t turnRows = std::ssize(staging) / stagedRowBytes(collective);
  for (int64_t first = 0; first < count; first += turnRows)
    gather(collective, rows + first * collective.rowBytes, std::min(turnRows, count - first));
}

void Collectives::gather(const Collective &collective, std::byte *rows, int64_t count) {
  const std::vector<int64_t> &parts = collective.partBytes;
  const int64_t widest = std::ranges::max(parts);
  const auto blockOf = [&](size_t owner) { return staging.subspan(owner * count * widest, count * widest); };
  transport.copyRows({rows, collective.rowBytes}, {blockOf(rank).data(), widest}, widest, count);
  if (!isAlone)
    transport.allGather(blockOf(rank), staging.first(count * stagedRowBytes(collective)));

  // One row whose parts are full lies there as it should.
  if (count == 1 && !isAlone && std::ranges::min(parts) == widest)
    return transport.copyRows({staging.data(), collective.rowBytes}, {rows, collective.rowBytes},
                              stagedRowBytes(collective), 1);
  for (size_t owner = 0; owner < parts.size(); rows += parts[owner++])
    transport.copyRows({blockOf(isAlone ? rank : owner).data(), widest}, {rows, collective.rowBytes}, parts[owner],
                       count);
}

} // namespace mlac
