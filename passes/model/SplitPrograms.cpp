// One token, a batch and a prompt want different fusion and different tiles, so each gets a graph of its own.
#include "abi/Targets.h"
#include "dialects/model/Shapes.h"
#include "passes/PassBase.h"
#include "passes/lowering/CudaTiles.h"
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
  int64_t maxContext = 0;    ///< 0 for any
  bool isForMatvecs = false; ///< and is left out where they would be few
};

constexpr Range kCudaRanges[] = {{"token_early", 1, GraphOp::kShortContext},
                                 {"token", 1},
                                 {"few", 16},
                                 {"batch", 128},
                                 {"chunk", 1024},
                                 {"prompt", 8192}};
/// Hopper's kernels for prompts have one block on each SM, so a tile that suits 512 tokens leaves half idle at 256,
/// and makes two rounds of 1,024.
constexpr Range kHopperRanges[] = {{"token_early", 1, GraphOp::kShortContext},
                                   {"token", 1},
                                   {"pair", 2, GraphOp::kMediumContext, /*isForMatvecs=*/true},
                                   {"handful", specs::MatvecSpec::kMostTokens, 0, /*isForMatvecs=*/true},
                                   {"few", 16},
                                   {"batch", 128},
                                   {"quarter_chunk", 256},
                                   {"half_chunk", 512},
                                   {"chunk", 1024},
                                   {"prompt", 8192}};
constexpr Range kCpuRanges[] = {{"token", 1}, {"prompt", 512}};

/// About four activations of the largest size are live at once, so this keeps a prompt's scratch memory near 1 GiB.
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

/// The longest context at which the op still chooses every row.
int64_t denseContextOf(SelectOp op) {
  return (op.getType().getRows() + 1) * cacheOf(op.getKeys()).getTokensPerRow() - 1;
}

/// What only they use goes with the next rewrite. The indexer's keys are still cached, for longer steps.
void dropNeedlessSelections(GraphOp graph, int64_t context) {
  for (AttentionOp attention : graph.getOps<AttentionOp>())
    if (auto select = attention.getSelection() ? attention.getSelection().getDefiningOp<SelectOp>() : nullptr;
        select && context <= denseContextOf(select))
      attention.getSelectionMutable().clear();
}

/// Where they spare experts a sort, or take most of the layers' bytes. The head's would outweigh a shallow model's.
bool paysForMatvecs(GraphOp graph, int64_t tokens) {
  int64_t balance = 0;
  for (const AnyLinear op : graph.getOps<AnyLinear>()) {
    const Linear linear(op);
    const bool isMatvec = cuda::usesMatvec(linear, tokens);
    if (isMatvec && linear.routing)
      return true;
    if (!linear.precise && !isLogits(op->getResult(0)))
      balance += (isMatvec ? 1 : -1) * cuda::bytesReadByToken(linear);
  }
  return balance > 0;
}

/// Each step of a prompt then expands all earlier latents again.
bool attendsToWholeLatents(GraphOp graph) {
  return llvm::all_of(graph.getOps<AttentionOp>(),
                      [](AttentionOp op) { return !op.listsKeys() && op.getValueOffset() == 0; }) &&
         !graph.getOps<AttentionOp>().empty();
}

/// Those up to `limit` tokens, and on Hopper perhaps one for longer steps.
SmallVector<Range> rangesFor(GraphOp graph, int64_t limit) {
  const OptionsAttr options = optionsOf(graph);
  const cuda::Architecture *gpu = cuda::architectureNamed(options.getArch());
  const ArrayRef<Range> all = !gpu ? ArrayRef(kCpuRanges) : gpu->hasWgmma ? ArrayRef(kHopperRanges) : kCudaRanges;
  SmallVector<Range> ranges;
  for (const Range &range : all) {
    if (range.isForMatvecs && (options.offloads() || !paysForMatvecs(graph, range.maxTokens)))
      continue;
    ranges.push_back({range.name, std::min(range.maxTokens, limit), range.maxContext});
    if (range.maxContext == 0 && range.maxTokens >= limit)
      break;
  }
  // The runtime takes it only where memory allows.
  if (const int64_t longer = std::min(4 * limit, all.back().maxTokens);
      gpu && gpu->hasWgmma && longer > limit && !options.offloads() && attendsToWholeLatents(graph))
    ranges.push_back({"long_prompt", longer});
  return ranges;
}

/// Up to `denseContext`, if that is not 0, each range has a second graph without selections.
void split(GraphOp graph, ArrayRef<Range> ranges, int64_t denseContext) {
  OpBuilder builder(graph);
  const auto copy = [&](const Twine &name, int64_t maxTokens, int64_t maxContext) {
    auto made = cast<GraphOp>(builder.clone(*graph));
    made.setSymName(((graph.getDraft() ? "draft_" : "") + name).str());
    made.setMaxTokens(maxTokens);
    if (maxContext == 0)
      return;
    made.setMaxContext(maxContext);
    dropNeedlessSelections(made, maxContext);
  };
  for (const Range &range : ranges) {
    const bool isBounded = range.maxContext != 0;
    const bool selects = denseContext != 0 && (!isBounded || denseContext < range.maxContext);
    if (selects && isBounded && range.maxTokens == 1)
      continue; // the next range's dense graph takes its place
    if (selects)
      copy(range.name + "_dense", range.maxTokens, denseContext);
    copy(range.name, range.maxTokens, range.maxContext);
  }
  graph.erase();
}

/// The longest context at which all of the graph's selections are needless, or 0 where it has none.
int64_t denseContextOf(GraphOp graph) {
  std::optional<int64_t> context;
  for (const SelectOp select : graph.getOps<SelectOp>())
    if (!select->use_empty())
      context = std::min(context.value_or(denseContextOf(select)), denseContextOf(select));
  return context.value_or(0);
}

struct SplitPrograms : RecordedPass<impl::SplitProgramsBase<SplitPrograms>> {
  LogicalResult transform(ModuleOp module) override {
    const auto graphs = llvm::to_vector(module.getOps<GraphOp>());
    const int64_t drafts = llvm::count_if(graphs, [](GraphOp graph) { return graph.getDraft(); });
    if (std::ssize(graphs) - drafts != 1)
      return emitError(module.getLoc(), "split-programs needs one graph, not ") << std::ssize(graphs) - drafts;
    if (drafts > 1)
      return emitError(module.getLoc(), "split-programs takes at most one draft, not ") << drafts;
    // A draft must take any step that the model has taken.
    const int64_t limit = std::min(largestStep(graphs.front()), largestStep(graphs.back()));
    const SmallVector<Range> ranges =
        rangesFor(*llvm::find_if(graphs, [](GraphOp graph) { return !graph.getDraft(); }), limit);
    for (const GraphOp graph : graphs) {
      if (const auto context = module->getAttrOfType<IntegerAttr>(kMaxContextName))
        dropNeedlessSelections(graph, context.getInt());
      // The CPU's attention takes a list as fast as a page, so it has no dense graphs.
      split(graph, ranges, cuda::architectureNamed(optionsOf(module).getArch()) ? denseContextOf(graph) : 0);
    }
    return success();
  }
};

} // namespace
} // namespace mlac
