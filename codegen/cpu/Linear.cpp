// A linear's tiles and its epilogue. A block takes a few rows and a few strips.
#include "codegen/cpu/Product.h"
#include "dialects/plan/Layouts.h"
#include "runtime/Step.h"

using namespace mlir;
using namespace mlac::plan;

namespace mlac::cpu {
namespace {

static_assert(kStripRows == kLanes);

Geometry readGeometry(const Spec &kernel) {
  const Type element = kernel.type("element");
  const Attribute encoding = model::encodingOf(element.getContext(), codingOf(kernel), kernel.integer("group"));
  return geometryOf(Layout::Strips,
                    RankedTensorType::get({kernel.count("channels"), kernel.count("depth")}, element, encoding));
}

class LinearEmitter {
public:
  explicit LinearEmitter(KernelBuilder &kernel)
      : kernel(kernel), channels(kernel.count("channels")), slots(kernel.integer("slots")),
        tileRows(kernel.count("tile_rows")), geometry(readGeometry(kernel)) {}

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

  /// The token and the head of a row of the tile.
  std::pair<Number, Number> locate(const Tile &tile, Number row) {
    if (slots == 0)
      return {tile.first + row, tile.matrix};
    const Number pair = (kernel.ints("order") + (tile.first + row)).load();
    return {pair / slots, pair % slots};
  }

  void emitTile(const Tile &tile, Number firstStrip, Number strips) {
    SmallVector<Pointer> inputs;
    for (int64_t row = 0; row < tileRows; ++row) { // rows past the end repeat the last
      const auto [token, head] = locate(tile, lesser(tile.count - 1, row));
      inputs.push_back(kernel.rowOf("input", token, head));
    }
    const Pointer matrix = kernel.operand("weights", kernel.builder.getI8Type()) + tile.matrix * geometry.matrixBytes();
    const Pointer results = kernel.stackArray(kernel.builder.getF32Type(), tileRows * kLanes);
    repeat(strips, [&](Number index) {
      const Number number = firstStrip + index;
      const Strip strip = {matrix + number * geometry.valueBytes,
                           matrix + geometry.bands * geometry.valueBytes + number * geometry.groupBytes};
      const Numbers sums = (kernel.flag("takes_bytes") ? multiplyBytes : multiplyFloats)(kernel, strip, inputs);
      for (int64_t row = 0; row < tileRows; ++row)
        (results + row * kLanes).store(sums[row]);
      const auto finishRows = [&](int64_t lanes) {
        repeat(tile.count,
               [&](Number row) { finish(tile, row, number * kLanes, (results + row * kLanes).load(lanes)); });
      };
      onlyIf(number < channels / kLanes, [&] { finishRows(kLanes); });
      if (channels % kLanes != 0)
        onlyIf(equals(number, channels / kLanes), [&] { finishRows(channels % kLanes); });
    });
  }

  void finish(const Tile &tile, Number row, Number firstChannel, Number values) {
    const auto [token, head] = locate(tile, row);
    Number column = firstChannel;
    if (kernel.flag("has_bias"))
      values = values + (kernel.floats("bias") + column).load(values.lanes());
    if (kernel.flag("gated")) {
      if (values.lanes() % 2 != 0)
        kernel.reject("is gated, and so needs an even number of channels");
      const auto everySecond = [&](int64_t first) {
        return values.shuffle(
            values, llvm::map_to_vector(llvm::seq(values.lanes() / 2), [&](int64_t i) { return 2 * i + first; }));
      };
      const Number gate = everySecond(0);
      values = gate * sigmoid(gate) * everySecond(1);
      column = column / 2;
    }
    if (kernel.flag("has_residual"))
      values = values + (kernel.rowOf("residual", token, head) + column).load(values.lanes());
    (kernel.rowOf("output", token, head) + column).store(values);
  }

  KernelBuilder &kernel;
  int64_t channels, slots, tileRows;
  Geometry geometry;
};

} // namespace

Coding codingOf(const Spec &kernel) {
  if (kernel.integer("group") == 0 || kernel.integer("bits") == 4)
    return Coding::Int4;
  return kernel.flag("float_codes") ? Coding::Fp8 : Coding::Int8;
}

void emitLinear(KernelBuilder &kernel) { LinearEmitter(kernel).emit(); }

} // namespace mlac::cpu
