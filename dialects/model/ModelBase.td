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
  let description = [{
    A module declares weights and KV caches, and holds graphs that use them. This is a whole model:

    ```mlir
    model.weight @table : tensor<1024x256xf16>
    model.graph @forward {
      %table = model.weight.load @table : tensor<1024x256xf16>
      %x = model.embed %table : tensor<1024x256xf16> -> tensor<?x256xf32>
      %rows = model.output_rows %x : tensor<?x256xf32> -> tensor<?x256xf32>
      %logits = model.linear ["head"] %rows, %table : tensor<?x256xf32>, tensor<1024x256xf16> -> tensor<?x1024xf32>
      %next = model.sample %logits : tensor<?x1024xf32>
      model.output %logits, %next : tensor<?x1024xf32>
    }
    ```

    Most values are tensors of `f32`, `bf16` or `f16`. An op's result may have another element type than its input,
    because a kernel rounds as it stores. `add`, `reshape`, `slice`, `decode_rows` and the collectives keep the type.

    | Type | Meaning |
    | --- | --- |
    | `tensor<?xW>`, `tensor<?xHxW>` | an activation: a row for each token, with or without `H` heads |
    | `tensor<N>`, `tensor<NxK>`, `tensor<ExNxK>` | a weight: a vector, a matrix of N outputs by K inputs, or a stack |
    | `tensor<?xi32>` | token ids |

    The module itself carries these attributes:

    | Attribute | Meaning |
    | --- | --- |
    | `model.options` | a `#model.options` |
    | `model.passes` | the passes that have run |
    | `model.max_context` | the longest sequence, which an artifact needs |
    | `model.context_key` | the config's key that has shortened it, if any |
    | `model.end_tokens` | the ids that end generation, by `config.json` |

    The `model.weight.*` ops run in the compiler, as it packs the weights. Every other op in a graph runs in a step, and
    states three rules: which rows it takes and gives, how `shard` may cut it, and what `assign-precision` must leave in
    f32. An op either has a rule of its own or names one of these:

    | Rule | Meaning |
    | --- | --- |
    | `SameRows` | The operands have the same rows, and the result has those too. |
    | `TokenRows` | The same, and they must be a row for each of the step's tokens. |
    | `Entrywise` | Any part of the result follows from the same part of the operands. |
    | `Headwise` | That holds for whole heads only. |
    | `Unsplit` | The op is never cut. |
    | `MayRound` | Its operands and its result may be rounded. |
    | `SamePrecision` | Its operands and its result have one type, which is f32 if any of them needs that. |
    | `FullOperands`, `FullResult`, `AllFull` | Those values, or both kinds, stay in f32. |
    | `LinearPrecision` | The result stays in f32 if the linear is `precise` or has a `residual`. |
  }];
  let useDefaultAttributePrinterParser = 1;
  let useDefaultTypePrinterParser = 1;
  let hasOperationAttrVerify = 1;
}

class Model_Op<string mnemonic, list<Trait> traits = []> : Op<Model_Dialect, mnemonic, traits>;

def Model_OptionsAttr : AttrDef<Model_Dialect, "Options"> {
  let mnemonic = "options";
  let summary = "What a module is being compiled for";
  let description = [{
    The fields mirror the flags of `mlac-compile`. Passes read them from the module's `model.options`, so a dump
    compiles on as it began. `force_fallback = ["GLOB"]`, `quantise = true`, `ranks = N`, `cache_type = fp8` and
    `activations = fp8` are optional. In `mlac-opt`, a module without options gets these:

    ```mlir
    #model.options<target = cuda, arch = "sm_80", precision = fast, marlin_rule = strict, absorb = true>
    ```

    `host_arch = "native"` stands for `--offload experts`, and names the architecture of the host's graphs.
  }];
  let parameters = (ins
    "Target":$target, StringRefParameter<>:$arch, "Precision":$precision, "MarlinRule":$marlin_rule, "bool":$absorb,
    OptionalParameter<"::mlir::ArrayAttr">:$force_fallback, DefaultValuedParameter<"bool", "false">:$quantise,
    DefaultValuedParameter<"int64_t", "1">:$ranks, DefaultValuedParameter<"CacheType", "CacheType::Bf16">:$cache_type,
    OptionalParameter<"::mlir::StringAttr">:$host_arch,
    DefaultValuedParameter<"Activations", "Activations::Bf16">:$activations);
  let assemblyFormat = "`<` struct(params) `>`";
  let genVerifyDecl = 1;
  let extraClassDeclaration = [{
    OptionsAttr withRanks(int64_t ranks) const;
    OptionsAttr withQuantising() const;
    OptionsAttr withCacheType(CacheType type) const;
    /// With the routed experts on a CPU of this architecture. An empty name keeps them on the GPU.
    OptionsAttr withHost(::llvm::StringRef arch) const;
    bool offloads() const { return static_cast<bool>(getHostArch()); }
  }];
}

def Model_EncodingAttr : AttrDef<Model_Dialect, "Encoding"> {
  let mnemonic = "encoding";
  let summary = "How a weight, an activation or a cache is quantised";
  let description = [{
    Each run of `group` neighbours in a row shares a scale, and the last run may be short. In a weight the runs lie
    along K, and the tensor's element type is that of the scales.

    | Coding | A value is | Scales |
    | --- | --- | --- |
    | `int4` | `(code - zero) * scale`, with a 4-bit zero point for each group | f16 or bf16 |
    | `fp8` | an e4m3 code times the scale | f32 |
    | `int8` | a signed byte times the scale | f32 |
    | `mxfp4` | an e2m1 code times the scale | f32, which are powers of two and are packed as bytes |
    | `nvfp4` | an e2m1 code times the scale, times its row's f32 factor | f32, which are e4m3 values and are packed as bytes |

    Except in `int4`, a weight's group is a multiple of 16, or all of K. A checkpoint's FP8 block repeats its scale for
    each row, and an NVFP4 matrix its factor, so that rows can be cut, joined and interleaved like any others. No
    checkpoint has `int8`: the CPU's `fast` precision rounds the output head to it.

    An activation or a cache may be `fp8`, as `model.convert` and `model.cache` describe.

    ```mlir
    tensor<2048x10944xf16, #model.encoding<int4, group = 64>>
    ```
  }];
  let parameters = (ins "::mlac::Coding":$coding, "int64_t":$group);
  let assemblyFormat = "`<` custom<Coding>($coding) `,` `group` `=` $group `>`";
  let genVerifyDecl = 1;
}

def Model_HistoryType : TypeDef<Model_Dialect, "History"> {
  let mnemonic = "history";
  let summary = "the cached rows of each token's sequence, up to that token";
  let description = [{
    A history is what attention reads: for each token, the rows that a KV cache holds of its sequence, up to and
    including its own. Where a row stands for several tokens, it counts from the last of them on. A row has `heads`
    heads of `width` entries.

    ```mlir
    !model.history<heads = 1, width = 576>
    ```
  }];
  let parameters = (ins "int64_t":$heads, "int64_t":$width);
  let assemblyFormat = "`<` struct(params) `>`";
}

def Model_SelectionType : TypeDef<Model_Dialect, "Selection"> {
  let mnemonic = "selection";
  let summary = "the cached rows that each token attends to";
  let description = [{
    A token has at most this many rows. They are rows of its sequence, and so serve any cache of the same policy as the
    one that they were chosen from.

    ```mlir
    !model.selection<2048>
    ```
  }];
  let parameters = (ins "int64_t":$rows);
  let assemblyFormat = "`<` $rows `>`";
  let genVerifyDecl = 1;
}

def Model_RoutingType : TypeDef<Model_Dialect, "Routing"> {
  let mnemonic = "routing";
  let summary = "each token's experts and their weights";
  let description = [{
    A token has a slot for each expert that it takes. The routing below has 8 slots. The first 2 always hold the shared
    experts 64 and 65 with weight 1, and the others hold 6 of the experts 0 to 63. `shared` is optional.

    ```mlir
    !model.routing<6 of 64, shared 2>
    ```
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
def Model_Limit : ConfinedAttr<F32Attr, [
  AttrConstraint<CPred<"::llvm::cast<::mlir::FloatAttr>($_self).getValueAsDouble() > 0">, "that is positive">]>;
def Model_Offset : ConfinedAttr<I64Attr, [IntNonNegative, IntMaxValue<2147483647>]> { let returnType = "int64_t"; }

#endif
