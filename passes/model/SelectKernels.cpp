// Checks each linear against its target's tile rule. One that fails goes to the fallback kernel alone.
#include "dialects/model/Linear.h"
#include "passes/PassBase.h"
#include "passes/model/KernelLog.h"
#include "support/Arithmetic.h"

using namespace mlir;
using namespace mlac::model;

namespace mlac {

#define GEN_PASS_DEF_SELECTKERNELS
#include "passes/Passes.h.inc"

namespace {

/// The smallest shape around `weight` that has whole Marlin tiles. No padding mends a group size.
Tensor paddedForMarlin(Tensor weight) {
  const int64_t columns = roundUp(weight.columns(), marlinRule().columnMultiple);
  const bool growsOneGroup = weight.group() == weight.columns() && !TileRule::takesGroupOf(weight);
  const Tensor padded = weight.withRows(roundUp(weight.rows(), marlinRule().rowMultiple)).withWidth(columns);
  return growsOneGroup ? padded.withGroup(columns) : padded;
}

class Selector {
public:
  explicit Selector(ModuleOp module) : options(optionsOf(module)), log(module), rewriter(module.getContext()) {}

  void select(LinearOp op) {
    const Tensor weight(op.getWeight());
    const bool isCuda = options.getTarget() == Target::Cuda;
    if (!weight.isQuantised())
      return log.record(op, KernelKind::Dense, "the weight is not quantised");
    if (isForced(op))
      return replace(op, FallbackLinearOp::getOperationName(), KernelKind::Fallback, "forced by --force-fallback");

    const std::optional<std::string> violation = (isCuda ? marlinRule() : cpuTileRule()).violation(weight);
    if (!violation && isCuda)
      return replace(op, MarlinLinearOp::getOperationName(), KernelKind::Marlin, "the shape meets the Marlin rule");
    if (!violation)
      return replace(op, TiledLinearOp::getOperationName(), KernelKind::Tiled, "the shape fills the CPU's tiles");

    const bool canPad =
        isCuda && !marlinRule().violation(paddedForMarlin(weight)) && !op.getNorm() && !op.getResidual();
    if (canPad && options.getMarlinRule() == MarlinRule::Pad)
      return pad(op, *violation);
    emitWarning(op.getLoc()) << layerOf(op) << " (K = " << weight.columns() << ", N = " << weight.rows()
                             << ") misses the " << (isCuda ? "Marlin" : "CPU's tile") << " rule: " << *violation
                             << "; using the fallback kernel"
                             << (canPad ? " (--marlin-rule pad would widen the layer instead)" : "");
    replace(op, FallbackLinearOp::getOperationName(), KernelKind::Fallback, *violation);
  }

  void warnOfUnusedGlobs(Location location) const {
    if (const ArrayAttr globs = options.getForceFallback())
      for (const StringRef glob : globs.getAsValueRange<StringAttr>())
        if (!matchedGlobs.contains(glob))
          emitWarning(location) << "--force-fallback '" << glob << "' matches no quantised linear";
  }

private:
  static StringRef layerOf(LinearOp op) { return cast<StringAttr>(op.getLayers()[0]); }

  bool isForced(LinearOp op) {
    const SmallVector<StringRef> globs = globsForcingFallback(op);
    matchedGlobs.insert_range(globs);
    return !globs.empty();
  }

  void replace(LinearOp op, StringRef opName, KernelKind kernel, const std::string &reason) {
    log.record(op, kernel, reason);
    Linear linear(op);
    linear.opName = opName;
    if (kernel == KernelKind::Fallback)
      linear.reason = rewriter.getStringAttr(reason);
    rewriter.setInsertionPoint(op);
    rewriter.replaceOp(op, linear.build(rewriter, op.getLoc()));
  }

  /// Zeros widen the weight and the input, and a slice drops the outputs that they add.
  void pad(LinearOp op, const std::string &violation) {
    const Location loc = op.getLoc();
    const Tensor padded = paddedForMarlin(op.getWeight());
    const std::string reason =
        (violation + "; padded to K = " + Twine(padded.columns()) + ", N = " + Twine(padded.rows())).str();
    log.record(op, KernelKind::Marlin, reason);

    rewriter.setInsertionPoint(op);
    Linear linear(op);
    linear.opName = MarlinLinearOp::getOperationName();
    linear.reason = rewriter.getStringAttr(reason);
    linear.weight = PadWeightOp::create(rewriter, loc, padded, linear.weight);
    if (const Tensor input(linear.input); input.width() != padded.columns())
      linear.input = PadOp::create(rewriter, loc, input.withWidth(padded.columns()), linear.input);
    if (linear.bias)
      linear.bias = PadWeightOp::create(rewriter, loc, Tensor(linear.bias).withRows(padded.rows()), linear.bias);
    Value output = linear.build(rewriter, loc).getOutput();
    if (output.getType() != op.getType())
      output = SliceOp::create(rewriter, loc, op.getType(), output, /*first=*/0);
    rewriter.replaceOp(op, output);
  }

  OptionsAttr options;
  KernelLog log;
  IRRewriter rewriter;
  DenseSet<StringRef> matchedGlobs;
};

struct SelectKernels : RecordedPass<impl::SelectKernelsBase<SelectKernels>> {
  LogicalResult transform(ModuleOp module) override {
    Selector selector(module);
    for (GraphOp graph : module.getOps<GraphOp>())
      for (const LinearOp op : llvm::make_early_inc_range(graph.getOps<LinearOp>()))
        selector.select(op);
    selector.warnOfUnusedGlobs(module.getLoc());
    return success();
  }
};

} // namespace
} // namespace mlac
