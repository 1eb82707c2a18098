#include "frontends/blocks/Blocks.h"

using namespace mlir;
using namespace mlac::model;

namespace mlac {

HyperConnections::HyperConnections(const Config &config, GraphBuilder &graph)
    : graph(graph), count(config.integer("hc_mult", 1, StreamMixtureOp::kMaxStreams)),
      iterations(config.integer("hc_sinkhorn_iters", 1, 1000)), epsilon(config.number("hc_eps", 1e-6)),
      normEpsilon(config.number("rms_norm_eps", 1e-6)) {}

Value HyperConnections::start(Value embedding) const {
  const Tensor type(embedding);
  return graph.create<ConcatOp>(activationType(type.getElementType(), count, type.width()), embedding);
}

Value HyperConnections::around(const std::string &stem, Value streams, function_ref<Value(Value)> branch) const {
  const Weights weights = weigh(stem, streams, count * (count + 2), 3);
  // Made here, it shares a launch with the join, and not with the mix that needs it.
  const Value mixture =
      graph.create<StreamMixtureOp>(Tensor(streams).withWidth(count + 1), weights.logits, weights.scale, weights.base,
                                    iterations, graph.f32(epsilon).getValue());
  return graph.create<MixStreamsOp>(streams.getType(), streams, branch(join(streams, weights)), mixture);
}

Value HyperConnections::finish(const std::string &stem, Value streams) const {
  return join(streams, weigh(stem, streams, count, 1));
}

HyperConnections::Weights HyperConnections::weigh(const std::string &stem, Value streams, int64_t logits,
                                                  int64_t scales) const {
  const Value all = graph.weightlessNorm(graph.joinHeads(streams), normEpsilon);
  return {graph.preciseLinear(stem + "_fn", all, graph.preciseTensor(stem + "_fn", {logits, Tensor(all).width()})),
          graph.preciseTensor(stem + "_scale", {scales}), graph.preciseTensor(stem + "_base", {logits})};
}

Value HyperConnections::join(Value streams, const Weights &weights) const {
  const Tensor type(streams);
  return graph.create<JoinStreamsOp>(activationType(type.getElementType(), type.width()), streams, weights.logits,
                                     weights.scale, weights.base, graph.f32(epsilon));
}

} // namespace mlac
