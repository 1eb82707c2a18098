// Row kernels and linears on CUDA.
#include "passes/lowering/CudaLowering.h"

#include "runtime/support/Arithmetic.h"
#include "runtime/support/Error.h"

using namespace mlir;
using namespace mlac::model;

namespace mlac {
namespace {

using cuda::kWarp;

/// What the tensor cores take with this weight.
Type operandType(Tensor weight) {
  return weight.isQuantised() ? BFloat16Type::get(weight.getContext()) : weight.getElementType();
}

/// Whether the input comes from another matvec of the same experts. That one holds the next kernel back until the
/// router has ended.
bool followsSameExperts(AnyLinear op) {
  auto before = op.getInput().getDefiningOp<AnyLinear>();
  return before && before.getRouting() == op.getRouting() && cuda::usesMatvec(Linear(before), 1);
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

void CudaLowering::describeWeights(Call &call, const Product &product) {
  const Tensor weight(product.weight);
  const bool isMarlin = product.opName == MarlinLinearOp::getOperationName();
  Constants format(context(), isMarlin               ? "marlin_weights"
                              : weight.isQuantised() ? "fallback_weights"
                                                     : "dense_weights");
  format.set("depth", weight.columns()).set("channels", weight.rows()).set("element", weight.getElementType());
  if (weight.isQuantised())
    format.set("bits", bitsOf(weight.coding()))
        .set("group", weight.group())
        .set("chunk_groups", cuda::groupsPerChunk(weight));
  call.set("weights", format).read("weights", packed(product.weight, plan::Layout::Fragments));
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
  if (operandType(op.getWeight()).isF32())
    return op.emitOpError("has an f32 weight, which tensor cores do not take; run assign-precision first");
  if (cuda::usesMatvec(Linear(op), maxTokens)) {
    lowerMatvec(op);
    return success();
  }
  if (op.getNorm() || op.getCombined() || unmerged.contains(op.getInput()))
    return op.emitOpError("has a fused step that only the kernel for one token has");
  const View input = alignedView(op.getInput(), operandType(op.getWeight()));
  // A step of many tokens is a prompt, which mostly wants the logits of one, and has few decoding sequences.
  const int64_t expectedRows = maxTokens <= 128 || input.space == kTokenRows ? maxTokens
                               : input.space == kOutputRows                  ? 16
                                                                             : 128;
  Call matmul = matmulCall({op->getName().getStringRef(), op.getWeight(), op.getRouting()}, input, expectedRows);
  describeLinear(matmul, op);
  launch(matmul);
  return success();
}

void CudaLowering::lowerMatvec(AnyLinear op) {
  const Tensor input(op.getInput());
  const auto partials = unmerged.find(op.getInput());
  const bool merges = partials != unmerged.end();
  const auto [tile, site] =
      pick(cuda::nameOfMatrices(op.getWeight(), op.getRouting() ? op.getRouting().getType() : nullptr) +
               (op.getCombined()                      ? ", combined"
                : op.getRouting() && input.hasHeads() ? ", apart"
                                                      : "") +
               (merges ? ", merging" : "") + ", 1 row",
           cuda::matvecVariants(Linear(op), isHopper));
  const int64_t slots = op.getRouting() ? op.getRouting().getType().getSlots() : 1;
  // A set is a matrix with an input of its own. Experts either share the input or sum into one output, or are sets.
  const int64_t summed = op.getCombined() ? slots : 1;
  const int64_t spread = input.hasHeads() ? 1 : slots;
  const int64_t sets = input.heads() / summed;

  Call matvec = call("matvec");
  matvec.site = site;
  matvec.threads = kWarp * cuda::MatvecTile::kWarps;
  matvec.set("blocks_per_sm", 2); // leaves half the registers to the next kernel
  matvec.set("sets", sets).set("spread_slots", spread).set("summed_slots", summed).set("combined", op.getCombined());
  matvec.set("depth_warps", tile.depthWarps)
      .set("run_chunks", tile.runChunks)
      .set("ring_runs", tile.ringRuns)
      .set("block_strips", tile.blockStrips);
  matvec.set("merges", merges);
  if (merges)
    matvec.set("splitting", partials->second.splitting)
        .read("partials", partials->second.values)
        .read("log_sums", partials->second.logSums);
  else
    matvec.read("input", viewOf(op.getInput()));
  describeWeights(matvec, {op->getName().getStringRef(), op.getWeight(), op.getRouting()});
  describeNorm(matvec, op);
  matvec.set("routed", static_cast<bool>(op.getRouting()))
      .set("routing_settled", op.getRouting() && followsSameExperts(op));
  if (op.getRouting())
    describeRoute(matvec, op.getRouting());
  describeLinear(matvec, op);

  // Whole waves of a block for each SM, in equal numbers for each set, and no more than there are strips.
  const int64_t strips = spread * divideUp(Tensor(op.getWeight()).rows(), cuda::kStripChannels);

  const AffineExpr rows = rowCount(viewOf(op.getOutput()).space);
  // That is processors / sets rounded down, but at least 1.
  const AffineExpr perSet = sets == 1
                                ? sizes.processors
                                : sizes.processors.floorDiv(sets) +
                                      builder.getAffineConstantExpr(sets - 1).floorDiv(sizes.processors).ceilDiv(sets);
  const AffineExpr waves = builder.getAffineConstantExpr(divideUp(strips, tile.blockStrips)).ceilDiv(perSet);
  matvec.blocks = {perSet * waves * sets * rows, rows * (strips * sets)};
  launch(matvec);
}

/// The kernel for many rows with its tile, its grid, its input and its weights, but no output yet.
Call CudaLowering::matmulCall(const Product &product, const View &input, int64_t maxRows) {
  const Tensor weight(product.weight);
  const auto routing = product.routing ? cast<RoutingType>(product.routing.getType()) : nullptr;
  const auto [chosen, site] = pick(concat(cuda::nameOfMatrices(weight, routing), ", up to ", maxRows, " rows"),
                                   cuda::productVariants(weight, routing, maxRows, isHopper));
  const auto *hopper = std::get_if<cuda::HopperTile>(&chosen);
  const int64_t rows = hopper ? hopper->rows : std::get<cuda::MatmulTile>(chosen).rows();
  const int64_t channels = std::visit([](const auto &tile) { return tile.channels(); }, chosen);

  Call matmul = call(hopper ? "hopper_matmul" : "matmul");
  matmul.site = site;
  if (hopper) {
    matmul.threads = cuda::kWarpgroup * (hopper->consumers + 1);
    matmul.set("group_bands", hopper->groupBands).set("stages", hopper->stages);
    matmul.blocks = {sizes.processors};
  } else {
    const auto &tile = std::get<cuda::MatmulTile>(chosen);
    matmul.threads = kWarp * tile.channelWarps * tile.depthWarps;
    matmul.set("warp_strips", tile.warpStrips).set("depth_warps", tile.depthWarps);
    matmul.set("warp_chunks", tile.warpChunks).set("stages", tile.stages);
  }
  matmul.set("octets", rows / 8).set("matrices", weight.matrices()).set("slots", routing ? routing.getSlots() : 0);
  describeWeights(matmul.read("input", input), product);
  SmallVector<AffineExpr, 2> tileCounts = {rowCount(input.space).ceilDiv(rows) * weight.matrices()};
  if (routing) {
    const Tiles sorted = tilesOf(product.routing, rows);
    matmul.read("order", sorted.order).read("tiles", sorted.table);
    tileCounts = sorted.bounds;
  }
  for (const AffineExpr count : tileCounts)
    matmul.blocks.push_back(count * divideUp(weight.rows(), channels));
  return matmul;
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
  router.blocks = {rowCount(input.space).ceilDiv(tokens) * divideUp(weight.rows(), channels * kWarps / depthWarps)};
  launch(router);
}

} // namespace mlac
