#include "test/emulator/WarpOperations.h"

#include "support/Floats.h"
#include "test/emulator/Emulator.h"

#include <algorithm>
#include <array>
#include <utility>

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
            : reduction == Reduction::Maximum ? std::max(all, value)
                                              : std::min(all, value);
    }
    for (int lane = 0; lane < kLanes; ++lane)
      at(lane).value = all;
  }
};

struct Mma {
  bool isFloat16;
  float *sums;
  const unsigned *a;
  std::array<unsigned, 2> b;

  float half(unsigned pair, int which) const {
    const auto bits = static_cast<uint16_t>(pair >> 16 * which);
    return isFloat16 ? fromFloat16(bits) : fromBFloat16(bits);
  }

  static void combine(auto at) {
    std::array<std::array<float, 16>, 16> left = {};
    std::array<std::array<float, 8>, 16> right = {};
    for (int lane = 0; lane < kLanes; ++lane) {
      const Mma &mine = at(lane);
      for (int i = 0; i < 8; ++i)
        left[lane / 4 + i / 2 % 2 * 8][lane % 4 * 2 + i % 2 + i / 4 * 8] = mine.half(mine.a[i / 2], i % 2);
      for (int i = 0; i < 4; ++i)
        right[lane % 4 * 2 + i % 2 + i / 2 * 8][lane / 4] = mine.half(mine.b[i / 2], i % 2);
    }
    for (int row = 0; row < 16; ++row) {
      std::array<float, 8> products = {};
      for (int k = 0; k < 16; ++k)
        for (int column = 0; column < 8; ++column)
          products[column] += left[row][k] * right[k][column];
      for (int column = 0; column < 8; ++column)
        at(row % 8 * 4 + column / 2).sums[row / 8 * 2 + column % 2] += products[column];
    }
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
  const uint64_t start = (descriptor & 0x3fff) * 16;
  const uint64_t panelBytes = (descriptor >> 16 & 0x3fff) * 16;
  const auto entry = [&](uint64_t depth, uint64_t column) -> unsigned {
    const uint64_t offset =
        start + (transposed ? column / 64 * panelBytes + 128 * depth + 2 * (column % 64) : 128 * column + 2 * depth);
    const char *address = static_cast<const char *>(sharedMemory()) + (offset ^ (offset >> 7 & 7) << 4);
    checkShared(address, 2);
    return *reinterpret_cast<const uint16_t *>(address);
  };
  const uint64_t lane = threadIndex() % kLanes;
  for (uint64_t octet = 0; std::cmp_less(octet, octets); ++octet) {
    const auto pair = [&](uint64_t depth) {
      return entry(depth, 8 * octet + lane / 4) | entry(depth + 1, 8 * octet + lane / 4) << 16;
    };
    mma(isFloat16, sums + 4 * octet, a, pair(lane % 4 * 2), pair(lane % 4 * 2 + 8));
  }
}

void loadMatrices(bool transposed, unsigned *to, const void *row) {
  checkShared(row, 16);
  LoadMatrices mine = {transposed, to, static_cast<const uint16_t *>(row)};
  meet(mine);
}

} // namespace mlac::emulator
