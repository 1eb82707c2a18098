#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace mlac {

struct Step;

/// The sizes of a step that a grid may depend on, in the order of the plan dialect's symbols.
constexpr std::array<std::string_view, 7> kStepSizeNames = {"tokens",     "sequences",   "decodes",    "outputs",
                                                            "processors", "piece_pages", "decode_rows"};

/// A block count as a function of a step's sizes, in postfix: "tokens 64 ceildiv 12 *".
/// The operators are +, *, floordiv, ceildiv, mod and min.
class Formula {
public:
  Formula() = default;
  explicit Formula(std::string postfix);

  const std::string &text() const { return source; }
  int64_t evaluate(const Step &step) const;

private:
  enum class Operation : uint8_t { Add, Multiply, FloorDivide, CeilDivide, Modulo, Minimum, Size, Constant };
  struct Term {
    Operation operation;
    int64_t value; ///< a constant, or an index into kStepSizeNames
  };
  static constexpr size_t kMaxDepth = 32;

  Term parseTerm(std::string_view word) const;
  int64_t apply(Operation operation, int64_t left, int64_t right) const;

  std::string source;
  std::vector<Term> terms;
};

} // namespace mlac
