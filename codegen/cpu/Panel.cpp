#include "codegen/cpu/Panel.h"

#include "support/Units.h"

using namespace mlac::specs;

namespace mlac::cpu {
namespace {

/// A tile of AMX may read a little past the last row.
constexpr int64_t kSpareWords = kAmxRows * kLanes;
constexpr int64_t kMostWords = kMiB / 4 - kSpareWords;

/// The form in which runs of inputs and of weights meet.
struct RunForm {
  int64_t words;     ///< of an input's run
  int64_t leastRows; ///< that pay for unpacking the weights
  std::function<void(Pointer row, Number run, Pointer to)> copy;
  RunProduct (*unpack)(LinearKernel &kernel, const Strip &strip, Number run);
};

RunForm runFormOf(const LinearKernel &kernel) {
  const int64_t columns = runColumnsOf(kernel);
  const auto asItIs = [](int64_t words) {
    return [=](Pointer row, Number run, Pointer to) { to.store((row + run * words).load(words)); };
  };
  if (kernel.spec.takesBytes)
    return {wordsOfByteRun(columns), 24, asItIs(wordsOfByteRun(columns)), unpackForBytes};
  if (kernel.spec.mayRound && codingOf(kernel) == Coding::Fp8 &&
      kernel.processor.byteProducts != Processor::ByteProducts::Portable)
    return {wordsOfWordRun(columns), 96,
            [=](Pointer row, Number run, Pointer to) { roundToWords(row + run * columns, columns, to); },
            unpackForWords};
  return {columns, 12, asItIs(columns), unpackForFloats};
}

/// Unpacks each run of a strip once, and multiplies it with one tile of registers after another.
class RegisterPanel final : public Panel {
public:
  RegisterPanel(LinearKernel &kernel, int64_t runs, const RunForm &form)
      : Panel(kernel, runs, form.words, std::max(form.leastRows, cachedRows(runs * form.words))), form(form) {}

  void fill(Pointer input, Number row, Number count) override {
    repeat(kernel.index(runs), [&](Number run) { form.copy(input, run, placeOf(run, row, count)); });
  }

  void multiply(const Strip &strip, Number count, Pointer sums) override {
    clear(sums, count);
    repeat(kernel.index(runs), [&](Number run) {
      const RunProduct add = form.unpack(kernel, strip, run);
      kernel.forRegisterTiles(
          count, [&](Number row, int64_t height) { add(placeOf(run, row, count), sums + row * kLanes, height); });
    });
  }

private:
  /// What half of a small second cache holds, in whole tiles of registers.
  static int64_t cachedRows(int64_t rowWords) { return 256 * kKiB / (4 * rowWords) / 12 * 12; }

  RunForm form;
};

} // namespace

Panel::Panel(LinearKernel &kernel, int64_t runs, int64_t words, int64_t wanted)
    : kernel(kernel), runs(runs), words(words),
      mostRows(std::clamp<int64_t>(kMostWords / (runs * words), 1, std::min(wanted, kernel.spec.tileRows))),
      start(kernel.stackArray(kernel.builder.getF32Type(), runs * mostRows * words + kSpareWords)) {}

void Panel::clear(Pointer sums, Number count) const {
  repeat(count, [&](Number row) { (sums + row * kLanes).store(kernel.real(0, kLanes)); });
}

std::unique_ptr<Panel> createPanel(LinearKernel &kernel) {
  if (kernel.processor.hasAmx && (kernel.spec.takesBytes || kernel.spec.mayRound))
    return createAmxPanel(kernel);
  return std::make_unique<RegisterPanel>(kernel, kernel.spec.depth / runColumnsOf(kernel), runFormOf(kernel));
}

} // namespace mlac::cpu
