#include "passes/lowering/CacheGroups.h"

#include "passes/lowering/Call.h"
#include "support/Arithmetic.h"

#include "llvm/ADT/MapVector.h"

#include <map>

using namespace mlir;
using namespace mlac::model;

namespace mlac {
namespace {

LogicalResult checkEncoding(AppendOp append, CacheOp cache) {
  const EncodingAttr encoding = cache.getEncodingAttr();
  const int64_t width = append.getType().getWidth();
  const int64_t group = encoding.getGroup();
  const auto refuse = [&] { return cache.emitOpError() << cache.getSymName() << " has the encoding " << encoding; };
  if (encoding.getCoding() != Coding::Fp8 || group > width || 2 * group < width)
    return refuse() << ", and the kernels take fp8 in one or two runs of the " << width << " entries";
  for (Operation *user : append->getUsers()) {
    auto attention = dyn_cast<AttentionOp>(user);
    if (!attention && !isa<ExpandingAttentionOp>(user))
      return refuse() << ", which " << user->getName() << " does not read";
    if (group < width &&
        (!attention || attention.getValueOffset() != group || Tensor(attention.getQuery()).width() > group))
      return refuse() << ", whose two runs must be a key and its value";
  }
  return success();
}

LogicalResult checkPolicy(AppendOp append) {
  CacheOp cache = cacheOf(append.getHistory());
  auto compress = append.getRows().getDefiningOp<CompressOp>();
  if (const int64_t rate = compress ? Tensor(compress.getOffsets()).rows() : 1; cache.getTokensPerRow() != rate)
    return cache.emitOpError() << cache.getSymName() << " has a row every " << cache.getTokensPerRow()
                               << " tokens, and gets one every " << rate;
  return cache.getEncoding() ? checkEncoding(append, cache) : success();
}

specs::Optional<specs::RowCodes> codesOf(AppendOp append) {
  const EncodingAttr encoding = cacheOf(append.getHistory()).getEncodingAttr();
  return encoding ? specs::present(specs::RowCodes{append.getType().getWidth(), encoding.getGroup()})
                  : specs::Optional<specs::RowCodes>();
}

} // namespace

LogicalResult CacheGroups::assign(ModuleOp module) {
  llvm::MapVector<Attribute, AppendOp> firstAppends;
  for (GraphOp graph : module.getOps<GraphOp>())
    for (AppendOp append : graph.getOps<AppendOp>()) {
      AppendOp first = firstAppends.insert({append.getCacheAttr(), append}).first->second;
      if (failed(checkPolicy(append)))
        return failure();
      if (first.getRows().getType() != append.getRows().getType())
        return append.emitOpError("needs the same rows in every graph, and an earlier one has ")
               << first.getRows().getType();
    }

  // By window and then by rate, so that the groups which keep all rows come first.
  std::map<std::pair<int64_t, int64_t>, SmallVector<AppendOp>> groups;
  for (AppendOp append : llvm::make_second_range(firstAppends)) {
    CacheOp cache = cacheOf(append.getHistory());
    groups[{cache.getWindow(), cache.getTokensPerRow()}].push_back(append);
  }

  int64_t group = 0;
  for (const auto &[policy, members] : groups) {
    int64_t offset = 0;
    for (AppendOp append : members) {
      const auto codes = codesOf(append);
      const Tensor given(append.getRows());
      const Tensor rows =
          codes.exists ? Tensor(given.withWidth(codes.bytes() / 2)).withElement(BFloat16Type::get(module.getContext()))
                       : given;
      const int64_t headStride = roundUp(rows.width(), View::kFullAlignment);
      const int64_t bytes = rows.heads() * headStride * bytesOf(rows.floatKind());
      places.insert({append.getCacheAttr(),
                     {group, policy.first, policy.second, offset, bytes, rows.getElementType(), headStride, codes}});
      offset += bytes;
    }
    ++group;
  }
  return success();
}

} // namespace mlac
