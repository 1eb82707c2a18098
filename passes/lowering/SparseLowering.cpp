// Compressed rows, selections and lists of keys. Both targets have kernels for the same specs.
#include "passes/lowering/GraphLowering.h"

using namespace mlir;
using namespace mlac::model;
using namespace mlac::specs;

namespace mlac {
namespace {

/// A CPU's thread takes a few workers, so that the threads finish together.
constexpr int64_t kCpuWorkersPerThread = 2, kMaxCpuWorkers = 128;

Type elementOf(Value history) { return history.getDefiningOp<AppendOp>().getRows().getType().getElementType(); }

/// The tokens that a cache with a row for each keeps.
int64_t keptBy(CacheOp cache) { return cache.getWindow() != 0 ? cache.getWindow() : std::numeric_limits<int>::max(); }

} // namespace

LogicalResult GraphLowering::lowerCompress(CompressOp op) {
  const int64_t width = Tensor(op.getType()).width();
  const Tensor offsets(op.getOffsets());
  const View pending = viewOf(op.getPending());
  const View output = place(op);
  const CompressSpec spec = {.width = width,
                             .turnedPairs = Tensor(op.getFrequencies()).rows(),
                             .blockTokens = offsets.rows(),
                             .parts = offsets.columns() / width,
                             .epsilon = op.getEpsilon().convertToFloat(),
                             .pending = pending,
                             .output = output};
  const int64_t pooled = spec.parts * spec.blockTokens;
  if (CacheOp cache = cacheOf(op.getPending()); cache.getTokensPerRow() != 1 || keptBy(cache) < pooled)
    return op.emitOpError("pools ") << pooled << " tokens, and " << cache.getSymName() << " keeps no row for each";
  if (gpu && width > CompressSpec::kMaxWidth)
    return op.emitOpError("makes rows of up to ") << CompressSpec::kMaxWidth << " on CUDA, not " << width;

  Call compress = call(spec, {.pending = pending,
                              .offsets = packedVector(op.getOffsets()),
                              .norm = packedVector(op.getNorm()),
                              .frequencies = packedVector(op.getFrequencies()),
                              .output = output});
  compress.layers = labelOfCache(op.getPending());
  compress.work.rowBytes = 2 * offsets.columns() * pending.elementBytes();
  compress.blocks = {sizes.tokens};
  launch(compress);
  return success();
}

LogicalResult GraphLowering::lowerSelect(SelectOp op) {
  const Tensor type(op.getQuery());
  CacheOp cache = cacheOf(op.getKeys());
  if (cache.getWindow() != 0)
    return op.emitOpError("chooses among all rows, and ") << cache.getSymName() << " keeps only a window";
  if (gpu && !elementOf(op.getKeys()).isBF16())
    return op.emitOpError("needs a cache of bf16; run assign-precision first");
  if (gpu && (type.heads() > IndexScoresSpec::kMaxHeads || type.width() > IndexScoresSpec::kMaxWidth ||
              type.width() % View::kFullAlignment != 0))
    return emitError(op.getLoc()) << cache.getSymName() << " has " << type.heads() << " heads of " << type.width()
                                  << ". The CUDA indexer takes up to " << IndexScoresSpec::kMaxHeads
                                  << " heads, of multiples of 8 up to " << IndexScoresSpec::kMaxWidth
                                  << "; use --target cpu";

  Ranking ranking = {.kept = op.getType().getRows(),
                     .tokensPerRow = cache.getTokensPerRow(),
                     .group = viewOf(op.getKeys()).cacheGroup,
                     .workersPerProcessor = gpu ? IndexScoresSpec::kWarps : kCpuWorkersPerThread,
                     .maxWorkers = gpu ? IndexScoresSpec::kWarps * Gangs::kMaxProcessors : kMaxCpuWorkers};
  const View query = gpu ? alignedView(op.getQuery(), builder.getBF16Type()) : viewOf(op.getQuery());
  selections[op] = buffer(4 * maxTokens * ranking.kept);
  rankRows(op, query, ranking);
  // One long decode among a prompt's tokens would otherwise get a single worker.
  ranking.takesPrompts = true;
  if (takesPromptChunks())
    rankRows(op, query, ranking);
  return success();
}

void GraphLowering::rankRows(SelectOp op, const View &query, const Ranking &ranking) {
  const Tensor type(op.getQuery());
  const View weights = viewOf(op.getHeadWeights());
  const View keys = viewOf(op.getKeys());
  const Value scores = buffer(ranking.listBytes());
  const Value slots = buffer(ranking.listBytes());
  const AffineExpr tokens = ranking.takesPrompts ? sizes.tokens - sizes.decodeRows : sizes.decodeRows;
  const int64_t blockWorkers = gpu ? IndexScoresSpec::kWarps : 1;

  IndexScoresSpec spec = {.ranking = ranking,
                          .heads = type.heads(),
                          .width = type.width(),
                          .query = query,
                          .headWeights = weights,
                          .keys = keys};
  // A prompt's neighbouring tokens have the same keys.
  spec.usesWgmma = gpu && gpu->hasWgmma && ranking.takesPrompts && spec.suitsWgmma();
  Call score = call(spec, {.query = query,
                           .headWeights = weights,
                           .keys = keys,
                           .listedScores = scores,
                           .listedSlots = slots,
                           .selection = selections.at(op)});
  score.layers = labelOfCache(op.getKeys());
  score.work.rows = ranking.takesPrompts ? WorkRows::Prompts : WorkRows::Decodes;
  score.work.rowBytes = type.heads() * type.width() * query.elementBytes() + 4 * ranking.kept;
  score.work.keyBytes = type.width() * keys.elementBytes() / ranking.tokensPerRow;
  score.work.pairOperations = 2 * type.heads() * type.width() / ranking.tokensPerRow;
  score.blocks = {sizes.processors * (ranking.workersPerProcessor / blockWorkers),
                  builder.getAffineConstantExpr(ranking.maxWorkers / blockWorkers), tokens * ranking.maxWorkers};
  launch(score);

  Call merge = call(IndexMergeSpec{.ranking = ranking},
                    {.listedScores = scores, .listedSlots = slots, .selection = selections.at(op)});
  merge.layers = score.layers;
  merge.work.rows = score.work.rows;
  merge.work.rowBytes = 4 * ranking.kept;
  merge.blocks = {tokens, onlyUpTo(ranking.maxWorkers / 2, tokens)};
  launch(merge);
}

LogicalResult GraphLowering::checkCaches(AttentionOp op) const {
  CacheOp cache = cacheOf(op.getHistory());
  if (cache.getTokensPerRow() != 1 && !op.getRecent())
    return op.emitOpError("needs recent rows, since the first tokens see none of ") << cache.getSymName();
  if (cache.getWindow() != 0 && (op.getRecent() || op.getSelection()))
    return op.emitOpError("has recent rows or a selection, and so needs all rows of ") << cache.getSymName();
  if (op.getRecent() &&
      (cacheOf(op.getRecent()).getTokensPerRow() != 1 || elementOf(op.getRecent()) != elementOf(op.getHistory()) ||
       cacheOf(op.getRecent()).getEncoding() != cache.getEncoding()))
    return op.emitOpError("needs a recent row for each token, of the same type as its others");
  if (op.getSelection()) {
    const Value keys = op.getSelection().getDefiningOp<SelectOp>().getKeys();
    if (viewOf(keys).cacheGroup != viewOf(op.getHistory()).cacheGroup)
      return op.emitOpError("has a selection from ")
             << cacheOf(keys).getSymName() << ", whose policy is not that of " << cache.getSymName();
  }
  return success();
}

GraphLowering::Listed GraphLowering::listOf(AttentionOp op) {
  if (!op.listsKeys())
    return {};
  // A history with a window is itself the recent part.
  CacheOp cache = cacheOf(op.getHistory());
  const Value recent = cache.getWindow() != 0 ? op.getHistory() : op.getRecent();
  const KeyList list = {.recent = recent ? keptBy(cacheOf(recent)) : 0,
                        .tokensPerRow = cache.getWindow() != 0 ? 0 : cache.getTokensPerRow(),
                        .selected = op.getSelection() ? op.getSelection().getType().getRows() : 0,
                        .hasSinks = static_cast<bool>(op.getSinks())};
  return {present(list), viewOf(recent), selections.lookup(op.getSelection()), packedVector(op.getSinks())};
}

} // namespace mlac
