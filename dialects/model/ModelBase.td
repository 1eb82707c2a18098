// The model dialect, with its attributes and types.
#ifndef MLAC_MODEL_BASE_TD
#define MLAC_MODEL_BASE_TD

include "dialects/model/ModelEnums.td"
include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/OpBase.td"

def Model_Dialect : Dialect {
  let name = "model";
  let cppNamespace = "::mlac::model";
  let summary = "What a language model computes in one step";
  let useDefaultAttributePrinterParser = 1;
  let useDefaultTypePrinterParser = 1;
  let hasOperationAttrVerify = 1;
}

class Model_Op<string mnemonic, list<Trait> traits = []> : Op<Model_Dialect, mnemonic, traits>;

def Model_OptionsAttr : AttrDef<Model_Dialect, "Options"> {
  let mnemonic = "options";
  let summary = "What a module is being compiled for";
  let description = [{
    Passes read this from the module's `model.options`, so a dump compiles on as it began.
  }];
  let parameters = (ins
    "Target":$target, StringRefParameter<>:$arch, "Precision":$precision, "MarlinRule":$marlin_rule, "bool":$absorb,
    OptionalParameter<"::mlir::ArrayAttr">:$force_fallback, DefaultValuedParameter<"bool", "false">:$quantise,
    DefaultValuedParameter<"int64_t", "1">:$ranks);
  let assemblyFormat = "`<` struct(params) `>`";
  let genVerifyDecl = 1;
  let extraClassDeclaration = [{
    OptionsAttr withRanks(int64_t ranks) const;
  }];
}

def Model_Int4Attr : AttrDef<Model_Dialect, "Int4"> {
  let mnemonic = "int4";
  let summary = "The encoding of a 4-bit weight";
  let description = [{
    Each run of `group` inputs of a row shares a scale and a 4-bit zero point, and a weight is
    `(code - zero) * scale`. The last group may be partial. The tensor's element type is that of the scales.

    ```mlir
    tensor<2048x10944xf16, #model.int4<group = 64>>
    ```
  }];
  let parameters = (ins "int64_t":$group);
  let assemblyFormat = "`<` struct(params) `>`";
  let genVerifyDecl = 1;
}

def Model_Fp8Attr : AttrDef<Model_Dialect, "Fp8"> {
  let mnemonic = "fp8";
  let summary = "The encoding of an 8-bit weight";
  let description = [{
    Each run of `group` inputs of a row shares an f32 scale, and a weight is its e4m3 code times that. A checkpoint's
    block of rows repeats its scale for each, so that rows can be cut, joined and interleaved like any others.
    The group is a multiple of 16, or all of a row.

    ```mlir
    tensor<7168x2048xf32, #model.fp8<group = 128>>
    ```
  }];
  let parameters = (ins "int64_t":$group);
  let assemblyFormat = "`<` struct(params) `>`";
  let genVerifyDecl = 1;
}

def Model_Int8Attr : AttrDef<Model_Dialect, "Int8"> {
  let mnemonic = "int8";
  let summary = "The encoding to which the CPU's `fast` precision rounds the output head";
  let description = [{
    As `#model.fp8`, with signed bytes for codes. No checkpoint has it, and only `model.linear` on the CPU takes it.
  }];
  let parameters = (ins "int64_t":$group);
  let assemblyFormat = "`<` struct(params) `>`";
  let genVerifyDecl = 1;
}

def Model_HistoryType : TypeDef<Model_Dialect, "History"> {
  let mnemonic = "history";
  let summary = "the cached rows of each token's sequence, up to that token";
  let parameters = (ins "int64_t":$heads, "int64_t":$width);
  let assemblyFormat = "`<` struct(params) `>`";
}

def Model_RoutingType : TypeDef<Model_Dialect, "Routing"> {
  let mnemonic = "routing";
  let summary = "each token's experts and their weights";
  let description = [{
    `!model.routing<6 of 64, shared 2>` has 8 slots. The first 2 always hold experts 64 and 65 with weight 1, and the
    others hold 6 of the experts 0 to 63.
  }];
  let parameters = (ins "int64_t":$chosen, "int64_t":$experts, DefaultValuedParameter<"int64_t", "0">:$shared);
  let assemblyFormat = "`<` $chosen `of` $experts (`,` `shared` $shared^)? `>`";
  let genVerifyDecl = 1;
  let extraClassDeclaration = [{
    /// A warp keeps a token's scores in its registers, and gives each slot a lane.
    static constexpr int64_t kMaxExperts = 1024, kMaxSlots = 32;

    int64_t getSlots() const { return getChosen() + getShared(); }
    int64_t getMatrices() const { return getExperts() + getShared(); }
  }];
}

def Model_Activation : Type<CPred<"::mlac::model::isActivation($_self)">,
  "an activation: [?, width] or [?, heads, width] of f32, bf16 or f16", "::mlir::RankedTensorType">;
def Model_Weight : Type<CPred<"::mlac::model::isWeight($_self)">,
  "a weight: a vector, a matrix or a stack of matrices of f32, bf16 or f16, with no group longer than a row", "::mlir::RankedTensorType">;
def Model_Vector : Type<And<[Model_Weight.predicate, HasAnyRankOfPred<[1]>]>, "a weight vector", "::mlir::RankedTensorType">;
def Model_TokenIds : Type<CPred<"::mlac::model::isTokenIds($_self)">, "tensor<?xi32>", "::mlir::RankedTensorType">,
  BuildableType<"::mlir::RankedTensorType::get({::mlir::ShapedType::kDynamic}, $_builder.getI32Type())">;

def Model_Count : ConfinedAttr<I64Attr, [IntPositive, IntMaxValue<2147483647>]> { let returnType = "int64_t"; }
def Model_Offset : ConfinedAttr<I64Attr, [IntNonNegative, IntMaxValue<2147483647>]> { let returnType = "int64_t"; }

#endif
