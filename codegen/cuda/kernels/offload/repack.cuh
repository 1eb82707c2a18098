// Gives the tensor cores a matrix that the host keeps in its own layout. docs/internals/layouts.md draws both. The
// result has the bits that codegen/weights/Packing.cpp would have written.
#pragma once

#include "linear/weights.cuh"

#include "abi/Fragments.h"
#include "abi/OffloadSpecs.h"

namespace mlac {

template <const auto &S> struct Repack : MatrixShape<S> {
  using Shared = NoShared;
  using Shape = MatrixShape<S>;

  static MLAC_DEVICE void run(const Step &, const Place &place, const PointersOf<S> &pointers, Shared &) {
    ptx::releaseNext();
    ptx::awaitPrevious();
    const int matrix = place.block / Shape::kBands, band = place.block % Shape::kBands;
    if (pointers.places && pointers.places[matrix] != kNotHeld)
      return;
    const char *from = static_cast<const char *>(pointers.strips) +
                       Offset{matrix} * Shape::kStrips * (kStripValueBytes + kRecords * kStripRecordBytes);
    char *to = static_cast<char *>(pointers.fragments) +
               Offset{matrix} * Shape::kBands * (16 * kBandPieces + 4 * kBandGroupWords);

    Words *pieces = reinterpret_cast<Words *>(to) + Offset{band} * kBandPieces;
    for (unsigned piece = place.thread; piece < kBandPieces; piece += RepackSpec::threads()) {
      const int lane = kBits == 8 ? bytePieceOf(place.lane) : place.lane;
      const unsigned chunk = piece / (kLanePieces * kWarpLanes);
      const int strip = band * kBandStrips + chunk % kBandStrips;
      pieces[piece] = strip < Shape::kStrips
                          ? pieceOf(from + Offset{strip} * kStripValueBytes, lane / 4 * 2,
                                    chunk / kBandStrips * kChunkDepth + lane % 4 * 2, piece / kWarpLanes % kLanePieces)
                          : Words{};
    }

    const char *records = from + Offset{Shape::kStrips} * kStripValueBytes;
    unsigned *words =
        reinterpret_cast<unsigned *>(to + Offset{Shape::kBands} * 16 * kBandPieces) + Offset{band} * kBandGroupWords;
    for (int word = place.thread; word < kBandGroupWords; word += RepackSpec::threads()) {
      const int record = word / kRecordWords, strip = band * kBandStrips + record % kBandStrips;
      const char *own = records + (Offset{strip} * kRecords + record / kBandStrips) * kStripRecordBytes;
      words[word] = strip < Shape::kStrips ? wordOf(reinterpret_cast<const unsigned *>(own), word % kRecordWords) : 0;
    }
  }

private:
  static constexpr int kBits = S.weights.bits, kDepth = S.weights.depth, kGroup = S.weights.group;
  static constexpr bool kIsFp4 = S.weights.isFp4(), kHasZeros = kBits == 4 && !kIsFp4;
  /// In a strip, each 4-bit group starts a new word.
  static constexpr int kGroupWords = ceilDiv(kGroup, 8);
  static constexpr int kStripValueBytes =
      kStripChannels * (kBits == 4 ? 4 * S.weights.groups() * kGroupWords : kDepth * kBits / 8);
  /// A record is a strip's scales for one group, or a quarter of its factors.
  static constexpr int kRecords = kBits == 16 ? 0 : Shape::kFactorGroups + S.weights.groups();
  static constexpr int kStripRecordBytes = kHasZeros ? 48 : kIsFp4 ? 16 : 64;
  static constexpr int kRecordWords = kHasZeros ? 10 : kStripRecordBytes / 4;
  /// A piece is 16 bytes, and a lane has this many of a chunk.
  static constexpr int kLanePieces = kBits / 4;
  static constexpr int kBandPieces = kBandStrips * Shape::kChunks * kLanePieces * kWarpLanes;
  static constexpr int kBandGroupWords = kBandStrips * kRecords * kRecordWords;

  /// Entry `index` of a column's, which are the strip's channels in some width. Columns past the last are zeros.
  template <class T> static MLAC_DEVICE unsigned entryAt(const char *strip, unsigned column, unsigned index) {
    constexpr int kEntries = kStripChannels * kBits / 8 / sizeof(T);
    return kDepth % kChunkDepth == 0 || column < kDepth ? reinterpret_cast<const T *>(strip)[column * kEntries + index]
                                                        : 0;
  }

  static MLAC_DEVICE unsigned nibblesFrom(const char *strip, unsigned channel, unsigned column) {
    if (kDepth % kChunkDepth != 0 && column >= kDepth)
      return 0;
    const unsigned word = column / kGroup * kGroupWords + column % kGroup / 8;
    return reinterpret_cast<const unsigned *>(strip)[word * kStripChannels + channel] >> 4 * (column % kGroup % 8);
  }

  /// The codes of an even column and the next, at the start of each half.
  static MLAC_DEVICE unsigned nibblePair(const char *strip, unsigned channel, unsigned column) {
    const unsigned first = nibblesFrom(strip, channel, column);
    const unsigned second = kGroup % 2 == 0 && kDepth % 2 == 0 ? first >> 4 : nibblesFrom(strip, channel, column + 1);
    return (first & 15) | (second & 15) << 16;
  }

  /// `channel` and `column` are the lane's first in the chunk.
  static MLAC_DEVICE Words pieceOf(const char *strip, unsigned channel, unsigned column, unsigned part) {
    Words piece;
#pragma unroll
    for (unsigned i = 0; i < 4; ++i)
      if constexpr (kBits == 4) {
        const unsigned step = column + 16 * i;
        const StepCodes codes = {nibblePair(strip, channel, step), nibblePair(strip, channel + 1, step),
                                 nibblePair(strip, channel, step + 8), nibblePair(strip, channel + 1, step + 8)};
        piece.at[i] = kIsFp4 ? fp4Word(codes) : int4Word(codes);
      } else if constexpr (kBits == 8) {
        const auto byteAt = [&](unsigned k) {
          return entryAt<unsigned char>(strip, column + 16 * i + k, channel + part);
        };
        piece.at[i] = byteAt(0) | byteAt(8) << 8 | byteAt(1) << 16 | byteAt(9) << 24;
      } else {
        const unsigned first = column + 16 * part + 8 * (i / 2);
        piece.at[i] = entryAt<unsigned short>(strip, first, channel + i % 2) |
                      entryAt<unsigned short>(strip, first + 1, channel + i % 2) << 16;
      }
    return piece;
  }

  /// Records differ only in their zero points, which become nibbles.
  static MLAC_DEVICE unsigned wordOf(const unsigned *record, int index) {
    constexpr int kScaleWords = 8;
    if (!kHasZeros || index < kScaleWords)
      return record[index];
    const auto nibblesOf = [](unsigned bytes) {
      return ((bytes | bytes >> 4) & 0xff) | ((bytes | bytes >> 4) >> 8 & 0xff00);
    };
    return nibblesOf(record[2 * index - kScaleWords]) | nibblesOf(record[2 * index - kScaleWords + 1]) << 16;
  }
};

} // namespace mlac
