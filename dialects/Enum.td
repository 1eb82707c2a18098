#ifndef MLAC_ENUM_TD
#define MLAC_ENUM_TD

include "mlir/IR/EnumAttr.td"

// Each case is a pair: its name in C++, and its keyword in the IR.
class KeywordEnum<string dialect, string name, string summary, list<list<string>> cases>
    : I32EnumAttr<name, summary, !foreach(i, !range(cases), I32EnumAttrCase<cases[i][0], i, cases[i][1]>)> {
  let cppNamespace = "::mlac::" # dialect;
}

#endif
