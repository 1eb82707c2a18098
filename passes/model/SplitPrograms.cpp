// One token, a batch and a prompt want different fusion and different tiles, so each gets a graph of its own.
#include "abi/Targets.h"
#include "dialects/model/Shapes.h"
#include "passes/PassBase.h"
#include "support/Units.h"

#include <bit>

using namespace mlir;
using namespace mlac::model;

namespace mlac {

#define GEN_PASS_DEF_SPLITPROGRAMS
#include "passes/Passes.h.inc"

namespace {

struct Range {
  StringLiteral name;
  int64_t maxTokens;
  int64_t maxContext = 0; ///< 0 for any
};

constexpr Range kCudaRanges[] = {{"token_early", 1, 512}, {"token", 1},    {"few", 16},
                                 {"batch", 128},          {"chunk", 1024}, {"prompt", 8192}};
/// Hopper's kernels for prompts have one block on each SM, so a tile that suits 512 tokens leaves half idle at 256,
/// and makes two rounds of 1,024.
constexpr Range kHopperRanges[] = {{"token_early", 1, 512}, {"token", 1},        {"few", 16},     {"batch", 128},
                                   {"quarter_chunk", 256},  {"half_chunk", 512}, {"chunk", 1024}, {"prompt", 8192}};
constexpr Range kCpuRanges[] = {{"token", 1}, {"prompt", 512}};

/// About four activations of the largest size are live at once, so this keeps the scratch memory near 1 GiB.
constexpr int64_t kMaxActivationBytes = 320 * kMiB;

/// The logits do not count: the runtime takes them in slices.
int64_t largestStep(GraphOp graph) {
  int64_t rowBytes = 1;
  for (Operation &op : *graph.getBody())
    for (const Value result : op.getResults())
      if (isActivation(result.getType()) && !isLogits(result)) {
        const Tensor type(result);
        rowBytes = std::max(rowBytes, type.heads() * type.width() * bytesOf(type.floatKind()));
      }
  return std::max<int64_t>(static_cast<int64_t>(std::bit_floor<uint64_t>(kMaxActivationBytes / rowBytes)), 1);
}

void split(GraphOp graph, ArrayRef<Range> ranges) {
  OpBuilder builder(graph);
  const int64_t limit = largestStep(graph);
  for (const Range &range : ranges) {
    auto copy = cast<GraphOp>(builder.clone(*graph));
    copy.setSymName(range.name);
    copy.setMaxTokens(std::min(range.maxTokens, limit));
    if (range.maxContext != 0)
      copy.setMaxContext(range.maxContext);
    else if (range.maxTokens >= limit)
      break;
  }
  graph.erase();
}

struct SplitPrograms : RecordedPass<impl::SplitProgramsBase<SplitPrograms>> {
  LogicalResult transform(ModuleOp module) override {
    const auto graphs = llvm::to_vector(module.getOps<GraphOp>());
    if (graphs.size() != 1)
      return emitError(module.getLoc(), "split-programs needs one graph, not ") << graphs.size();
    const OptionsAttr options = optionsOf(module);
    const cuda::Architecture *gpu = cuda::architectureNamed(options.getArch());
    split(graphs.front(), !gpu            ? ArrayRef(kCpuRanges)
                          : gpu->hasWgmma ? ArrayRef(kHopperRanges)
                                          : ArrayRef(kCudaRanges));
    return success();
  }
};

} // namespace
} // namespace mlac
