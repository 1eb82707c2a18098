// A linear, with a strip of 16 channels across the lanes. Each weight vector is decoded once for a tile of rows.
// Every length is a constant, so an odd K or group only adds a short tail to the code.
#include "codegen/cpu/KernelBuilder.h"
#include "dialects/plan/Layouts.h"
#include "runtime/Step.h"

using namespace mlir;
using namespace mlac::plan;

namespace mlac::cpu {
namespace {

static_assert(kStripRows == kLanes);

/// As fromFloat8. No f32 on the way is subnormal, which would be slow.
Number widenFloat8(Number bytes) {
  const Type f32 = bytes.builder().getF32Type();
  const Number bits = bytes.as(bytes.builder().getI32Type());
  const Number magnitude = bits & 0x7f;
  const Number normal = ((magnitude << 20) + ((127 - 7) << 23)).bitsAs(f32);
  const Number value = choose(magnitude < 8, magnitude.as(f32) * 0x1p-9, normal);
  return (value.bitsAs(bits.element()) | (bits & 0x80) << 24).bitsAs(f32);
}

class LinearEmitter {
public:
  explicit LinearEmitter(KernelBuilder &kernel)
      : kernel(kernel), depth(kernel.count("depth")), channels(kernel.count("channels")),
        group(kernel.integer("group")), slots(kernel.integer("slots")), tileRows(kernel.count("tile_rows")),
        chains(kernel.count("chains")), element(kernel.type("element")),
        coding(group != 0 && kernel.integer("bits") == 8 ? Coding::Fp8 : Coding::Int4),
        geometry(geometryOf(Layout::Strips,
                            RankedTensorType::get({channels, depth}, element,
                                                  model::encodingOf(element.getContext(), coding, group)))) {}

  void emit() {
    // Neighbouring blocks take the same strips for other rows, which then are in the cache.
    const int64_t blockStrips = kernel.count("block_strips");
    const Number tiles = kernel.parameter(offsetof(KernelParameters, blocks)) / divideUp(geometry.bands, blockStrips);
    const Number index = kernel.block() % tiles;
    const Number firstStrip = kernel.block() / tiles * blockStrips;
    const Number strips = lesser(kernel.index(geometry.bands) - firstStrip, blockStrips);
    if (slots == 0) {
      const Number rowTiles = (kernel.rowCount() + (tileRows - 1)) / tileRows;
      const Number first = index % rowTiles * tileRows;
      emitTile({index / rowTiles, first, lesser(kernel.rowCount() - first, tileRows)}, firstStrip, strips);
      return;
    }
    const Pointer table = kernel.ints("tiles");
    onlyIf(index < (table + 2).load(), [&] {
      const Pointer tile = table + (index + 1) * (sizeof(ExpertTile) / sizeof(int));
      emitTile({tile.load(), (tile + 1).load(), (tile + 2).load()}, firstStrip, strips);
    });
  }

private:
  struct Tile {
    Number matrix, first, count;
  };
  /// Gives the weights of a strip for the column at `offset` within a word of 8.
  using WordDecoder = std::function<Number(int64_t offset)>;

  /// The token and the head of a row of the tile.
  std::pair<Number, Number> locate(const Tile &tile, Number row) {
    if (slots == 0)
      return {tile.first + row, tile.matrix};
    const Number pair = (kernel.ints("order") + (tile.first + row)).load();
    return {pair / slots, pair % slots};
  }

  void emitTile(const Tile &tile, Number firstStrip, Number strips) {
    for (int64_t row = 0; row < tileRows; ++row) { // rows past the end repeat the last
      const auto [token, head] = locate(tile, lesser(tile.count - 1, row));
      inputs.push_back(kernel.rowOf("input", token, head));
    }
    const Pointer matrix = kernel.operand("weights", kernel.builder.getI8Type()) + tile.matrix * geometry.matrixBytes();
    const Pointer results = kernel.stackArray(kernel.builder.getF32Type(), tileRows * kLanes);
    repeat(strips, [&](Number index) {
      const Number strip = firstStrip + index;
      const Numbers sums = group == 0 ? multiplyDense(matrix, strip) : multiplyGroups(matrix, strip);
      for (int64_t row = 0; row < tileRows; ++row) {
        Number total = sums[row * chains];
        for (int64_t chain = 1; chain < chains; ++chain)
          total = total + sums[row * chains + chain];
        (results + row * kLanes).store(total);
      }
      repeat(tile.count, [&](Number row) { finish(tile, row, strip * kLanes, results + row * kLanes); });
    });
  }

  Numbers zeros() { return Numbers(tileRows * chains, kernel.real(0, kLanes)); }

  /// Adds `length` columns from `first` on. `decoderOf` takes the number of a word within them.
  Numbers multiplyRun(const Numbers &start, Number first, int64_t length, function_ref<WordDecoder(Number)> decoderOf) {
    const auto multiplyWord = [&](Number word, Numbers sums, int64_t columns) {
      const WordDecoder decode = decoderOf(word);
      for (int64_t offset = 0; offset < columns; ++offset) {
        const Number weights = decode(offset);
        for (int64_t row = 0; row < tileRows; ++row) {
          Number &sum = sums[row * chains + offset % chains];
          sum = sum + weights * (inputs[row] + (first + word * kCodesPerWord) + offset).load();
        }
      }
      return sums;
    };
    const Number words = kernel.index(length / kCodesPerWord);
    const Numbers sums = loop(kernel.index(0), words, 1, start, [&](Number word, const Numbers &sofar) {
      return multiplyWord(word, sofar, kCodesPerWord);
    });
    return length % kCodesPerWord == 0 ? sums : multiplyWord(words, sums, length % kCodesPerWord);
  }

  Numbers multiplyDense(Pointer matrix, Number strip) {
    const Pointer values = (matrix + strip * geometry.valueBytes).as(element);
    return multiplyRun(zeros(), kernel.index(0), depth, [&](Number word) -> WordDecoder {
      return [=](int64_t offset) { return (values + (word * kCodesPerWord + offset) * kLanes).load(kLanes); };
    });
  }

  /// Gives the decoder of each word of one group.
  using GroupDecoder = std::function<WordDecoder(Number word)>;

  GroupDecoder decodeInt4(Pointer values, Pointer groups, Number index) {
    const Type f32 = kernel.builder.getF32Type();
    const Pointer codes = values.as(kernel.builder.getI32Type()) + index * (divideUp(group, kCodesPerWord) * kLanes);
    const Pointer record = groups + index * (3 * kLanes);
    const Number scale = record.as(element).load(kLanes);
    // A 4-bit integer times a 16-bit float fits an f32, so code * scale - offset is exact.
    const Number offset = (record + 2 * kLanes).load(kLanes).as(f32) * scale;
    return [=](Number word) -> WordDecoder {
      const Number bits = (codes + word * kLanes).load(kLanes);
      return [=](int64_t nibble) { return (bits >> 4 * nibble & 15).as(f32) * scale - offset; };
    };
  }

  GroupDecoder decodeFp8(Pointer values, Pointer groups, Number index) {
    const Pointer codes = values + index * (group * kLanes);
    const Number scale = (groups.as(element) + index * kLanes).load(kLanes);
    return [=](Number word) -> WordDecoder {
      return [=](int64_t offset) {
        return widenFloat8((codes + (word * kCodesPerWord + offset) * kLanes).load(kLanes)) * scale;
      };
    };
  }

  Numbers multiplyGroups(Pointer matrix, Number strip) {
    const Pointer values = matrix + strip * geometry.valueBytes;
    const Pointer groups = matrix + geometry.bands * geometry.valueBytes + strip * geometry.groupBytes;
    const auto multiplyGroup = [&](Number index, const Numbers &sums, int64_t length) {
      return multiplyRun(sums, index * group, length,
                         coding == Coding::Fp8 ? decodeFp8(values, groups, index) : decodeInt4(values, groups, index));
    };
    const Number whole = kernel.index(depth / group);
    const Numbers sums = loop(kernel.index(0), whole, 1, zeros(),
                              [&](Number index, const Numbers &sofar) { return multiplyGroup(index, sofar, group); });
    return depth % group == 0 ? sums : multiplyGroup(whole, sums, depth % group);
  }

  void finish(const Tile &tile, Number row, Number firstChannel, Pointer sums) {
    const int64_t perOutput = kernel.flag("gated") ? 2 : 1;
    const auto [token, head] = locate(tile, row);
    const Pointer output = kernel.rowOf("output", token, head);
    const auto biased = [&](Number lane) {
      const Number sum = (sums + lane).load();
      return kernel.flag("has_bias") ? sum + (kernel.floats("bias") + (firstChannel + lane)).load() : sum;
    };
    repeat(lesser(kernel.index(channels) - firstChannel, kLanes) / perOutput, [&](Number index) {
      const Number column = firstChannel / perOutput + index;
      Number value = biased(index * perOutput);
      if (kernel.flag("gated"))
        value = value * sigmoid(value) * biased(index * 2 + 1);
      if (kernel.flag("has_residual"))
        value = value + (kernel.rowOf("residual", token, head) + column).load();
      (output + column).store(value);
    });
  }

  KernelBuilder &kernel;
  int64_t depth, channels, group, slots, tileRows;
  int64_t chains; ///< separate sums for each row, so that one row alone does not wait on its own last addition
  Type element;
  Coding coding;
  Geometry geometry;
  SmallVector<Pointer> inputs;
};

} // namespace

void emitLinear(KernelBuilder &kernel) { LinearEmitter(kernel).emit(); }

} // namespace mlac::cpu
