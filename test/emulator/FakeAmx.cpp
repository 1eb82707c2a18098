// Preloaded, this gives a processor with AVX-512 the part of AMX that the kernels use. Each of those instructions
// faults, and the handler decodes it and does its work. It refuses what a processor would refuse, by aborting.
#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <csignal>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include <ucontext.h>

namespace {

constexpr int kTiles = 8, kMostRows = 16, kRowWords = 16;

struct Tile {
  int rows, words;
  std::array<std::array<uint32_t, kRowWords>, kMostRows> data;
};
thread_local std::array<Tile, kTiles> tiles;

void require(bool holds, const char *what) {
  if (holds)
    return;
  std::fprintf(stderr, "emulated AMX: %s\n", what);
  std::abort();
}

Tile &configured(int number) {
  require(number < kTiles && tiles[number].rows > 0, "a tile is not configured");
  return tiles[number];
}

void configure(const uint8_t *bytes) {
  std::array<uint8_t, 64> known = {1};
  for (int number = 0; number < kTiles; ++number) {
    const int rowBytes = known[16 + 2 * number] = bytes[16 + 2 * number];
    const int rows = known[48 + number] = bytes[48 + number];
    require(rows <= kMostRows && rowBytes <= 4 * kRowWords && rowBytes % 4 == 0 && (rows == 0) == (rowBytes == 0),
            "a tile's shape is invalid");
    tiles[number] = {rows, rowBytes / 4, {}};
  }
  require(std::equal(known.begin(), known.end(), bytes), "the palette is not 1, or a reserved byte is set");
}

uint32_t addByteProducts(uint32_t sum, uint32_t left, uint32_t right) {
  for (int shift = 0; shift < 32; shift += 8)
    sum += static_cast<int8_t>(left >> shift) * static_cast<int8_t>(right >> shift);
  return sum;
}

uint32_t addBFloat16Products(uint32_t sum, uint32_t left, uint32_t right) {
  const auto flushed = [](uint32_t bits) { return (bits & 0x7f800000) == 0 ? 0 : std::bit_cast<float>(bits); };
  return std::bit_cast<uint32_t>(flushed(sum) + flushed(left << 16) * flushed(right << 16) +
                                 flushed(left & 0xffff0000) * flushed(right & 0xffff0000));
}

template <auto kAddProducts> void multiply(Tile &sums, const Tile &left, const Tile &right) {
  require(&sums != &left && &sums != &right && &left != &right, "a product names a tile twice");
  require(sums.rows == left.rows && sums.words == right.words && left.words == right.rows, "the shapes disagree");
  for (int row = 0; row < sums.rows; ++row)
    for (int step = 0; step < left.words; ++step)
      for (int column = 0; column < sums.words; ++column)
        sums.data[row][column] = kAddProducts(sums.data[row][column], left.data[row][step], right.data[step][column]);
}

/// Three bytes of VEX prefix, an opcode, and the operands.
struct Instruction {
  int code;                 ///< the opcode, and then a digit for the prefix that it implies: none, 66, F3 or F2
  int first, second, third; ///< tiles
  uint8_t *base = nullptr;  ///< with the displacement
  int64_t scaledIndex = 0;  ///< a tile's stride
  int length = 5;
};

Instruction decode(const uint8_t *bytes, const greg_t *registers) {
  require(bytes[0] == 0xc4 && (bytes[1] & 31) == 2, "an illegal instruction is not one of AMX");
  const auto valueOf = [&](int number) {
    constexpr std::array kPlaces = {REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP, REG_RSI, REG_RDI,
                                    REG_R8,  REG_R9,  REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15};
    return registers[kPlaces[number]];
  };
  const int mode = bytes[4] >> 6;
  Instruction made = {bytes[3] << 4 | (bytes[2] & 3), bytes[4] >> 3 & 7, bytes[4] & 7, ~bytes[2] >> 3 & 15};
  if (mode == 3)
    return made;
  int base = made.second;
  if (base == 4) {
    const int scaleIndexBase = bytes[made.length++];
    const int index = (scaleIndexBase >> 3 & 7) | (~bytes[1] >> 3 & 8);
    made.scaledIndex = index == 4 ? 0 : valueOf(index) << (scaleIndexBase >> 6);
    base = scaleIndexBase & 7;
  }
  require(mode != 0 || base != 5, "an address has no base register");
  int32_t displacement = mode == 1 ? std::bit_cast<int8_t>(bytes[made.length]) : 0;
  if (mode == 2)
    std::memcpy(&displacement, bytes + made.length, sizeof displacement);
  made.length += mode * mode;
  made.base = std::bit_cast<uint8_t *>(valueOf(base | (~bytes[1] >> 2 & 8)) + displacement);
  return made;
}

void forRows(const Instruction &instruction, auto copy) {
  Tile &tile = configured(instruction.first);
  for (int row = 0; row < tile.rows; ++row)
    copy(tile.data[row].data(), instruction.base + row * instruction.scaledIndex, 4 * tile.words);
}

void execute(const Instruction &given) {
  switch (given.code) {
  case 0x490: // ldtilecfg, or tilerelease
    if (given.base)
      return configure(given.base + given.scaledIndex);
    return tiles.fill({});
  case 0x493: // tilezero
    return configured(given.first).data.fill({});
  case 0x4b3: // tileloadd
    return forRows(given, [](void *row, const void *memory, size_t bytes) { std::memcpy(row, memory, bytes); });
  case 0x4b2: // tilestored
    return forRows(given, [](const void *row, void *memory, size_t bytes) { std::memcpy(memory, row, bytes); });
  case 0x5e3: // tdpbssd
    return multiply<addByteProducts>(configured(given.first), configured(given.second), configured(given.third));
  case 0x5c2: // tdpbf16ps
    return multiply<addBFloat16Products>(configured(given.first), configured(given.second), configured(given.third));
  default:
    require(false, "an instruction is unknown");
  }
}

void handleFault(int, siginfo_t *, void *context) {
  greg_t *registers = static_cast<ucontext_t *>(context)->uc_mcontext.gregs;
  const Instruction instruction = decode(std::bit_cast<const uint8_t *>(registers[REG_RIP]), registers);
  execute(instruction);
  registers[REG_RIP] += instruction.length;
}

} // namespace

/// As under Linux, a process that has not asked for the tiles dies of them.
// NOLINTNEXTLINE(readability-identifier-naming): glibc's
extern "C" [[gnu::visibility("default")]] int arch_prctl(int request, unsigned long feature) {
  require(request == 0x1023 && feature == 18, "arch_prctl is asked for something other than the tiles");
  struct sigaction action = {};
  action.sa_sigaction = handleFault;
  action.sa_flags = SA_SIGINFO;
  return sigaction(SIGILL, &action, nullptr);
}
