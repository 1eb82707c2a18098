// The plan dialect's syntax, and the generated code of its ops.
#include "dialects/plan/Plan.h"
#include "runtime/artifact/Formula.h"

#include "mlir/IR/DialectImplementation.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace {

/// `(tokens ceildiv 4, 256)`: affine expressions, with the step's sizes by name.
ParseResult parseBlocks(OpAsmParser &parser, AffineMapAttr &blocks) {
  SmallVector<std::pair<StringRef, AffineExpr>> symbols;
  for (const StringRef name : mlac::kStepSizeNames)
    symbols.emplace_back(name, getAffineSymbolExpr(symbols.size(), parser.getContext()));
  SmallVector<AffineExpr> bounds;
  if (parser.parseCommaSeparatedList(AsmParser::Delimiter::Paren,
                                     [&] { return parser.parseAffineExpr(symbols, bounds.emplace_back()); }))
    return failure();
  blocks = AffineMapAttr::get(AffineMap::get(0, symbols.size(), bounds, parser.getContext()));
  return success();
}

void printBlocks(OpAsmPrinter &printer, Operation *, AffineMapAttr blocks) {
  std::string text;
  llvm::raw_string_ostream stream(text);
  llvm::interleaveComma(blocks.getValue().getResults(), stream);
  // MLIR prints symbols as s0, s1 and so on, and none of its operators has an s.
  printer << '(';
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] == 's')
      printer << mlac::kStepSizeNames[text[++i] - '0'];
    else
      printer << text[i];
  }
  printer << ')';
}

/// `(input = %0, weights = %1)`.
ParseResult parseNamedPointers(OpAsmParser &parser, SmallVectorImpl<OpAsmParser::UnresolvedOperand> &pointers,
                               ArrayAttr &names) {
  SmallVector<StringRef> keywords;
  if (parser.parseCommaSeparatedList(AsmParser::Delimiter::Paren, [&] {
        return failure(parser.parseKeyword(&keywords.emplace_back()) || parser.parseEqual() ||
                       parser.parseOperand(pointers.emplace_back()));
      }))
    return failure();
  names = parser.getBuilder().getStrArrayAttr(keywords);
  return success();
}

void printNamedPointers(OpAsmPrinter &printer, Operation *, OperandRange pointers, ArrayAttr names) {
  printer << '(';
  llvm::interleaveComma(llvm::zip(names.getAsValueRange<StringAttr>(), pointers), printer,
                        [&](auto named) { printer << std::get<0>(named) << " = " << std::get<1>(named); });
  printer << ')';
}

} // namespace

#include "dialects/PlanDialect.cpp.inc"
#include "dialects/PlanEnums.cpp.inc"
#define GET_ATTRDEF_CLASSES
#include "dialects/PlanAttrs.cpp.inc"
#define GET_TYPEDEF_CLASSES
#include "dialects/PlanTypes.cpp.inc"
#define GET_OP_CLASSES
#include "dialects/PlanOps.cpp.inc"

void mlac::plan::PlanDialect::initialize() {
  addAttributes<
#define GET_ATTRDEF_LIST
#include "dialects/PlanAttrs.cpp.inc"
      >();
  addTypes<
#define GET_TYPEDEF_LIST
#include "dialects/PlanTypes.cpp.inc"
      >();
  addOperations<
#define GET_OP_LIST
#include "dialects/PlanOps.cpp.inc"
      >();
}
