// Attention on CUDA: decodes with their contexts split over blocks, and prompt chunks.
#include "passes/lowering/CudaLowering.h"

#include "support/Error.h"
#include "support/Units.h"

using namespace mlir;
using namespace mlac::model;
using namespace mlac::specs;

namespace mlac {
namespace {

LogicalResult checkWidths(Operation *op, Value history, const AttentionShape &shape, int64_t seam) {
  auto cache = history.getDefiningOp<AppendOp>();
  if (!cache.getRows().getType().getElementType().isBF16())
    return op->emitOpError("needs a cache of bf16; run assign-precision first");
  if (std::gcd(std::gcd(shape.keyWidth, shape.valueWidth), std::gcd(shape.valueOffset, seam)) % 8 != 0 ||
      !cuda::chooseAttentionTile(shape, cuda::AttentionUse::Prompts) ||
      !cuda::chooseAttentionTile(shape, cuda::AttentionUse::Decodes))
    return emitError(op->getLoc())
           << cache.getCache() << " has keys of " << shape.keyWidth << " and values of " << shape.valueWidth
           << ". The CUDA attention takes multiples of 8, in a cached row of up to 1,280; use --target cpu";
  return success();
}

/// A decode's tile starts faster than a prompt's, but reads the keys again for every 16 rows. Over a bounded context, a
/// second reading still costs less.
bool chunksSuitDecodeTile(const AttentionShape &shape, GraphOp graph) {
  const int64_t readings = ceilDiv(graph.getMaxTokens().value_or(1) * shape.groupHeads(), 16);
  return readings <= (graph.getMaxContext().value_or(GraphOp::kMediumContext + 1) <= GraphOp::kMediumContext ? 2 : 1);
}

} // namespace

/// A prompt chunk has a block for every 128 rows, so with few heads it takes many tokens to fill the GPU. With many
/// heads, expanding a latent cache pays from about 171 tokens on. Neither matters before the context is deep.
plan::ShortChunksAttr CudaLowering::shortChunksFor(GraphOp graph) {
  constexpr int64_t kMaxRows = 1024; // the schedule has a thread for each
  const int64_t tokens = graph.getMaxTokens().value_or(1);
  if (tokens == 1)
    return nullptr;
  if (tokens <= 128)
    return plan::ShortChunksAttr::get(graph.getContext(), tokens, tokens, 0);
  const bool hasManyHeads =
      llvm::any_of(graph.getOps<AttentionOp>(), [](AttentionOp op) { return Tensor(op.getQuery()).heads() >= 64; });
  return plan::ShortChunksAttr::get(graph.getContext(), std::min(tokens, kMaxRows),
                                    std::min<int64_t>(tokens, hasManyHeads ? 192 : 512), 2);
}

LogicalResult CudaLowering::lowerAttention(AttentionOp op) {
  const AttentionShape shape = shapeOf(op);
  if (failed(checkWidths(op, op.getHistory(), shape, 0)))
    return failure();
  const Attention attention = {op, shape, alignedView(op.getQuery(), builder.getBF16Type()), viewOf(op.getHistory())};
  if (op.listsKeys()) {
    attendToLists(attention, place(op));
    return success();
  }
  if (maxTokens == 1) {
    const Partials partials = attendOneToken(attention);
    if (op.getUnmerged())
      unmerged.insert({op, partials});
    else
      mergeOneToken(attention, partials, place(op));
    return success();
  }
  if (op.getUnmerged())
    return op.emitOpError("is unmerged, which only a graph for one token may be");

  const View output = place(op);
  attendDecodes(attention, Decodes::Singles, output);
  attendDecodes(attention, Decodes::ShortChunks, output);
  if (takesPromptChunks() && attention.query.space == RowSpace::Tokens) {
    const AttentionSpec spec = {.shape = shape, .tile = cuda::chooseChunkTile(shape, *gpu), .output = output};
    Call prompts = attentionCall(attention, spec, {.output = output});
    shapePromptGrid(prompts, spec);
    launch(prompts);
  }
  return success();
}

std::pair<AttentionTile, Attribute> CudaLowering::pickDecodeTile(const AttentionShape &shape) {
  const auto use = graph.isShortDecode() ? cuda::AttentionUse::ShortDecode
                   : maxTokens == 1      ? cuda::AttentionUse::LoneDecode
                                         : cuda::AttentionUse::Decodes;
  // Steps with prompts have as many decoding sequences as a batch.
  const std::string extent = use == cuda::AttentionUse::Decodes
                                 ? concat("up to ", std::clamp<int64_t>(maxTokens, 16, 128), " rows")
                             : use == cuda::AttentionUse::LoneDecode ? "1 row"
                                                                     : "1 row, short";
  return pick<AttentionTile>(cuda::nameOf(shape) + ", " + extent, [&](const std::string &tuned) {
    return cuda::decodeVariants(shape, use, maxTokens, *gpu, tuned);
  });
}

/// Fills in what follows from the op.
Call CudaLowering::attentionCall(const Attention &attention, AttentionSpec spec, Operands<AttentionSpec> operands) {
  spec.shape = attention.shape;
  spec.scale = AttentionOp(attention.op).getScale().convertToFloat();
  // A step over a short context leaves half the registers to the next kernel.
  spec.sharesSm = !spec.tile.usesWgmma && (graph.isShortDecode() || spec.tile.blocksPerProcessor == 2);
  spec.query = attention.query;
  spec.cache = attention.cache;
  operands.query = attention.query;
  operands.cache = attention.cache;
  Call made = call(spec, operands);
  describeAttention(made, attention.op, spec.list);
  return made;
}

CudaLowering::Partials CudaLowering::attendOneToken(const Attention &attention) {
  const AttentionShape &shape = attention.shape;
  const auto [tile, site] = pickDecodeTile(shape);
  // A short context leaves SMs idle, and a block's time goes into its queries and results. So more blocks share those.
  const bool sharesHeads = graph.isShortDecode() && shape.heads <= 32 && tile.rowWarps == 1;
  const int64_t unitHeads = std::min(shape.groupHeads(), !sharesHeads ? tile.rows() : shape.heads <= 16 ? 4 : 8);
  const EvenSplits splits = {.heads = shape.heads,
                             .width = shape.valueWidth,
                             .window = shape.window,
                             .tileKeys = tile.keys,
                             .units = shape.cachedHeads * ceilDiv(shape.groupHeads(), unitHeads),
                             .unitHeads = unitHeads,
                             .blocksPerProcessor = tile.blocksPerProcessor};
  const Partials partials = {present(splits), buffer(4 * splits.partialRows() * splits.width),
                             buffer(4 * splits.partialRows()), site};
  Call decode = attentionCall(attention, {.tile = tile, .splits = present(splits)},
                              {.partials = partials.values, .logSums = partials.logSums});
  decode.name = "decode_attention";
  decode.site = site;
  decode.work.rows = WorkRows::Singles;
  const std::optional<int64_t> maxContext = graph.getMaxContext();
  const int64_t maxSplits = maxContext ? ceilDiv(*maxContext, tile.keys) : EvenSplits::kMaxBlocks;
  decode.blocks = {sizes.processors * tile.blocksPerProcessor + splits.units,
                   builder.getAffineConstantExpr(splits.units * maxSplits)};
  launch(decode);
  return partials;
}

void CudaLowering::mergeOneToken(const Attention &attention, const Partials &partials, const View &output) {
  const MergeSpec spec = {.splits = partials.splits, .output = output};
  Call merge = call(spec, {.partials = partials.values, .logSums = partials.logSums, .output = output});
  merge.site = partials.site;
  merge.layers = labelOfCache(AttentionOp(attention.op).getHistory());
  merge.work.rows = WorkRows::Singles;
  merge.work.rowBytes = spec.splits.heads * spec.splits.width * (4 + output.elementBytes());
  merge.blocks = {builder.getAffineConstantExpr(spec.blocks())};
  launch(merge);
}

/// Layers of one shape and cache group share theirs.
CudaLowering::Schedule CudaLowering::scheduleOf(const ScheduleSpec &spec, AffineExpr rows) {
  const auto [entry, isNew] = schedules.try_emplace(plan::constantsOf(context(), spec));
  if (!isNew)
    return entry->second;
  const Schedule made = {buffer(int64_t{sizeof(AttentionTask)} * spec.gangs.maxTasks(spec.maxSequences)),
                         buffer(int64_t{sizeof(SplitUnit)} * (1 + spec.gangs.maxCount()))};
  Call schedule = call(spec, {.tasks = made.tasks, .splitUnits = made.splitUnits});
  schedule.work.rows = WorkRows::Decodes;
  schedule.work.rowBytes = sizeof(StepSequence) + sizeof(AttentionTask);
  schedule.blocks = {rows, builder.getAffineConstantExpr(1)};
  launch(schedule);
  return entry->second = made;
}

void CudaLowering::attendDecodes(const Attention &attention, Decodes decodes, const View &output) {
  const AttentionShape &shape = attention.shape;
  const bool takesSingles = decodes == Decodes::Singles;
  const auto [decodeTile, decodeSite] = pickDecodeTile(shape);
  const AttentionTile tile =
      takesSingles || chunksSuitDecodeTile(shape, graph) ? decodeTile : cuda::chooseChunkTile(shape, *gpu);
  const Attribute site = takesSingles ? decodeSite : nullptr;
  // Four cached heads are a long enough read, and divide the SMs of most GPUs.
  const Gangs gangs = {.shape = shape,
                       .tileRows = tile.rows(),
                       .tileKeys = std::min<int64_t>(tile.keys, kPageTokens),
                       .cachedHeads = std::gcd(shape.cachedHeads, 4),
                       .blocksPerProcessor = tile.blocksPerProcessor};
  const AffineExpr rows = takesSingles ? sizes.decodes : sizes.decodeRows - sizes.decodes;
  const Schedule schedule = scheduleOf({.gangs = gangs,
                                        .decodes = decodes,
                                        .maxSequences = maxRows(RowSpace::Decodes),
                                        .group = attention.cache.cacheGroup},
                                       rows);
  const Value partials = buffer(4 * gangs.partialRows() * shape.valueWidth);
  const Value logSums = buffer(4 * gangs.partialRows());

  Call decode = attentionCall(attention, {.tile = tile, .gangs = present(gangs), .output = output},
                              {.tasks = schedule.tasks, .output = output, .partials = partials, .logSums = logSums});
  decode.name = takesSingles ? "decode_attention" : "chunk_attention";
  decode.site = site;
  decode.work.rows = takesSingles ? WorkRows::Singles : WorkRows::ShortChunks;
  decode.blocks = {gangs.blocks(sizes.processors), rows * (gangs.maxCount() * gangs.members())};
  launch(decode);

  // A small step with few heads has many splits, and most of all where it has a chunk, which is likely to be alone.
  const bool expectsMany = maxTokens <= 16 && shape.heads <= 32;
  // Narrow pieces pay only while the SMs hold a block for each.
  const bool hasFewResults = maxTokens * shape.heads * shape.valueWidth < 128 * kKiB;
  const int64_t maxColumns = !expectsMany ? 512 : !takesSingles ? 128 : hasFewResults ? 256 : 512;
  const MergeUnitsSpec spec = {.gangs = gangs, .maxColumns = maxColumns, .expectsMany = expectsMany, .output = output};
  Call merge =
      call(spec, {.splitUnits = schedule.splitUnits, .partials = partials, .logSums = logSums, .output = output});
  merge.site = site;
  merge.layers = decode.layers;
  merge.work.rows = decode.work.rows;
  merge.work.rowBytes = shape.heads * shape.valueWidth * (4 + output.elementBytes());
  merge.blocks = {rows * (shape.heads * spec.pieces()), sizes.processors * (1024 / spec.threads())};
  launch(merge);
}

void CudaLowering::attendToLists(const Attention &attention, const View &output) {
  const AttentionShape &shape = attention.shape;
  const auto [list, recent, selection, sinks] = listOf(attention.op);
  // Each token is a decode of its own, whatever the step.
  const AttentionTile tile = cuda::decodeVariants(shape, cuda::AttentionUse::Decodes, maxTokens, *gpu, "").front();
  const TokenSplits splits = {.heads = shape.heads,
                              .width = shape.valueWidth,
                              .tileKeys = tile.keys,
                              .units = shape.cachedHeads * ceilDiv(shape.groupHeads(), tile.rows()),
                              .blocksPerProcessor = tile.blocksPerProcessor};
  const Value partials = buffer(4 * splits.maxSplits() * shape.heads * shape.valueWidth);
  const Value logSums = buffer(4 * splits.maxSplits() * shape.heads);
  Call attend = attentionCall(
      attention, {.tile = tile, .list = list, .tokenSplits = present(splits), .recent = recent, .output = output},
      {.recent = recent,
       .selection = selection,
       .sinks = sinks,
       .output = output,
       .partials = partials,
       .logSums = logSums});
  attend.name = "sparse_attention";
  attend.blocks = {sizes.processors * tile.blocksPerProcessor};
  launch(attend);

  const MergeTokensSpec spec = {.list = list, .tokenSplits = splits, .output = output};
  Call merge = call(spec, {.partials = partials, .logSums = logSums, .output = output});
  merge.layers = attend.layers;
  merge.work.rowBytes = shape.heads * shape.valueWidth * (4 + output.elementBytes());
  merge.blocks = {sizes.tokens * (shape.heads * spec.pieces()), sizes.processors * (1024 / spec.threads()),
                  onlyUpTo(splits.maxSplits() / 2, sizes.tokens)};
  launch(merge);
}

void CudaLowering::shapePromptGrid(Call &call, const AttentionSpec &spec) const {
  call.name = "prompt_attention";
  call.work.rows = WorkRows::Prompts;
  // Each chunk may end in a partial tile.
  const AffineExpr rows = (sizes.tokens - sizes.decodeRows) * spec.shape.groupHeads();
  call.blocks = {(rows.floorDiv(spec.tile.rows()) + sizes.sequences - sizes.decodes) * spec.shape.cachedHeads,
                 rows * spec.shape.cachedHeads};
  if (spec.tile.usesWgmma) // its blocks walk the tiles
    call.blocks.push_back(sizes.processors);
}

/// The call that decodes a piece of the cache's codes, and the rows that it makes.
std::pair<Call, View> CudaLowering::decodePiece(Value history, int64_t pages) {
  const RowCodes &codes = codesOf(history);
  const View rows =
      allocate(activationType(builder.getBF16Type(), codes.width), RowSpace::DecodedPiece, pages * kPageTokens);
  const DecodeRowsSpec spec = {.grid = {.space = rows.space, .width = codes.width, .lanes = 8, .threads = 256},
                               .codes = codes,
                               .input = viewOf(history),
                               .output = rows};
  Call decode = call(spec, {.input = viewOf(history), .output = rows});
  decode.layers = labelOfCache(history);
  decode.work.rows = WorkRows::Piece;
  decode.work.rowBytes = codes.bytes() + 2 * codes.width;
  decode.blocks = {spec.grid.blocks(rowCount(rows.space), headThreadsOf(spec))};
  return {decode, rows};
}

LogicalResult CudaLowering::lowerExpandingAttention(ExpandingAttentionOp op) {
  const Tensor own(op.getOwnQuery());
  const Tensor result(op.getType());
  const int64_t rank = Tensor(op.getKeyWeight()).columns();
  const int64_t keyWidth = own.width() + Tensor(op.getSharedQuery()).width();
  const AttentionShape shape = {own.heads(), own.heads(), keyWidth, keyWidth, result.width()};
  if (failed(checkWidths(op, op.getHistory(), shape, std::gcd(rank, own.width()))))
    return failure();
  const Type bf16 = builder.getBF16Type();
  if (Tensor(op.getKeyWeight()).getElementType() != bf16 || Tensor(op.getValueWeight()).getElementType() != bf16)
    return op.emitOpError("needs weights of bf16, as the cache is");
  const View output = place(op);
  keepRows(op.getDecoded(), output);

  // Each further piece carries the results through memory, so one is no shorter than a step. Otherwise its keys and
  // values take at most 128 MiB.
  const int64_t pageBytes = int64_t{2} * kPageTokens * own.heads() * (own.width() + result.width());
  const int64_t piecePages =
      std::max(std::min<int64_t>(128 * kMiB / pageBytes, 2048 / kPageTokens), ceilDiv(maxTokens, kPageTokens));
  const ArrayAttr layers = labelOfCache(op.getHistory());
  View latents = viewOf(op.getHistory()).over(RowSpace::Piece);
  latents.headStride = 0;
  std::vector<Call> calls;
  const bool isDecoded = codesOf(op.getHistory()).exists;
  if (isDecoded) {
    const auto [decode, rows] = decodePiece(op.getHistory(), piecePages);
    calls.push_back(decode);
    latents = rows;
    latents.cacheGroup = viewOf(op.getHistory()).cacheGroup; // the attention finds its sequences by this
  }
  const auto expand = [&](Value weight) {
    const View expanded =
        allocate(activationType(bf16, own.heads(), Tensor(weight).rows()), latents.space, piecePages * kPageTokens);
    const Product product = {WeightKind::Dense, weight, {}};
    Call matmul = matmulCall(product, pickProductTile(product, maxTokens), latents, {.output = expanded});
    describeProduct(matmul, weight, expanded);
    matmul.name = "expand_" + matmul.name;
    matmul.layers = layers;
    calls.push_back(matmul);
    return expanded;
  };
  const View keys = expand(op.getKeyWeight());
  const View values = expand(op.getValueWeight());

  const View query = alignedView(op.getOwnQuery(), bf16);
  const View sharedQuery = alignedView(op.getSharedQuery(), bf16);
  const AttentionSpec spec = {.shape = shape,
                              .scale = op.getScale().convertToFloat(),
                              .tile = cuda::chooseChunkTile(shape, *gpu),
                              .expansion = present(Expansion{own.width(), isDecoded}),
                              .query = query,
                              .cache = latents.from(rank),
                              .sharedQuery = sharedQuery,
                              .keys = keys,
                              .values = values,
                              .output = output};
  // What one piece leaves for the next.
  const int64_t carriedRows = maxTokens * own.heads();
  Call prompts = call(spec, {.query = query,
                             .sharedQuery = sharedQuery,
                             .cache = latents.from(rank),
                             .keys = keys,
                             .values = values,
                             .output = output,
                             .partials = buffer(4 * carriedRows * result.width()),
                             .logSums = buffer(4 * carriedRows)});
  shapePromptGrid(prompts, spec);
  prompts.layers = layers;
  prompts.work.rowBytes = 2 * own.heads() * (keyWidth + result.width());
  prompts.work.keyBytes = pageBytes / kPageTokens + 2 * (keyWidth - own.width());
  prompts.work.pairOperations = 2 * own.heads() * (keyWidth + result.width());

  calls.push_back(prompts);
  const auto launches = llvm::map_to_vector(calls, [&](const Call &each) { return launch(each); });
  Block &body = plan::ForPiecesOp::create(builder, op.getLoc(), piecePages).getRegion().emplaceBlock();
  for (const plan::LaunchOp each : launches)
    each->moveBefore(&body, body.end());
  return success();
}

} // namespace mlac
