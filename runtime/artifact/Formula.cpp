#include "runtime/artifact/Formula.h"

#include "abi/Step.h"
#include "support/Error.h"

#include <algorithm>
#include <charconv>

namespace mlac {

Formula::Formula(std::string postfix) : source(std::move(postfix)) {
  std::istringstream words(source);
  size_t depth = 0;
  for (std::string word; words >> word;) {
    terms.push_back(parseTerm(word));
    depth = terms.back().operation >= Operation::Size ? depth + 1 : depth - 1;
    if (depth == 0 || depth > kMaxDepth)
      break;
  }
  if (depth != 1)
    fail("the grid formula '", source, "' is malformed");
}

Formula::Term Formula::parseTerm(std::string_view word) const {
  constexpr std::array<std::string_view, 6> kOperators = {"+", "*", "floordiv", "ceildiv", "mod", "min"};
  if (const auto *found = std::ranges::find(kOperators, word); found != kOperators.end())
    return {static_cast<Operation>(found - kOperators.begin()), 0};
  if (const auto *found = std::ranges::find(kStepSizeNames, word); found != kStepSizeNames.end())
    return {Operation::Size, found - kStepSizeNames.begin()};
  int64_t value = 0;
  const auto [end, error] = std::from_chars(word.begin(), word.end(), value);
  if (error != std::errc() || end != word.end())
    fail("the grid formula '", source, "' has the unknown word '", word, "'");
  return {Operation::Constant, value};
}

int64_t Formula::apply(Operation operation, int64_t left, int64_t right) const {
  int64_t result = 0;
  if (operation == Operation::Minimum)
    return std::min(left, right);
  if (operation == Operation::Add || operation == Operation::Multiply) {
    if (operation == Operation::Add ? __builtin_add_overflow(left, right, &result)
                                    : __builtin_mul_overflow(left, right, &result))
      fail("the grid formula '", source, "' overflows");
    return result;
  }
  if (right <= 0)
    fail("the grid formula '", source, "' divides by ", right);
  const int64_t floor = left / right - (left % right < 0 ? 1 : 0);
  const int64_t remainder = left - floor * right;
  if (operation == Operation::Modulo)
    return remainder;
  return floor + (operation == Operation::CeilDivide && remainder != 0 ? 1 : 0);
}

int64_t Formula::evaluate(const Step &step) const {
  const std::array sizes = {step.tokens,     step.sequences,  step.decodes,   step.outputs,
                            step.processors, step.piecePages, step.decodeRows};
  std::array<int64_t, kMaxDepth> stack = {};
  size_t depth = 0;
  for (const Term &term : terms) {
    if (term.operation >= Operation::Size) {
      stack[depth++] = term.operation == Operation::Size ? sizes[term.value] : term.value;
    } else {
      --depth;
      stack[depth - 1] = apply(term.operation, stack[depth - 1], stack[depth]);
    }
  }
  return stack[0];
}

} // namespace mlac
