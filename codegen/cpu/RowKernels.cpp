// The kernels in which a block is one row, with all its heads.
#include "codegen/cpu/KernelBuilder.h"

#include <limits>

using namespace mlir;
using namespace mlac::specs;

namespace mlac::cpu {
namespace {

void forHeads(auto &kernel, function_ref<void(Number head, Pointer output)> body) {
  repeat(kernel.index(kernel.spec.grid.heads),
         [&](Number head) { body(head, kernel.rowOf(kernel.pointers.output, kernel.block(), head)); });
}

/// Stores `compute(head, column, lanes)` all over the row.
void mapRow(auto &kernel, function_ref<Number(Number, Number, int64_t)> compute) {
  forHeads(kernel, [&](Number head, Pointer output) {
    kernel.forVectors(kernel.spec.grid.width,
                      [&](Number column, int64_t lanes) { (output + column).store(compute(head, column, lanes)); });
  });
}

} // namespace

void emit(Kernel<CopySpec> &kernel) {
  Number source = kernel.block();
  if (kernel.spec.gather == Gather::ByTokenId)
    source = (kernel.parameterArray(offsetof(KernelParameters, step.tokenIds)) + source).load();
  if (kernel.spec.gather == Gather::ByOutputRow)
    source = (kernel.parameterArray(offsetof(KernelParameters, step.outputRows)) + source).load();
  const int64_t copied = kernel.spec.inputWidth;
  forHeads(kernel, [&](Number head, Pointer output) {
    const Pointer input = kernel.rowOf(kernel.pointers.input, source, head);
    kernel.forVectors(copied,
                      [&](Number column, int64_t lanes) { (output + column).store((input + column).load(lanes)); });
    kernel.forVectors(kernel.spec.grid.width - copied,
                      [&](Number column, int64_t lanes) { (output + copied + column).store(kernel.real(0, lanes)); });
  });
}

void emit(Kernel<ScaleSpec> &kernel) {
  mapRow(kernel, [&](Number head, Number column, int64_t lanes) {
    return (kernel.rowOf(kernel.pointers.input, kernel.block(), head) + column).load(lanes) * kernel.spec.factor;
  });
}

void emit(Kernel<PermuteSpec> &kernel) {
  const int64_t width = kernel.spec.grid.width;
  forHeads(kernel, [&](Number head, Pointer output) {
    const Pointer input = kernel.rowOf(kernel.pointers.input, kernel.block(), head);
    const Number matrix =
        kernel.spec.routed
            ? (kernel.ints(kernel.pointers.slotExperts) + (kernel.block() * kernel.spec.grid.heads + head)).load()
            : kernel.index(0);
    const Pointer order = kernel.floats(kernel.pointers.order) + matrix * width;
    repeat(kernel.index(width), [&](Number column) {
      // The bounds are for an edited dump, in which any weight may stand as the order.
      const Number source = lesser(greater((order + column).load(), 0), width - 1);
      (output + column).store((input + source.as(column.element())).load());
    });
  });
}

void emit(Kernel<PairwiseSpec> &kernel) {
  mapRow(kernel, [&](Number head, Number column, int64_t lanes) {
    const Number left = (kernel.rowOf(kernel.pointers.left, kernel.block(), head) + column).load(lanes);
    const Number right = (kernel.rowOf(kernel.pointers.right, kernel.block(), head) + column).load(lanes);
    return kernel.spec.operation == PairOperation::Add ? left + right : swiglu(left, right, kernel.spec.limit);
  });
}

void emit(Kernel<CombineSpec> &kernel) {
  const int64_t slots = kernel.spec.slots;
  const Pointer weights = kernel.floats(kernel.pointers.slotWeights) + kernel.block() * slots;
  mapRow(kernel, [&](Number head, Number column, int64_t lanes) {
    const Number start = kernel.spec.residual.exists
                             ? (kernel.rowOf(kernel.pointers.residual, kernel.block(), head) + column).load(lanes)
                             : kernel.real(0, lanes);
    return loop(kernel.index(0), kernel.index(slots), 1, {start}, [&](Number slot, const Numbers &sum) -> Numbers {
      return {sum[0] + (kernel.rowOf(kernel.pointers.input, kernel.block(), slot) + column).load(lanes) *
                           (weights + slot).load()};
    })[0];
  });
}

void emit(Kernel<NormSpec> &kernel) {
  const int64_t width = kernel.spec.grid.width;
  const Pointer weights = kernel.floats(kernel.pointers.norm);
  forHeads(kernel, [&](Number head, Pointer output) {
    const Pointer input = kernel.rowOf(kernel.pointers.input, kernel.block(), head);
    const Number factor = kernel.inverseRms(width, kernel.spec.epsilon,
                                            [&](Number column, int64_t lanes) { return (input + column).load(lanes); });
    kernel.forVectors(width, [&](Number column, int64_t lanes) {
      (output + column).store((input + column).load(lanes) * factor * (weights + column).load(lanes));
    });
  });
}

void emit(Kernel<LayerNormSpec> &kernel) {
  const int64_t width = kernel.spec.grid.width;
  forHeads(kernel, [&](Number head, Pointer output) {
    const Pointer input = kernel.rowOf(kernel.pointers.input, kernel.block(), head);
    const Number sum = kernel.sumVectors(
        width, 1, [&](Number column, int64_t lanes) -> Numbers { return {(input + column).load(lanes)}; })[0];
    const auto centred = [&](Number column, int64_t lanes) { return (input + column).load(lanes) - sum / width; };
    const Number factor = kernel.inverseRms(width, kernel.spec.epsilon, centred);
    kernel.forVectors(width, [&](Number column, int64_t lanes) {
      (output + column)
          .store(centred(column, lanes) * factor * (kernel.floats(kernel.pointers.norm) + column).load(lanes) +
                 (kernel.floats(kernel.pointers.bias) + column).load(lanes));
    });
  });
}

void emit(Kernel<RopeSpec> &kernel) {
  const int64_t pairs = kernel.spec.grid.width / 2;
  const bool adjacent = kernel.spec.adjacent;
  const Number position = (kernel.parameterArray(offsetof(KernelParameters, step.positions)) + kernel.block()).load();
  repeat(kernel.index(pairs), [&](Number pair) {
    // The product is rounded to f32, as it was when the model was trained.
    const auto turn = sineAndCosine(position.as(kernel.builder.getF32Type()) *
                                    (kernel.floats(kernel.pointers.frequencies) + pair).load());
    const Number sine = turn.first * kernel.spec.amplitude;
    const Number cosine = turn.second * kernel.spec.amplitude;
    const Number first = adjacent ? pair * 2 : pair;
    const Number second = first + (adjacent ? 1 : pairs);
    forHeads(kernel, [&](Number head, Pointer output) {
      const Pointer input = kernel.rowOf(kernel.pointers.input, kernel.block(), head);
      const Number x = (input + first).load();
      const Number y = (input + second).load();
      (output + first).store(x * cosine - y * sine);
      (output + second).store(x * sine + y * cosine);
    });
  });
}

void emit(Kernel<SampleSpec> &kernel) {
  const Pointer row = kernel.rowOf(kernel.pointers.input, kernel.block(), kernel.index(0));
  const Numbers start = {kernel.real(-std::numeric_limits<double>::infinity()), kernel.index(0)};
  const Numbers best = loop(kernel.index(0), kernel.index(kernel.spec.width), 1, start,
                            [&](Number column, const Numbers &sofar) -> Numbers {
                              const Number value = (row + column).load();
                              return {greater(sofar[0], value), choose(value > sofar[0], column, sofar[1])};
                            });
  const Number isFinite = kernel.zeroIfFinite(row, kernel.spec.width) < 1;
  (kernel.ints(kernel.pointers.output) + kernel.block()).store(choose(isFinite, best[1], kernel.index(kNoToken)));
}

} // namespace mlac::cpu
