#ifndef MLAC_MODEL_ENUMS_TD
#define MLAC_MODEL_ENUMS_TD

include "dialects/Enum.td"

def Model_Target : KeywordEnum<"model", "Target", "target", [["Cuda", "cuda"], ["Cpu", "cpu"]]>;
def Model_Precision : KeywordEnum<"model", "Precision", "precision", [["Fast", "fast"], ["Exact", "exact"]]>;
def Model_MarlinRule : KeywordEnum<"model", "MarlinRule", "Marlin rule", [["Strict", "strict"], ["Pad", "pad"]]>;
def Model_CacheType : KeywordEnum<"model", "CacheType", "cache type", [["Bf16", "bf16"], ["Fp8", "fp8"]]>;
def Model_Activations : KeywordEnum<"model", "Activations", "type of activations", [["Bf16", "bf16"], ["Fp8", "fp8"]]>;
def Model_Pairing : KeywordEnum<"model", "Pairing", "RoPE pairing", [["Adjacent", "adjacent"], ["Halves", "halves"]]>;
def Model_Scoring : KeywordEnum<"model", "Scoring", "router scoring", [
  ["Softmax", "softmax"], ["Sigmoid", "sigmoid"], ["SqrtSoftplus", "sqrt_softplus"]]>;
def Model_Axis : KeywordEnum<"model", "Axis", "matrix axis", [["Rows", "rows"], ["Columns", "columns"]]>;
def Model_KernelKind : KeywordEnum<"model", "KernelKind", "kernel", [
  ["Marlin", "marlin"], ["Tiled", "tiled"], ["Fallback", "fallback"], ["Dense", "dense"], ["Absorbed", "absorbed"]]>;

#endif
