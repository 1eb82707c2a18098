// Only decides which caches hold 8-bit floats, and in what runs. The kernels that append to them do the rounding.
#include "dialects/model/Shapes.h"
#include "passes/PassBase.h"

using namespace mlir;
using namespace mlac::model;

namespace mlac {

#define GEN_PASS_DEF_ENCODECACHES
#include "passes/Passes.h.inc"

namespace {

/// The run that a user of a history would have, or 0 for one that takes no codes. An indexer's keys and a compressor's
/// gates decide on small differences.
int64_t groupFor(Operation *user, int64_t width) {
  auto attention = dyn_cast<AttentionOp>(user);
  if (!attention)
    return 0;
  const int64_t seam = attention.getValueOffset();
  return Tensor(attention.getQuery()).width() <= seam && width <= 2 * seam ? seam : width;
}

struct EncodeCaches : RecordedPass<impl::EncodeCachesBase<EncodeCaches>> {
  LogicalResult transform(ModuleOp module) override {
    DenseMap<CacheOp, int64_t> groups;
    module.walk([&](AppendOp append) {
      const int64_t width = append.getType().getWidth();
      for (Operation *user : append->getUsers()) {
        const int64_t wanted = groupFor(user, width);
        if (int64_t &group = groups.try_emplace(cacheOf(append), wanted).first->second; group != wanted)
          group = group == 0 || wanted == 0 ? 0 : width;
      }
    });
    for (auto [cache, group] : groups)
      if (group != 0)
        cache.setEncodingAttr(EncodingAttr::get(&getContext(), Coding::Fp8, group));
    return success();
  }
};

} // namespace
} // namespace mlac
