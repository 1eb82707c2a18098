#include "test/emulator/WarpOperations.h"

#include "support/Floats.h"
#include "test/emulator/Emulator.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>

namespace mlac::emulator {
namespace {

/// Gives `Operands::combine` a function from a lane's number to its operands.
template <class Operands> void meet(Operands &mine) {
  collective(&mine, [](void *const *lanes) {
    Operands::combine([&](int lane) -> Operands & { return *static_cast<Operands *>(lanes[lane]); });
  });
}

struct Shuffle {
  unsigned value;
  int source;
  unsigned result = 0;

  static void combine(auto at) {
    for (int lane = 0; lane < kLanes; ++lane)
      at(lane).result = at(at(lane).source & (kLanes - 1)).value;
  }
};

struct Reduce {
  Reduction reduction;
  unsigned value;

  static void combine(auto at) {
    unsigned all = at(0).value;
    for (int lane = 1; lane < kLanes; ++lane) {
      const auto [reduction, value] = at(lane);
      all = reduction == Reduction::Or        ? all | value
            : reduction == Reduction::Sum     ? all + value
            : reduction == Reduction::Maximum ? std::max(all, value)
                                              : std::min(all, value);
    }
    for (int lane = 0; lane < kLanes; ++lane)
      at(lane).value = all;
  }
};

using Left = std::array<std::array<float, 16>, 16>;
using Right = std::array<std::array<float, 8>, 16>;
using Line = std::array<uint16_t, 8>;

float widen(bool isFloat16, unsigned bits) {
  return isFloat16 ? fromFloat16(static_cast<uint16_t>(bits)) : fromBFloat16(static_cast<uint16_t>(bits));
}

Left gatherLeft(auto at) {
  Left left;
  for (int lane = 0; lane < kLanes; ++lane)
    for (int pair = 0; pair < 4; ++pair)
      for (int half = 0; half < 2; ++half)
        left[lane / 4 + pair % 2 * 8][lane % 4 * 2 + pair / 2 * 8 + half] =
            widen(at(lane).isFloat16, at(lane).a[pair] >> 16 * half);
  return left;
}

/// Adds to each lane's four sums from `firstSum` on.
void addProduct(auto at, const Left &left, const Right &right, int firstSum) {
  for (int row = 0; row < 16; ++row) {
    std::array<float, 8> products = {};
#pragma unroll
    for (int k = 0; k < 16; ++k)
      for (int column = 0; column < 8; ++column)
        products[column] += left[row][k] * right[k][column];
    for (int column = 0; column < 8; ++column)
      at(row % 8 * 4 + column / 2).sums[firstSum + row / 8 * 2 + column % 2] += products[column];
  }
}

struct Mma {
  bool isFloat16;
  float *sums;
  const unsigned *a;
  std::array<unsigned, 2> b;

  static void combine(auto at) {
    Right right;
    for (int lane = 0; lane < kLanes; ++lane)
      for (int pair = 0; pair < 2; ++pair)
        for (int half = 0; half < 2; ++half)
          right[lane % 4 * 2 + pair * 8 + half][lane / 4] = widen(at(lane).isFloat16, at(lane).b[pair] >> 16 * half);
    addProduct(at, gatherLeft(at), right, 0);
  }
};

/// One warp's share of a wgmma.
struct GroupMma {
  bool isFloat16, transposed;
  float *sums;
  int octets;
  const unsigned *a;
  uint64_t descriptor;

  /// The 128-byte swizzle moves 16 bytes as one.
  Line lineAt(uint64_t bytes) const {
    const uint64_t offset = (descriptor & 0x3fff) * 16 + bytes;
    const char *address = static_cast<const char *>(sharedMemory()) + (offset ^ (offset >> 7 & 7) << 4);
    checkShared(address, sizeof(Line));
    Line line;
    std::memcpy(line.data(), address, sizeof(Line));
    return line;
  }

  Right rightOf(uint64_t octet) const {
    const uint64_t panelBytes = (descriptor >> 16 & 0x3fff) * 16;
    Right right;
    for (uint64_t index = 0; index < 16; ++index) {
      const Line line = lineAt(transposed ? octet / 8 * panelBytes + 128 * index + 16 * (octet % 8)
                                          : 128 * (8 * octet + index / 2) + 16 * (index % 2));
      for (uint64_t i = 0; i < line.size(); ++i)
        (transposed ? right[index][i] : right[index % 2 * 8 + i][index / 2]) = widen(isFloat16, line[i]);
    }
    return right;
  }

  static void combine(auto at) {
    const GroupMma &first = at(0);
    for (int lane = 1; lane < kLanes; ++lane)
      if (at(lane).descriptor != first.descriptor || at(lane).octets != first.octets ||
          at(lane).transposed != first.transposed)
        fault("the lanes of a warp give wgmma different matrices");
    const Left left = gatherLeft(at);
    for (int octet = 0; octet < first.octets; ++octet)
      addProduct(at, left, first.rightOf(octet), 4 * octet);
  }
};

struct LoadMatrices {
  bool transposed;
  unsigned *to;
  const uint16_t *row;

  static void combine(auto at) {
    for (int lane = 0; lane < kLanes; ++lane)
      for (int matrix = 0; matrix < 4; ++matrix) {
        const auto entry = [&](int along) -> unsigned {
          return at(lane).transposed ? at(8 * matrix + along).row[lane / 4] : at(8 * matrix + lane / 4).row[along];
        };
        at(lane).to[matrix] = entry(lane % 4 * 2) | entry(lane % 4 * 2 + 1) << 16;
      }
  }
};

} // namespace

void syncWarp() {
  collective(nullptr, [](void *const *) {});
}

unsigned shuffle(unsigned value, int lane) {
  Shuffle mine = {value, lane};
  meet(mine);
  return mine.result;
}

unsigned reduce(Reduction reduction, unsigned value) {
  Reduce mine = {reduction, value};
  meet(mine);
  return mine.value;
}

void mma(bool isFloat16, float *sums, const unsigned *a, unsigned b0, unsigned b1) {
  Mma mine = {isFloat16, sums, a, {b0, b1}};
  meet(mine);
}

void groupMma(bool isFloat16, bool transposed, float *sums, int octets, const unsigned *a, uint64_t descriptor) {
  GroupMma mine = {isFloat16, transposed, sums, octets, a, descriptor};
  meet(mine);
}

void groupMmaOfBytes(float *sums, int octets, uint64_t a, uint64_t b) {
  syncWarp();
  const auto rowOf = [](uint64_t descriptor, uint64_t lineBytes, uint64_t row) {
    std::array<float, 32> values = {};
    for (uint64_t k = 0; k < values.size(); k += 16) {
      const uint64_t offset = (descriptor & 0x3fff) * 16 + lineBytes * row + k;
      const uint8_t *piece = static_cast<const uint8_t *>(sharedMemory()) + (offset ^ (offset >> 3 & (lineBytes - 16)));
      checkShared(piece, 16);
      std::transform(piece, piece + 16, values.begin() + k, fromFloat8);
    }
    return values;
  };
  const int lane = threadIndex() % kLanes;
  const int row = threadIndex() / kLanes % 4 * 16 + lane / 4;
  const std::array left = {rowOf(a, 64, row), rowOf(a, 64, row + 8)};
  for (int i = 0; i < 2 * octets; ++i) {
    const std::array right = rowOf(b, 128, i / 2 * 8 + lane % 4 * 2 + i % 2);
    for (int half = 0; half < 2; ++half)
      sums[i / 2 * 4 + 2 * half + i % 2] += std::inner_product(right.begin(), right.end(), left[half].begin(), 0.0F);
  }
}

void loadMatrices(bool transposed, unsigned *to, const void *row) {
  checkShared(row, 16);
  LoadMatrices mine = {transposed, to, static_cast<const uint16_t *>(row)};
  meet(mine);
}

} // namespace mlac::emulator
