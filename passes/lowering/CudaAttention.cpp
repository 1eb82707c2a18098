// Attention on CUDA: decoding sequences with their contexts split over blocks, and prompt chunks.
#include "passes/lowering/CudaLowering.h"

#include "runtime/support/Arithmetic.h"
#include "runtime/support/Error.h"
#include "runtime/support/Units.h"

using namespace mlir;
using namespace mlac::model;

namespace mlac {
namespace {

LogicalResult checkWidths(Operation *op, Value history, const cuda::AttentionShape &shape, int64_t seam) {
  auto cache = history.getDefiningOp<CacheOp>();
  if (!cache.getRows().getType().getElementType().isBF16())
    return op->emitOpError("needs a cache of bf16; run assign-precision first");
  if (std::gcd(std::gcd(shape.keyWidth, shape.valueWidth), std::gcd(shape.valueOffset, seam)) % 8 != 0 ||
      !cuda::chooseAttentionTile(shape, cuda::AttentionUse::Prompts) ||
      !cuda::chooseAttentionTile(shape, cuda::AttentionUse::Decodes))
    return emitError(op->getLoc())
           << cache.getName() << " has keys of " << shape.keyWidth << " and values of " << shape.valueWidth
           << ". The CUDA attention takes multiples of 8, in a cached row of up to 1,280; use --target cpu";
  return success();
}

void describeTile(Call &call, const cuda::AttentionTile &tile) {
  call.threads = cuda::kWarp * tile.rowWarps * tile.columnWarps;
  call.set("column_warps", tile.columnWarps).set("tile_keys", tile.keys).set("stages", tile.stages);
}

} // namespace

LogicalResult CudaLowering::lowerAttention(AttentionOp op) {
  const Tensor query(op.getQuery());
  const cuda::AttentionShape shape = {query.heads() / op.getHistory().getType().getHeads(), query.width(),
                                      op.getValueOffset(), Tensor(op.getType()).width()};
  if (failed(checkWidths(op, op.getHistory(), shape, 0)))
    return failure();
  const View aligned = alignedView(op.getQuery(), builder.getBF16Type());
  const Partials partials = attendDecodes(op, shape, aligned);
  if (op.getUnmerged()) {
    unmerged.insert({op, partials});
    return success();
  }

  const View output = place(op);
  mergePartials(op, partials, output);
  if (maxTokens > 1 && aligned.space == kTokenRows) {
    Call prompts = promptCall(shape, op.getHistory().getType().getHeads());
    describeAttention(prompts, op, aligned);
    launch(prompts.set("expands", false).write("output", output));
  }
  return success();
}

/// Decoding sequences share out their contexts until the grid fills the GPU.
CudaLowering::Partials CudaLowering::attendDecodes(AttentionOp op, const cuda::AttentionShape &shape,
                                                   const View &query) {
  constexpr int64_t kMaxSplitBlocks = 320; // sizes the partial results, whatever the GPU
  const auto use = graph.getMaxContext() ? cuda::AttentionUse::ShortDecode
                   : maxTokens == 1      ? cuda::AttentionUse::LoneDecode
                                         : cuda::AttentionUse::Decodes;
  const int64_t heads = Tensor(op.getQuery()).heads();
  // Steps with prompts have as many decoding sequences as a batch.
  const std::string extent = use == cuda::AttentionUse::Decodes
                                 ? concat("up to ", std::min<int64_t>(maxTokens, 128), " rows")
                             : use == cuda::AttentionUse::LoneDecode ? "1 row"
                                                                     : "1 row, short";
  const auto [tile, site] =
      pick(cuda::nameOf(shape, heads / shape.groupHeads) + ", " + extent, cuda::decodeVariants(shape, use, isHopper));
  const int64_t units = heads / shape.groupHeads * divideUp(shape.groupHeads, 16 * tile.rowWarps);
  const int64_t rows = heads * std::max(maxRows(kDecodeRows), kMaxSplitBlocks / units);
  Partials partials = {Constants(context(), "splitting"), buffer(4 * rows * shape.valueWidth), buffer(4 * rows), site};
  partials.splitting.set("heads", heads).set("width", shape.valueWidth).set("tile_keys", tile.keys).set("units", units);
  partials.splitting.set("blocks_per_processor", tile.blocksPerProcessor).set("max_blocks", kMaxSplitBlocks);

  Call decode = call(tile.usesWgmma ? "hopper_latent_attention" : "decode_attention");
  decode.site = site;
  if (tile.usesWgmma)
    decode.threads = 3 * cuda::kWarpgroup;
  else
    describeTile(decode, tile);
  describeAttention(decode, op, query);
  // One token leaves half the registers to the next kernel.
  if (!tile.usesWgmma && (use == cuda::AttentionUse::ShortDecode || tile.blocksPerProcessor == 2))
    decode.set("blocks_per_sm", 2);
  decode.set("expands", false).set("splitting", partials.splitting);
  decode.write("partials", partials.values).write("log_sums", partials.logSums);
  decode.work.rows = WorkRows::Decodes;
  const AffineExpr unsplit = sizes.decodes * units;
  decode.blocks = {unsplit + sizes.processors * tile.blocksPerProcessor, unsplit * kMaxSplitBlocks};
  if (const std::optional<int64_t> context = graph.getMaxContext())
    decode.blocks.push_back(unsplit * divideUp(*context, tile.keys));
  launch(decode);
  return partials;
}

void CudaLowering::mergePartials(AttentionOp op, const Partials &partials, const View &output) {
  const Tensor result(op.getType());
  // One sequence has a split for each SM, so its blocks take few columns and share out the splits.
  const int64_t columns = std::min<int64_t>(result.width(), maxTokens == 1 ? 64 : maxTokens <= 16 ? 256 : 512);
  Call merge = call("merge");
  merge.site = partials.site;
  merge.threads = maxTokens <= 16 ? 256 : 128;
  merge.layers = label(op.getHistory().getDefiningOp<CacheOp>().getName());
  merge.set("splitting", partials.splitting).set("columns", columns);
  merge.read("partials", partials.values).read("log_sums", partials.logSums).write("output", output);
  merge.work.rows = WorkRows::Decodes;
  merge.work.rowBytes = result.heads() * result.width() * (4 + output.elementBytes());
  merge.blocks = {sizes.decodes * (result.heads() * divideUp(result.width(), columns))};
  launch(merge);
}

/// The kernel for prompt chunks with its tile and its grid, but no operands yet.
Call CudaLowering::promptCall(const cuda::AttentionShape &shape, int64_t cachedHeads) {
  const int64_t hopperStages = isHopper ? cuda::chooseHopperAttentionStages(shape) : 0;
  Call prompts = call(hopperStages > 0 ? "hopper_attention" : "prompt_attention");
  prompts.work.rows = WorkRows::Prompts;
  int64_t blockRows = 128;
  if (hopperStages > 0) {
    prompts.threads = 3 * cuda::kWarpgroup;
    prompts.set("stages", hopperStages);
  } else {
    const cuda::AttentionTile tile =
        cuda::chooseAttentionTile(shape, cuda::AttentionUse::Prompts).value_or(cuda::AttentionTile{});
    describeTile(prompts, tile);
    blockRows = 16 * tile.rowWarps;
  }
  // Each chunk may end in a partial tile.
  const AffineExpr rows = (sizes.tokens - sizes.decodes) * shape.groupHeads;
  prompts.blocks = {(rows.floorDiv(blockRows) + sizes.sequences - sizes.decodes) * cachedHeads};
  return prompts;
}

LogicalResult CudaLowering::lowerExpandingAttention(ExpandingAttentionOp op) {
  const Tensor own(op.getOwnQuery());
  const Tensor result(op.getType());
  const int64_t rank = Tensor(op.getKeyWeight()).columns();
  const int64_t keyWidth = own.width() + Tensor(op.getSharedQuery()).width();
  const cuda::AttentionShape shape = {1, keyWidth, keyWidth, result.width()};
  if (failed(checkWidths(op, op.getHistory(), shape, std::gcd(rank, own.width()))))
    return failure();
  const Type bf16 = builder.getBF16Type();
  if (Tensor(op.getKeyWeight()).getElementType() != bf16 || Tensor(op.getValueWeight()).getElementType() != bf16)
    return op.emitOpError("needs weights of bf16, as the cache is");
  const View output = place(op);
  keepRows(op.getDecoded(), output);

  // A piece's keys and values take at most 128 MiB.
  const int64_t pageBytes = int64_t{2} * kPageTokens * own.heads() * (own.width() + result.width());
  const int64_t piecePages =
      std::clamp<int64_t>(128 * kMiB / pageBytes, 1, divideUp(std::max<int64_t>(maxTokens, 2048), kPageTokens));
  const ArrayAttr layers = label(op.getHistory().getDefiningOp<CacheOp>().getName());
  View latents = viewOf(op.getHistory());
  latents.headStride = 0;
  latents.space = kPieceRows;
  const auto expand = [&](Value weight) {
    const View expanded =
        allocate(activationType(bf16, own.heads(), Tensor(weight).rows()), kPieceRows, piecePages * kPageTokens);
    Call matmul = matmulCall({LinearOp::getOperationName(), weight, {}}, latents, maxTokens);
    describeProduct(matmul, weight, expanded);
    matmul.name = "expand_" + matmul.name;
    matmul.layers = layers;
    return std::pair(matmul, expanded);
  };
  const auto [expandKeys, keys] = expand(op.getKeyWeight());
  const auto [expandValues, values] = expand(op.getValueWeight());

  Call prompts = promptCall(shape, own.heads());
  prompts.layers = layers;
  prompts.set("heads", own.heads()).set("cached_heads", own.heads()).set("scale", op.getScaleAttr());
  prompts.set("key_width", keyWidth).set("value_offset", keyWidth).set("value_width", result.width());
  prompts.set("expands", true).set("own_width", own.width());
  prompts.read("query", alignedView(op.getOwnQuery(), bf16))
      .read("shared_query", alignedView(op.getSharedQuery(), bf16));
  prompts.read("cache", latents.from(rank)).read("keys", keys).read("values", values).write("output", output);
  prompts.work.rowBytes = 2 * own.heads() * (keyWidth + result.width());
  prompts.work.keyBytes = pageBytes / kPageTokens + 2 * (keyWidth - own.width());
  prompts.work.pairOperations = 2 * own.heads() * (keyWidth + result.width());
  // What one piece leaves for the next.
  const int64_t carriedRows = maxTokens * own.heads();
  prompts.write("partials", buffer(4 * carriedRows * result.width())).write("log_sums", buffer(4 * carriedRows));

  const std::array launches = {launch(expandKeys), launch(expandValues), launch(prompts)};
  Block &body = plan::ForPiecesOp::create(builder, op.getLoc(), piecePages).getRegion().emplaceBlock();
  for (const plan::LaunchOp each : launches)
    each->moveBefore(&body, body.end());
  return success();
}

} // namespace mlac
