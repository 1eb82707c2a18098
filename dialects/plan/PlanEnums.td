#ifndef MLAC_PLAN_ENUMS_TD
#define MLAC_PLAN_ENUMS_TD

include "dialects/Enum.td"

def Plan_Layout : KeywordEnum<"plan", "Layout", "weight layout", [
  ["Plain", "plain"], ["Fragments", "fragments"], ["Strips", "strips"]]>;
def Plan_ResultKind : KeywordEnum<"plan", "ResultKind", "result", [
  ["Logits", "logits"], ["NextTokens", "next_tokens"], ["States", "states"], ["EarlierStates", "earlier_states"]]>;

#endif
