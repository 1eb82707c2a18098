// A linear's tiles and its epilogue. A block takes a tile of rows and a few strips.
#include "codegen/cpu/Panel.h"
#include "dialects/plan/Layouts.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

#include <numeric>

using namespace mlir;
using namespace mlac::specs;
using namespace mlac::plan;

namespace mlac::cpu {
namespace {

static_assert(kStripRows == kLanes);

Geometry readGeometry(const LinearKernel &kernel) {
  const Type element = typeOf(kernel.builder.getContext(), kernel.spec.element);
  const Attribute encoding = model::encodingOf(element.getContext(), codingOf(kernel), kernel.spec.group);
  return geometryOf(Layout::Strips,
                    RankedTensorType::get({kernel.spec.channels, kernel.spec.depth}, element, encoding));
}

class LinearEmitter {
public:
  explicit LinearEmitter(LinearKernel &kernel)
      : kernel(kernel), channels(kernel.spec.channels), slots(kernel.spec.slots), tileRows(kernel.spec.tileRows),
        takesBytes(kernel.spec.takesBytes), geometry(readGeometry(kernel)), blockStrips(kernel.spec.blockStrips),
        tileBlocks(kernel.spec.channelTiles()), firstStrip(kernel.block() % tileBlocks * blockStrips) {}

  void emit() {
    // Neighbouring blocks take the next strips for the same rows, so that a thread reads its weights in one stream.
    const Number index = kernel.block() / tileBlocks;
    if (slots == 0) {
      const Number rowTiles = (kernel.rowCount(kernel.spec.space) + (tileRows - 1)) / tileRows;
      const Number first = index % rowTiles * tileRows;
      emitTile({index / rowTiles, first, lesser(kernel.rowCount(kernel.spec.space) - first, tileRows)}, rowTiles);
      return;
    }
    const Pointer table = kernel.ints(kernel.pointers.tiles);
    const Number tiles = (table + 2).load();
    onlyIf(index < tiles, [&] {
      const Pointer tile = table + (index + 1) * (sizeof(ExpertTile) / sizeof(int));
      emitTile({tile.load(), (tile + 1).load(), (tile + 2).load()}, tiles);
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
    const Number pair = (kernel.ints(kernel.pointers.order) + (tile.first + row)).load();
    return {pair / slots, pair % slots};
  }

  Pointer inputOf(const Tile &tile, Number row) {
    const auto [token, head] = locate(tile, row);
    return kernel.rowOf(kernel.pointers.input, token, head);
  }

  Strip stripOf(const Tile &tile, Number number) {
    const Pointer matrix =
        kernel.operand(kernel.pointers.weights, kernel.builder.getI8Type()) + tile.matrix * geometry.matrixBytes();
    return {matrix + number * geometry.valueBytes,
            matrix + geometry.bands * geometry.valueBytes + number * geometry.groupBytes};
  }

  /// The launch has at least so many `tiles`.
  void emitTile(const Tile &tile, Number tiles) {
    if (!takesBytes && kernel.spec.runColumns == 0)
      return emitAnyShape(tile);
    if (tileRows == 1)
      return emitFewRows({tile.matrix, tile.first, kernel.index(1)});
    const std::unique_ptr<Panel> panel = createPanel(kernel);
    loop(kernel.index(0), tile.count, panel->rows(), {}, [&](Number done, const Numbers &) {
      const Tile part = {tile.matrix, tile.first + done, lesser(tile.count - done, panel->rows())};
      onlyIf(part.count < kernel.spec.fewRows + 1, [&] { emitFewRows(part); });
      onlyIf(part.count > kernel.spec.fewRows, [&] { emitPanel(part, *panel, panelStrips(tiles)); });
      return Numbers();
    });
  }

  /// Filling a panel pays off over many strips. So it takes those of several blocks, while each thread keeps a few.
  Number panelStrips(Number tiles) {
    constexpr int64_t kMostStrips = 32, kPanelsPerThread = 4;
    const Number threads = greater(kernel.parameter(offsetof(KernelParameters, step.processors)), 1);
    const Number blocks = tiles * tileBlocks / (threads * kPanelsPerThread);
    return greater(lesser(blocks, kMostStrips / blockStrips), 1) * blockStrips;
  }

  void emitAnyShape(const Tile &tile) {
    SmallVector<Pointer> inputs;
    for (int64_t row = 0; row < tileRows; ++row) // rows past the end repeat the last
      inputs.push_back(inputOf(tile, lesser(tile.count - 1, row)));
    forStrips(tile, kernel.index(blockStrips), [&](const Strip &strip, Pointer sums) {
      const Numbers results = multiplyFloats(kernel, strip, inputs);
      for (int64_t row = 0; row < tileRows; ++row)
        (sums + row * kLanes).store(results[row]);
    });
  }

  /// So few rows wait for memory alone, and a core reads faster from several places at once. So the matrix is cut into
  /// `streams` parts, and a block takes its strips from all of them in turn.
  void emitFewRows(const Tile &tile) {
    const int64_t streams = kernel.spec.streams;
    if (blockStrips % streams != 0)
      kernel.reject("needs 'block_strips' that its 'streams' share evenly");
    const int64_t partStrips = divideUp(geometry.bands, streams);
    const int64_t streamSums = std::min(tileRows, kernel.spec.fewRows) * kLanes;
    const Pointer sums = kernel.stackArray(kernel.builder.getF32Type(), streams * streamSums);
    const Number end = lesser((firstStrip + blockStrips) / streams, partStrips);
    loop(firstStrip / streams, end, 1, {}, [&](Number first, const Numbers &) {
      const auto forStreams = [&](function_ref<void(Number number, Pointer own)> body) {
        repeat((kernel.index(geometry.bands - 1) - first) / partStrips + 1,
               [&](Number stream) { body(first + stream * partStrips, sums + stream * streamSums); });
      };
      sums.store(kernel.real(0, streams * streamSums));
      repeat(kernel.index(kernel.spec.depth / runColumnsOf(kernel)), [&](Number run) {
        forStreams([&](Number number, Pointer own) {
          repeat(tile.count, [&](Number row) {
            (takesBytes ? addByteRun : addFloatRun)(kernel, stripOf(tile, number), run, inputOf(tile, row),
                                                    own + row * kLanes);
          });
        });
      });
      forStreams([&](Number number, Pointer own) { finishStrip(tile, number, own); });
      return Numbers();
    });
  }

  void emitPanel(const Tile &tile, Panel &panel, Number strips) {
    onlyIf(equals(firstStrip % strips, 0), [&] {
      repeat(tile.count, [&](Number row) { panel.fill(inputOf(tile, row), row, tile.count); });
      panel.open();
      forStrips(tile, strips, [&](const Strip &strip, Pointer sums) { panel.multiply(strip, tile.count, sums); });
      panel.close();
    });
  }

  /// `multiply` leaves the sums of a strip for each row of the tile.
  void forStrips(const Tile &tile, Number strips, function_ref<void(const Strip &strip, Pointer sums)> multiply) {
    const Pointer sums = kernel.stackArray(kernel.builder.getF32Type(), roundUp(tileRows, kAmxRows) * kLanes);
    repeat(lesser(kernel.index(geometry.bands) - firstStrip, strips), [&](Number index) {
      const Number number = firstStrip + index;
      repeat(tile.count, [&](Number row) { // the rows lie far apart, and their stores would each wait for memory
        const auto [token, head] = locate(tile, row);
        (kernel.rowOf(kernel.pointers.output, token, head) +
         number * (kernel.spec.epilogue.gated ? kLanes / 2 : kLanes))
            .prefetch();
      });
      multiply(stripOf(tile, number), sums);
      finishStrip(tile, number, sums);
    });
  }

  void finishStrip(const Tile &tile, Number number, Pointer sums) {
    const auto finishRows = [&](int64_t lanes) {
      repeat(tile.count, [&](Number row) { finish(tile, row, number * kLanes, (sums + row * kLanes).load(lanes)); });
    };
    onlyIf(number < channels / kLanes, [&] { finishRows(kLanes); });
    if (channels % kLanes != 0)
      onlyIf(equals(number, channels / kLanes), [&] { finishRows(channels % kLanes); });
  }

  void finish(const Tile &tile, Number row, Number firstChannel, Number values) {
    const auto [token, head] = locate(tile, row);
    Number column = firstChannel;
    if (kernel.spec.epilogue.hasBias)
      values = values + (kernel.floats(kernel.pointers.bias) + column).load(values.lanes());
    if (kernel.spec.epilogue.gated) {
      if (values.lanes() % 2 != 0)
        kernel.reject("is gated, and so needs an even number of channels");
      const auto everySecond = [&](int64_t first) {
        return values.shuffle(
            values, llvm::map_to_vector(llvm::seq(values.lanes() / 2), [&](int64_t i) { return 2 * i + first; }));
      };
      values = swiglu(everySecond(0), everySecond(1), kernel.spec.epilogue.limit);
      column = column / 2;
    }
    if (kernel.spec.residual.exists)
      values = values + (kernel.rowOf(kernel.pointers.residual, token, head) + column).load(values.lanes());
    (kernel.rowOf(kernel.pointers.output, token, head) + column).store(values);
  }

  LinearKernel &kernel;
  int64_t channels, slots, tileRows;
  bool takesBytes;
  Geometry geometry;
  int64_t blockStrips, tileBlocks;
  Number firstStrip;
};

} // namespace

void prefetchWeights(const LinearKernel &kernel, Pointer start, int64_t bytes) {
  const Pointer first = start.as(IntegerType::get(kernel.builder.getContext(), 8));
  for (int64_t line = 0; line < bytes; line += kLineBytes) {
    if (kernel.spec.nearPrefetch != 0)
      (first + (line + kernel.spec.nearPrefetch)).prefetch(1);
    if (kernel.spec.farPrefetch != 0)
      (first + (line + kernel.spec.farPrefetch)).prefetch(2);
  }
}

Number intrinsic(StringRef name, Number model, const Numbers &operands) {
  OpBuilder &builder = model.builder();
  const auto values = llvm::map_to_vector(operands, [](Number operand) { return operand.value(); });
  return {builder, LLVM::CallIntrinsicOp::create(builder, builder.getUnknownLoc(), model.value().getType(),
                                                 builder.getStringAttr(name), values)
                       ->getResult(0)};
}

Coding codingOf(const LinearKernel &kernel) {
  if (kernel.spec.microscaling != Microscaling::None)
    return kernel.spec.microscaling == Microscaling::Mxfp4 ? Coding::Mxfp4 : Coding::Nvfp4;
  if (kernel.spec.group == 0 || kernel.spec.bits == 4)
    return Coding::Int4;
  return kernel.spec.floatCodes ? Coding::Fp8 : Coding::Int8;
}

int64_t runColumnsOf(const KernelBuilder &kernel, int64_t columns, int64_t length) {
  if ((columns != kShortestRun && columns != kShortRun && columns != kLongRun) || length % columns != 0)
    kernel.reject("needs 'run_columns' of 16, 32 or 64 that divide its depth and its group");
  return columns;
}

int64_t runColumnsOf(const LinearKernel &kernel) {
  return runColumnsOf(kernel, kernel.spec.runColumns, std::gcd(kernel.spec.depth, kernel.spec.group));
}

void emit(LinearKernel &kernel) { LinearEmitter(kernel).emit(); }

} // namespace mlac::cpu
