// Hyper-connections. A block is one token, and the streams are so few that their loops are spelt out.
#include "codegen/cpu/KernelBuilder.h"

using namespace mlir;
using namespace mlac::specs;

namespace mlac::cpu {
namespace {

/// Logit `column`, with the scale of its `run` and its base.
Number logitAt(auto &kernel, int64_t run, int64_t column) {
  return (kernel.rowOf(kernel.pointers.logits, kernel.block(), kernel.index(0)) + column).load() *
             (kernel.floats(kernel.pointers.scale) + run).load() +
         (kernel.floats(kernel.pointers.base) + column).load();
}

Pointer headOf(KernelBuilder &kernel, const Argument &argument, int64_t head) {
  return kernel.rowOf(argument, kernel.block(), kernel.index(head));
}

SmallVector<Pointer> streamsOf(auto &kernel) {
  return llvm::map_to_vector(llvm::seq(kernel.spec.streams),
                             [&](int64_t stream) { return headOf(kernel, kernel.pointers.input, stream); });
}

void storeWeightedSum(auto &kernel, ArrayRef<Pointer> inputs, ArrayRef<Number> weights, int64_t head) {
  const Pointer output = headOf(kernel, kernel.pointers.output, head);
  kernel.forVectors(kernel.spec.grid.width, [&](Number column, int64_t lanes) {
    Number sum = kernel.real(0, lanes);
    for (const auto [input, weight] : llvm::zip(inputs, weights))
      sum = sum + (input + column).load(lanes) * weight;
    (output + column).store(sum);
  });
}

/// A square matrix, by rows.
struct Mixture {
  int64_t size;
  Numbers entries;

  void softenRows(double epsilon) {
    for (int64_t row = 0; row < size; ++row) {
      const MutableArrayRef<Number> own = MutableArrayRef(entries).slice(row * size, size);
      Number top = own.front();
      for (const Number entry : own)
        top = greater(top, entry);
      for (Number &entry : own)
        entry = exponential(entry - top);
    }
    divideRows(0);
    for (Number &entry : entries)
      entry = entry + epsilon;
  }
  void divideRows(double epsilon) { divideLines(size, 1, epsilon); }
  void divideColumns(double epsilon) { divideLines(1, size, epsilon); }

private:
  void divideLines(int64_t lineStride, int64_t entryStride, double epsilon) {
    for (int64_t line = 0; line < size; ++line) {
      Number sum = entries.front().like(epsilon);
      for (int64_t i = 0; i < size; ++i)
        sum = sum + entries[line * lineStride + i * entryStride];
      for (int64_t i = 0; i < size; ++i)
        entries[line * lineStride + i * entryStride] = entries[line * lineStride + i * entryStride] / sum;
    }
  }
};

} // namespace

void emit(Kernel<JoinStreamsSpec> &kernel) {
  const auto weights = llvm::map_to_vector(llvm::seq(kernel.spec.streams), [&](int64_t stream) {
    return sigmoid(logitAt(kernel, 0, stream)) + kernel.spec.epsilon;
  });
  storeWeightedSum(kernel, streamsOf(kernel), weights, 0);
}

void emit(Kernel<StreamMixtureSpec> &kernel) {
  const int64_t streams = kernel.spec.grid.width;
  const double epsilon = kernel.spec.epsilon;
  if (streams > model::StreamMixtureOp::kMaxStreams)
    kernel.reject("mixes too many streams");
  Mixture first = {streams, llvm::map_to_vector<4>(llvm::seq(streams * streams),
                                                   [&](int64_t i) { return logitAt(kernel, 2, 2 * streams + i); })};
  first.softenRows(epsilon);
  first.divideColumns(epsilon);
  const Numbers entries =
      loop(kernel.index(1), kernel.index(kernel.spec.iterations), 1, first.entries, [&](Number, const Numbers &sofar) {
        Mixture next = {streams, sofar};
        next.divideRows(epsilon);
        next.divideColumns(epsilon);
        return next.entries;
      });
  for (int64_t to = 0; to < streams; ++to) {
    const Pointer output = headOf(kernel, kernel.pointers.output, to);
    for (int64_t from = 0; from < streams; ++from)
      (output + from).store(entries[from * streams + to]);
    (output + streams).store(sigmoid(logitAt(kernel, 1, streams + to)) * 2);
  }
}

void emit(Kernel<MixStreamsSpec> &kernel) {
  SmallVector<Pointer> inputs = streamsOf(kernel);
  inputs.push_back(headOf(kernel, kernel.pointers.branch, 0));
  for (int64_t to = 0; to < kernel.spec.streams; ++to) {
    const Pointer mixture = headOf(kernel, kernel.pointers.mixture, to);
    const auto weights =
        llvm::map_to_vector(llvm::seq(kernel.spec.streams + 1), [&](int64_t from) { return (mixture + from).load(); });
    storeWeightedSum(kernel, inputs, weights, to);
  }
}

} // namespace mlac::cpu
