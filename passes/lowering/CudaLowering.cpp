#include "passes/lowering/CudaLowering.h"

#include "passes/lowering/CudaTiles.h"
#include "runtime/Step.h"
#include "runtime/support/Arithmetic.h"

using namespace mlir;
using namespace mlac::model;

namespace mlac {
namespace {

constexpr int64_t kWarp = 32;

/// What the tensor cores take with this weight.
Type operandType(Tensor weight) {
  return weight.isQuantised() ? BFloat16Type::get(weight.getContext()) : weight.getElementType();
}

/// Whether the input comes from another linear of the same experts. That one has then waited for the router.
bool followsSameExperts(AnyLinear op) {
  auto before = op.getInput().getDefiningOp<AnyLinear>();
  return before && before.getRouting() == op.getRouting();
}

} // namespace

void CudaLowering::shapeRowGrid(Call &call, AffineExpr rows, Tensor type, int64_t lanes) {
  // With one token, the same as a matvec's, so that the two can share a launch.
  call.threads = maxTokens == 1 ? kWarp * cuda::MatvecTile::kWarps : 256;
  int64_t threadsPerHead = type.width() / lanes;
  if (call.kind == "rope")
    threadsPerHead = type.width() / 2;
  else
    call.set("lanes", lanes);
  if (call.kind == "norm") {
    threadsPerHead = type.width() >= 1024 ? call.threads : kWarp;
    call.set("row_threads", threadsPerHead);
  }
  call.blocks = {(rows * (type.heads() * threadsPerHead)).ceilDiv(call.threads)};
}

void CudaLowering::shapeDecisionGrid(Call &call, AffineExpr rows) {
  const bool takesWarp = call.kind == "route";
  call.threads = takesWarp ? 4 * kWarp : 1024;
  call.blocks = {takesWarp ? rows.ceilDiv(4) : rows};
}

void CudaLowering::describeWeights(Call &call, AnyLinear op) {
  const Tensor weight(op.getWeight());
  Constants format(context(), isa<MarlinLinearOp>(op) ? "marlin_weights"
                              : weight.isQuantised()  ? "fallback_weights"
                                                      : "dense_weights");
  format.set("depth", weight.columns()).set("channels", weight.rows()).set("element", weight.getElementType());
  if (weight.isQuantised())
    format.set("group", weight.group()).set("chunk_groups", cuda::groupsPerChunk(weight));
  call.set("weights", format).read("weights", packed(op.getWeight(), plan::Layout::Fragments));
}

void CudaLowering::describeNorm(Call &call, AnyLinear op) {
  call.set("has_norm", static_cast<bool>(op.getNorm()));
  if (op.getNorm())
    call.set("epsilon", op.getEpsilonAttr()).read("norm", packedVector(op.getNorm()));
}

LogicalResult CudaLowering::lowerLinear(AnyLinear op) {
  if (isa<TiledLinearOp>(op))
    return op.emitOpError("has a kernel that only the cpu target has");
  if (op.getPrecise()) {
    lowerRouter(op);
    return success();
  }
  if (op.getWeight().getType().getElementType().isF32())
    return op.emitOpError("has an f32 weight, which tensor cores do not take; run assign-precision first");
  if (cuda::usesMatvec(Linear(op), maxTokens)) {
    lowerMatvec(op);
    return success();
  }
  if (op.getNorm() || op.getCombined() || unmerged.contains(op.getInput()))
    return op.emitOpError("has a fused step that only the kernel for one token has");
  lowerMatmul(op);
  return success();
}

void CudaLowering::lowerMatvec(AnyLinear op) {
  const Tensor input(op.getInput());
  const cuda::MatvecTile tile = cuda::chooseMatvecTile(Linear(op));
  const int64_t slots = op.getRouting() ? op.getRouting().getType().getSlots() : 1;
  // A set is a matrix with an input of its own. Experts either share the input or sum into one output, or are sets.
  const int64_t summed = op.getCombined() ? slots : 1;
  const int64_t spread = input.hasHeads() ? 1 : slots;
  const int64_t sets = input.heads() / summed;

  Call matvec = call("matvec");
  matvec.threads = kWarp * cuda::MatvecTile::kWarps;
  matvec.set("blocks_per_sm", 2); // leaves half the registers to the next kernel
  matvec.set("sets", sets).set("spread_slots", spread).set("summed_slots", summed).set("combined", op.getCombined());
  matvec.set("depth_warps", tile.depthWarps).set("ring_chunks", tile.ringChunks).set("round_strips", tile.roundStrips);
  const auto partials = unmerged.find(op.getInput());
  matvec.set("merges", partials != unmerged.end());
  if (partials != unmerged.end())
    matvec.set("splitting", partials->second.splitting)
        .read("partials", partials->second.values)
        .read("log_sums", partials->second.logSums);
  else
    matvec.read("input", viewOf(op.getInput()));
  describeWeights(matvec, op);
  describeNorm(matvec, op);
  matvec.set("routed", static_cast<bool>(op.getRouting()))
      .set("routing_settled", op.getRouting() && followsSameExperts(op));
  if (op.getRouting())
    describeRoute(matvec, op.getRouting());
  describeLinear(matvec, op);

  // One block for each SM, in equal numbers for each set, and no more than there are strips.
  const int64_t strips = spread * divideUp(Tensor(op.getWeight()).rows(), cuda::kStripChannels);

  const AffineExpr rows = rowCount(viewOf(op.getOutput()).overOutputs);
  // That is processors / sets rounded down, but at least 1.
  const AffineExpr perSet = sizes.processors.floorDiv(sets) +
                            builder.getAffineConstantExpr(sets - 1).floorDiv(sizes.processors).ceilDiv(sets);
  matvec.blocks = {perSet * sets * rows, rows * (strips * sets)};
  launch(matvec);
}

void CudaLowering::lowerMatmul(AnyLinear op) {
  const Tensor weight(op.getWeight());
  const View input = alignedView(op.getInput(), operandType(weight));
  // A step of many tokens is a prompt, which mostly wants the logits of one.
  const int64_t expectedRows = input.overOutputs && maxTokens > 128 ? 16 : maxTokens;
  const cuda::MatmulTile tile = cuda::chooseMatmulTile(Linear(op), expectedRows);

  Call matmul = call("matmul");
  matmul.threads = kWarp * tile.channelWarps * tile.depthWarps;
  matmul.set("octets", tile.octets).set("warp_strips", tile.warpStrips).set("depth_warps", tile.depthWarps);
  matmul.set("warp_chunks", tile.warpChunks).set("stages", tile.stages).read("input", input);
  describeWeights(matmul, op);
  SmallVector<AffineExpr, 2> tileCounts = {rowCount(input.overOutputs).ceilDiv(tile.rows()) * weight.matrices()};
  if (op.getRouting()) {
    const Tiles sorted = tilesOf(op.getRouting(), tile.rows());
    matmul.read("order", sorted.order).read("tiles", sorted.table);
    tileCounts = sorted.bounds;
  }
  matmul.set("slots", op.getRouting() ? op.getRouting().getType().getSlots() : 0);
  describeLinear(matmul, op);
  for (const AffineExpr count : tileCounts)
    matmul.blocks.push_back(count * divideUp(weight.rows(), tile.channels()));
  launch(matmul);
}

void CudaLowering::lowerRouter(AnyLinear op) {
  const Tensor weight(op.getWeight());
  const View input = viewOf(op.getInput());
  // Few tokens need every SM and short loops. Many need each load to serve many sums.
  const bool isPrompt = maxTokens > 128;
  const int64_t tokens = isPrompt ? 4 : maxTokens > 16 ? 2 : 1;
  const int64_t channels = isPrompt ? 8 : maxTokens > 1 ? 4 : 1;
  constexpr int64_t kWarps = 8;
  const int64_t depthWarps = isPrompt ? 1 : kWarps;

  Call router = call("router");
  router.threads = kWarp * kWarps;
  router.set("warp_tokens", tokens).set("warp_channels", channels).set("depth_warps", depthWarps);
  router.set("lanes", std::gcd(std::gcd(weight.columns(), input.alignment()), 4))
      .set("element", weight.getElementType());
  router.read("input", input).read("weights", packed(op.getWeight(), plan::Layout::Plain));
  describeNorm(router, op);
  describeLinear(router, op);
  router.blocks = {rowCount(input.overOutputs).ceilDiv(tokens) *
                   divideUp(weight.rows(), channels * kWarps / depthWarps)};
  launch(router);
}

void CudaLowering::mergePartials(AttentionOp op, const Partials &partials, const View &output) {
  const Tensor result(op.getType());
  // One sequence has a split for each SM, so its blocks take few columns and share out the splits.
  const int64_t columns = std::min<int64_t>(result.width(), maxTokens == 1 ? 64 : maxTokens <= 16 ? 256 : 1024);
  Call merge = call("merge");
  merge.threads = maxTokens <= 16 ? 256 : 128;
  merge.layers = label(op.getHistory().getDefiningOp<CacheOp>().getName());
  merge.set("splitting", partials.splitting).set("columns", std::min(columns, 4 * merge.threads));
  merge.read("partials", partials.values).read("log_sums", partials.logSums).write("output", output);
  merge.blocks = {sizes.decodes * (result.heads() * divideUp(result.width(), std::min(columns, 4 * merge.threads)))};
  launch(merge);
}

LogicalResult CudaLowering::lowerAttention(AttentionOp op) {
  const Tensor query(op.getQuery());
  const int64_t valueWidth = Tensor(op.getType()).width();
  const std::optional<cuda::AttentionTile> decodeTile = cuda::chooseAttentionTile(op, true);
  const std::optional<cuda::AttentionTile> promptTile = cuda::chooseAttentionTile(op, false);
  if (!viewOf(op.getHistory()).element.isBF16())
    return op.emitOpError("needs a cache of bf16; run assign-precision first");
  if (query.width() % 8 != 0 || valueWidth % 8 != 0 || op.getValueOffset() % 8 != 0 || !decodeTile || !promptTile)
    return emitError(op.getLoc()) << op.getHistory().getDefiningOp<CacheOp>().getName() << " has keys of "
                                  << query.width() << " and values of " << valueWidth
                                  << ". The CUDA attention takes multiples of 8 up to "
                                  << "1,280; use --target cpu";

  const View aligned = alignedView(op.getQuery(), builder.getBF16Type());
  const int64_t cachedHeads = op.getHistory().getType().getHeads();
  const int64_t groupHeads = query.heads() / cachedHeads;
  const auto attend = [&](StringRef kind, const cuda::AttentionTile &tile) {
    Call attention = call(kind);
    attention.threads = kWarp * tile.rowWarps * tile.columnWarps;
    attention.set("column_warps", tile.columnWarps).set("tile_keys", tile.keys).set("stages", tile.stages);
    describeAttention(attention, op, aligned);
    return attention;
  };

  // Decoding sequences share out their contexts until the grid fills the GPU. The bound sizes the partial results.
  constexpr int64_t kMaxSplitBlocks = 320;
  const int64_t units = cachedHeads * divideUp(groupHeads, 16 * decodeTile->rowWarps);
  const int64_t blocksPerProcessor = maxTokens == 1 || decodeTile->rowWarps > 1 ? 1 : 2;
  const int64_t partialRows =
      query.heads() * std::max(std::min<int64_t>(maxTokens, kMaxDecodes), kMaxSplitBlocks / units);
  Partials partials = {Constants(context(), "splitting"), buffer(4 * partialRows * valueWidth),
                       buffer(4 * partialRows)};
  partials.splitting.set("heads", query.heads())
      .set("width", valueWidth)
      .set("tile_keys", decodeTile->keys)
      .set("units", units);
  partials.splitting.set("blocks_per_processor", blocksPerProcessor).set("max_blocks", kMaxSplitBlocks);

  Call decode = attend("decode_attention", *decodeTile);
  decode.set("splitting", partials.splitting).write("partials", partials.values).write("log_sums", partials.logSums);
  const AffineExpr unsplit = sizes.decodes * units;
  decode.blocks = {unsplit + sizes.processors * blocksPerProcessor, unsplit * kMaxSplitBlocks};
  if (const std::optional<int64_t> context = graph.getMaxContext())
    decode.blocks.push_back(unsplit * divideUp(*context, decodeTile->keys));
  launch(decode);
  if (op.getUnmerged()) {
    unmerged.insert({op, partials});
    return success();
  }

  const View output = place(op);
  mergePartials(op, partials, output);
  if (maxTokens > 1) {
    // Each chunk may end in a partial tile.
    Call prompt = attend("prompt_attention", *promptTile).write("output", output);
    const AffineExpr rows = (sizes.tokens - sizes.decodes) * groupHeads;
    prompt.blocks = {(rows.floorDiv(16 * promptTile->rowWarps) + sizes.sequences - sizes.decodes) * cachedHeads};
    launch(prompt);
  }
  return success();
}

} // namespace mlac
