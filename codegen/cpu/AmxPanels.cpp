// Many rows on AMX. One instruction adds the products of two tiles of up to 16 rows of 64 bytes to a third:
//
//     sums[row, channel] += inputs[row, step, i] * weights[step, channel, i]
//
// A step is a word of four bytes or of two bf16, so a tile of weights is a piece of a strip as VNNI would take it.
// No row affects another. So the last tile of inputs runs on into whatever follows, and its spare sums are dropped.
#include "codegen/cpu/Panel.h"
#include "dialects/plan/Layouts.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

using namespace mlir;
using namespace mlac::specs;

namespace mlac::cpu {
namespace {

/// Of the eight tile registers, four hold sums. Two each take turns with inputs and weights, as none is renamed.
constexpr int64_t kSumTiles = 4, kFirstInputTile = 4, kFirstWeightTile = 6, kTiles = 8;
constexpr int64_t kTileWords = kAmxRows * kLanes;

/// The instructions. A run is as deep as a tile.
class AmxPanel : public Panel {
public:
  /// The configuration has a palette in its first byte, each tile's bytes a row from byte 16, and its rows from 48.
  void open() override {
    std::array<int8_t, 64> bytes = {1};
    for (int64_t tile = 0; tile < kTiles; ++tile) {
      const bool holdsInputs = tile >= kFirstInputTile && tile < kFirstWeightTile;
      bytes[16 + 2 * tile] = static_cast<int8_t>(4 * (holdsInputs ? words : kLanes));
      bytes[48 + tile] = static_cast<int8_t>(tile >= kFirstWeightTile ? words : kAmxRows);
    }
    const auto type = VectorType::get({std::ssize(bytes)}, kernel.builder.getI8Type());
    const Pointer configuration = kernel.stackArray(type.getElementType(), std::ssize(bytes));
    configuration.store(
        kernel.block().make<LLVM::ConstantOp>(type, DenseElementsAttr::get(type, ArrayRef<int8_t>(bytes))));
    call("ldtilecfg", {}, configuration.value());
  }

  /// Or each switch of threads would save 8 KiB of registers.
  void close() override { call("tilerelease", {}); }

protected:
  using Panel::Panel;

  void zeroSums(int64_t tile) { call("tilezero", tile); }
  void storeSums(int64_t tile, Pointer to) { move("tilestored64", tile, to, kLanes); }
  void loadWeights(int64_t turn, Pointer from) { move("tileloadd64", kFirstWeightTile + turn % 2, from, kLanes); }

  /// Adds the products of `inputs` and the weights of that `turn` to a tile of sums.
  void addProducts(StringRef instruction, int64_t tile, Pointer inputs, int64_t turn) {
    const int64_t inputTile = kFirstInputTile + tile % 2;
    move("tileloadd64", inputTile, inputs, words);
    call(instruction, {tile, inputTile, kFirstWeightTile + turn % 2});
  }

private:
  void move(StringRef instruction, int64_t tile, Pointer place, int64_t rowWords) {
    call(instruction, tile, {place.value(), kernel.index(4 * rowWords).value()});
  }

  void call(StringRef instruction, ArrayRef<int64_t> tiles, ArrayRef<Value> rest = {}) {
    OpBuilder &builder = kernel.builder;
    SmallVector<Value> operands;
    for (const int64_t tile : tiles)
      operands.push_back(kernel.block().make<LLVM::ConstantOp>(builder.getI8Type(), tile).value());
    operands.append(rest.begin(), rest.end());
    LLVM::CallIntrinsicOp::create(builder, builder.getUnknownLoc(), builder.getStringAttr("llvm.x86." + instruction),
                                  operands);
  }
};

/// For 4-bit weights. Each run has scales of its own, so its integer sums leave the tiles, four runs at a time.
class BytePanel final : public AmxPanel {
public:
  BytePanel(LinearKernel &kernel, int64_t columns)
      : AmxPanel(kernel, kernel.spec.depth / columns, columns / 4, kernel.spec.tileRows), columns(columns),
        inputScales(kernel.stackArray(kernel.builder.getF32Type(), runs * rows())),
        weights(kernel.stackArray(kernel.builder.getI32Type(), kSumTiles * words * kLanes)),
        products(kernel.stackArray(kernel.builder.getI32Type(), kSumTiles * kTileWords)) {}

  void fill(Pointer input, Number row, Number count) override {
    repeat(kernel.index(runs), [&](Number run) {
      const Pointer from = input + run * wordsOfByteRun(columns);
      placeOf(run, row, count).store(from.load(words));
      (inputScales + (run * count + row)).store(scaleOfByteRun(from, columns));
    });
  }

  void multiply(const Strip &strip, Number count, Pointer sums) override {
    clear(sums, count);
    repeat(kernel.index(runs / kSumTiles),
           [&](Number index) { addRuns(strip, index * kSumTiles, kSumTiles, count, sums); });
    if (const int64_t rest = runs % kSumTiles; rest != 0)
      addRuns(strip, kernel.index(runs - rest), rest, count, sums);
  }

private:
  void addRuns(const Strip &strip, Number first, int64_t length, Number count, Pointer sums) {
    const auto weightsOf = [&](int64_t run) { return weights + run * words * kLanes; };
    const Numbers scales = llvm::map_to_vector<4>(
        llvm::seq(length), [&](int64_t run) { return unpackSignedBytes(kernel, strip, first + run, weightsOf(run)); });
    const auto scaleRow = [&](Number row, const Numbers &) {
      Number sum = (sums + row * kLanes).load(kLanes);
      for (int64_t run = 0; run < length; ++run)
        sum = sum + (products + (row % kAmxRows * kLanes + run * kTileWords)).load(kLanes).as(sum.element()) *
                        scales[run] * (inputScales + ((first + run) * count + row)).load();
      (sums + row * kLanes).store(sum);
      return Numbers();
    };
    // While the tiles multiply 16 rows, the vectors scale the 16 before.
    loop(kernel.index(0), count + kAmxRows, kAmxRows, {}, [&](Number row, const Numbers &) {
      onlyIf(row < count, [&] {
        for (int64_t run = 0; run < length; ++run) {
          zeroSums(run);
          loadWeights(run, weightsOf(run));
          addProducts("tdpbssd", run, placeOf(first + run, row, count), run);
        }
      });
      loop(greater(row - kAmxRows, 0), lesser(row, count), 1, {}, scaleRow);
      onlyIf(row < count, [&] {
        for (int64_t run = 0; run < length; ++run)
          storeSums(run, products + run * kTileWords);
      });
      return Numbers();
    });
  }

  int64_t columns;
  Pointer inputScales, weights, products;
};

/// For FP8 and 16-bit weights. They take their scales with them, so the sums stay in the tiles for a whole strip.
class BFloat16Panel final : public AmxPanel {
public:
  explicit BFloat16Panel(LinearKernel &kernel)
      : AmxPanel(kernel, kernel.spec.depth / kColumns, kColumns / 2, kSumTiles * kAmxRows),
        weights(kernel.stackArray(kernel.builder.getI32Type(), 2 * kTileWords)) {
    if (runColumnsOf(kernel) < kColumns || (kernel.spec.group != 0 && codingOf(kernel) != Coding::Fp8))
      kernel.reject("may round, and so needs FP8 or unquantised weights, and 'run_columns' of at least 32");
  }

  void fill(Pointer input, Number row, Number count) override {
    repeat(kernel.index(runs), [&](Number run) {
      placeOf(run, row, count).as(kernel.builder.getBF16Type()).store((input + run * kColumns).load(kColumns));
    });
  }

  void multiply(const Strip &strip, Number count, Pointer sums) override {
    const auto forTiles = [&](function_ref<void(int64_t tile)> visit) {
      for (int64_t tile = 0; tile < divideUp(rows(), kAmxRows); ++tile)
        onlyIf(count > tile * kAmxRows, [&] { visit(tile); });
    };
    const auto weightsOf = [&](Number run) { return weights + run % 2 * kTileWords; };
    forTiles([&](int64_t tile) { zeroSums(tile); });
    // A tile cannot load what is still on its way to the cache, so the unpacking is a run ahead.
    repeat(kernel.index(runs + 1), [&](Number next) {
      onlyIf(next < runs, [&] { unpack(strip, next, weightsOf(next)); });
      onlyIf(next > 0, [&] {
        loadWeights(0, weightsOf(next - 1));
        forTiles([&](int64_t tile) {
          addProducts("tdpbf16ps", tile, placeOf(next - 1, kernel.index(tile * kAmxRows), count), 0);
        });
      });
    });
    forTiles([&](int64_t tile) { storeSums(tile, sums + tile * kTileWords); });
  }

private:
  static constexpr int64_t kColumns = 32;

  void unpack(const Strip &strip, Number run, Pointer to) {
    const bool isFp8 = kernel.spec.group != 0;
    const Type stored =
        isFp8 ? kernel.builder.getI8Type() : plan::typeOf(kernel.builder.getContext(), kernel.spec.element);
    const Pointer values = strip.values.as(stored) + run * (kColumns * kLanes);
    const Number scales =
        isFp8 ? byteScales(kernel, strip, run * kColumns / kernel.spec.group) * kFp8Factor : kernel.real(1);
    // The upper half is the nearest bf16.
    const auto roundedBits = [&](int64_t column) {
      const Number loaded = (values + column * kLanes).load(kLanes);
      return (isFp8 ? fp8Fractions(kernel, loaded) * scales : loaded).bitsAs(kernel.builder.getI32Type()) + 0x8000;
    };
    prefetchWeights(kernel, values, kColumns * kLanes * stored.getIntOrFloatBitWidth() / 8);
    for (int64_t step = 0; step < words; ++step)
      (to + step * kLanes).store(roundedBits(2 * step) >> 16 | (roundedBits(2 * step + 1) & ~0xffff));
  }

  Pointer weights;
};

} // namespace

std::unique_ptr<Panel> createAmxPanel(LinearKernel &kernel) {
  if (kernel.spec.takesBytes)
    return std::make_unique<BytePanel>(kernel, runColumnsOf(kernel));
  return std::make_unique<BFloat16Panel>(kernel);
}

} // namespace mlac::cpu
