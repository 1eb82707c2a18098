// How the kernels for many tokens store a tile's results. The tensor cores stand still meanwhile, so a row's address is
// worked out once, and nothing branches.
#pragma once

#include "linear/epilogue.cuh"
#include "linear/tiles.cuh"

namespace mlac {

/// Stores a warp's sums. It is made before the product, so that looking up the items costs no time.
template <const auto &S, int kRows> class ResultWriter {
public:
  MLAC_DEVICE ResultWriter(const Step &step, const PointersOf<S> &pointers, const Tile<S> &tile, int lane,
                           int split = 0)
      : step(step), pointers(pointers), tile(tile), lane(lane), split(split) {
#pragma unroll
    for (int i = 0; i < kHeld; ++i) {
      const int item = tile.itemAt(pointers, i * kWarpLanes + lane);
      if constexpr (Tile<S>::kRouted)
        offsets[i] = static_cast<unsigned>(Output::offset(tile.rowOf(item), tile.headOf(item)));
      if constexpr (S.takesBytes)
        inputScales[i] =
            pointers.inputScales[RowsOf<S.input>::offset(tile.rowOf(item), tile.headOf(item)) / (S.weights.depth / 2)];
    }
  }

  /// The sums are those of strips `kStripsApart` from `firstStrip` on, and of octets from `firstOctet` on. Each four
  /// are two channels of two tokens. It has `kLoads` of the residual in flight.
  template <int kStripsApart, int kLoads = 8, int kStrips, int kOctets>
  MLAC_DEVICE void write(const float (&sums)[kStrips][kOctets][4], float factor, int firstStrip,
                         int firstOctet = 0) const {
    Channels channels[kStrips];
#pragma unroll
    for (int strip = 0; strip < kStrips; ++strip)
      channels[strip] = channelsOf(firstStrip + strip * kStripsApart, factor);
    const int laneRow = 8 * firstOctet + lane % 4 * 2;
    auto *column =
        ptx::settled(static_cast<typename Output::Element *>(pointers.output) + End::columnOf(channels[0].first));
    const int rowsLeft = tile.count - laneRow;
    // A load cannot pass an earlier store, so the loads of a batch go first, and share their latency.
    constexpr int kBatch = S.residual.exists ? commonDivisor(2 * kOctets, kLoads / kStrips) : 1;
#pragma unroll
    for (int first = 0; first < 2 * kOctets; first += kBatch) {
      const auto rowsOn = [](int index) { return index / 2 * 8 + index % 2; };
      typename End::Values residuals[kBatch][kStrips] = {};
#pragma unroll
      for (int i = 0; i < kBatch * kStrips; ++i)
        if (const Channels &own = channels[i % kStrips]; rowsOn(first + i / kStrips) < rowsLeft && own.exist)
          residuals[i / kStrips][i % kStrips] =
              End::loadResidual(pointers, tile.first + laneRow, own.first, rowsOn(first + i / kStrips));
#pragma unroll
      for (int index = first; index < first + kBatch; ++index) {
        const int held = (firstOctet + index / 2) / 4;
        auto *row = rowAt(column, held, laneRow, rowsOn(index));
        const float scale = S.takesBytes ? ptx::shuffle(inputScales[held], laneRow + rowsOn(index)) : 1;
#pragma unroll
        for (int strip = 0; strip < kStrips; ++strip) {
          const Channels &own = channels[strip];
          const float *pair = sums[strip][index / 2] + index % 2;
          End::putIf(rowsOn(index) < rowsLeft && own.exist, row + End::columnOf(strip * kStripsApart * kStripChannels),
                     own.first,
                     End::apply({pair[0] * (own.factors.at[0] * scale), pair[2] * (own.factors.at[1] * scale)},
                                own.bias, residuals[index - first][strip]));
        }
      }
    }
  }

private:
  using End = Finisher<S>;
  using Output = RowsOf<S.output>;
  static constexpr int kHeld = ceilDiv(kRows, kWarpLanes);

  /// The lane's two of a strip.
  struct Channels {
    int first;
    bool exist;
    Floats<2> factors, bias;
  };

  MLAC_DEVICE Channels channelsOf(int strip, float factor) const {
    const int first = (tile.firstStrip + strip) * kStripChannels + lane / 4 * 2;
    const bool exist = S.weights.channels % (S.tile.strips() * kStripChannels) == 0 || first < S.weights.channels;
    Floats<2> factors = {1, 1};
    if constexpr (WeightsOf<S>::kHasFactors)
      factors = WeightsOf<S>::factorsOf(tile.locate(pointers, strip), lane / 4);
    return {first, exist, {factor * factors.at[0], factor * factors.at[1]}, End::loadBias(pointers, exist ? first : 0)};
  }

  /// That column of the tile's row `laneRow + rowsOn`, of which the second is a constant.
  MLAC_DEVICE typename Output::Element *rowAt(typename Output::Element *column, int held, int laneRow,
                                              int rowsOn) const {
    if constexpr (Tile<S>::kRouted)
      return column + ptx::shuffle(offsets[held], laneRow + rowsOn);
    else if constexpr (S.output.group != kNotCached)
      return Output::to(column, step, tile.itemAt(pointers, laneRow + rowsOn), tile.matrix);
    else
      return Output::to(column, step, tile.first + laneRow, tile.matrix + split) + Output::offset(rowsOn, 0);
  }

  const Step &step;
  const PointersOf<S> &pointers;
  const Tile<S> &tile;
  const int lane;
  const int split; ///< of K, whose sums stand as a head of the output
  // Of the tile's rows lane, 32 + lane and so on.
  unsigned offsets[kHeld] = {};
  float inputScales[kHeld] = {};
};

} // namespace mlac
