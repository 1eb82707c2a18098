// The kernels in which a block is one row, with all its heads.
#include "codegen/cpu/KernelBuilder.h"
#include "runtime/Step.h"

#include <limits>

using namespace mlir;

namespace mlac::cpu {
namespace {

void forHeads(KernelBuilder &kernel, function_ref<void(Number head, Pointer output)> body) {
  repeat(kernel.index(kernel.count("heads")),
         [&](Number head) { body(head, kernel.rowOf("output", kernel.block(), head)); });
}

/// Stores `compute(head, column, lanes)` all over the row.
void mapRow(KernelBuilder &kernel, function_ref<Number(Number, Number, int64_t)> compute) {
  forHeads(kernel, [&](Number head, Pointer output) {
    kernel.forVectors(kernel.count("width"),
                      [&](Number column, int64_t lanes) { (output + column).store(compute(head, column, lanes)); });
  });
}

void mapPairs(KernelBuilder &kernel, function_ref<Number(Number, Number)> compute) {
  mapRow(kernel, [&](Number head, Number column, int64_t lanes) {
    const Number left = (kernel.rowOf("left", kernel.block(), head) + column).load(lanes);
    return compute(left, (kernel.rowOf("right", kernel.block(), head) + column).load(lanes));
  });
}

} // namespace

void emitCopy(KernelBuilder &kernel) {
  Number source = kernel.block();
  if (kernel.flag("by_token_id"))
    source = (kernel.parameterArray(offsetof(KernelParameters, step.tokenIds)) + source).load();
  if (kernel.flag("by_output_row"))
    source = (kernel.parameterArray(offsetof(KernelParameters, step.outputRows)) + source).load();
  const int64_t copied = kernel.count("input_width");
  forHeads(kernel, [&](Number head, Pointer output) {
    const Pointer input = kernel.rowOf("input", source, head);
    kernel.forVectors(copied,
                      [&](Number column, int64_t lanes) { (output + column).store((input + column).load(lanes)); });
    kernel.forVectors(kernel.count("width") - copied,
                      [&](Number column, int64_t lanes) { (output + copied + column).store(kernel.real(0, lanes)); });
  });
}

void emitScale(KernelBuilder &kernel) {
  mapRow(kernel, [&](Number head, Number column, int64_t lanes) {
    return (kernel.rowOf("input", kernel.block(), head) + column).load(lanes) * kernel.number("factor");
  });
}

void emitPermute(KernelBuilder &kernel) {
  const int64_t width = kernel.count("width");
  forHeads(kernel, [&](Number head, Pointer output) {
    const Pointer input = kernel.rowOf("input", kernel.block(), head);
    const Number matrix = kernel.flag("routed")
                              ? (kernel.ints("slot_experts") + (kernel.block() * kernel.count("heads") + head)).load()
                              : kernel.index(0);
    const Pointer order = kernel.floats("order") + matrix * width;
    repeat(kernel.index(width), [&](Number column) {
      // The bounds are for an edited dump, in which any weight may stand as the order.
      const Number source = lesser(greater((order + column).load(), 0), width - 1);
      (output + column).store((input + source.as(column.element())).load());
    });
  });
}

void emitAdd(KernelBuilder &kernel) {
  mapPairs(kernel, [](Number left, Number right) { return left + right; });
}

void emitSwiglu(KernelBuilder &kernel) {
  mapPairs(kernel, [](Number gate, Number up) { return gate * sigmoid(gate) * up; });
}

void emitCombine(KernelBuilder &kernel) {
  const int64_t slots = kernel.count("slots");
  const Pointer weights = kernel.floats("slot_weights") + kernel.block() * slots;
  mapRow(kernel, [&](Number head, Number column, int64_t lanes) {
    const Number start = kernel.flag("has_residual")
                             ? (kernel.rowOf("residual", kernel.block(), head) + column).load(lanes)
                             : kernel.real(0, lanes);
    return loop(kernel.index(0), kernel.index(slots), 1, {start}, [&](Number slot, const Numbers &sum) -> Numbers {
      return {sum[0] + (kernel.rowOf("input", kernel.block(), slot) + column).load(lanes) * (weights + slot).load()};
    })[0];
  });
}

void emitNorm(KernelBuilder &kernel) {
  const int64_t width = kernel.count("width");
  const Pointer weights = kernel.floats("norm");
  forHeads(kernel, [&](Number head, Pointer output) {
    const Pointer input = kernel.rowOf("input", kernel.block(), head);
    const Number squares = kernel.sumVectors(width, 1, [&](Number column, int64_t lanes) -> Numbers {
      const Number values = (input + column).load(lanes);
      return {values * values};
    })[0];
    // A sum of squares that overflows would give 0, and hide the fault behind a row of zeros.
    const Number factor = kernel.real(1) / squareRoot(squares / width + kernel.number("epsilon")) + squares * 0;
    kernel.forVectors(width, [&](Number column, int64_t lanes) {
      (output + column).store((input + column).load(lanes) * factor * (weights + column).load(lanes));
    });
  });
}

void emitRope(KernelBuilder &kernel) {
  const int64_t pairs = kernel.count("width") / 2;
  const bool adjacent = kernel.flag("adjacent");
  const Number position = (kernel.parameterArray(offsetof(KernelParameters, step.positions)) + kernel.block()).load();
  repeat(kernel.index(pairs), [&](Number pair) {
    // The product is rounded to f32, as it was when the model was trained.
    const auto turn =
        sineAndCosine(position.as(kernel.builder.getF32Type()) * (kernel.floats("frequencies") + pair).load());
    const Number sine = turn.first * kernel.number("amplitude");
    const Number cosine = turn.second * kernel.number("amplitude");
    const Number first = adjacent ? pair * 2 : pair;
    const Number second = first + (adjacent ? 1 : pairs);
    forHeads(kernel, [&](Number head, Pointer output) {
      const Pointer input = kernel.rowOf("input", kernel.block(), head);
      const Number x = (input + first).load();
      const Number y = (input + second).load();
      (output + first).store(x * cosine - y * sine);
      (output + second).store(x * sine + y * cosine);
    });
  });
}

void emitSample(KernelBuilder &kernel) {
  const Pointer row = kernel.rowOf("input", kernel.block(), kernel.index(0));
  const Numbers start = {kernel.real(-std::numeric_limits<double>::infinity()), kernel.index(0)};
  const Numbers best = loop(kernel.index(0), kernel.index(kernel.count("width")), 1, start,
                            [&](Number column, const Numbers &sofar) -> Numbers {
                              const Number value = (row + column).load();
                              return {greater(sofar[0], value), choose(value > sofar[0], column, sofar[1])};
                            });
  const Number isFinite = kernel.zeroIfFinite(row, kernel.count("width")) < 1;
  (kernel.ints("output") + kernel.block()).store(choose(isFinite, best[1], kernel.index(kNoToken)));
}

} // namespace mlac::cpu
