// The graph, and the ops of a step that have no file of their own. An activation has one row for each of the step's tokens.
#ifndef MLAC_MODEL_OPS_TD
#define MLAC_MODEL_OPS_TD

include "dialects/model/AttentionOps.td"
include "dialects/model/LinearOps.td"
include "dialects/model/OffloadOps.td"
include "dialects/model/StreamOps.td"
include "dialects/model/WeightOps.td"

def Model_GraphOp : Model_Op<"graph", [Symbol, IsolatedFromAbove, SingleBlock, NoRegionArguments, HasParent<"::mlir::ModuleOp">]> {
  let summary = "One step of the model, on a ragged batch of tokens";
  let description = [{
    Without bounds, a graph serves every step. `split-programs` makes a copy for each range of sizes, bounded by
    `max_tokens` and an optional `max_context`, so that later passes can treat decoding and prefill differently.

    A `draft` graph is a second entry point, over the same weights. The runtime runs it after a step, with each token id
    replaced by the one that follows it, and takes its choices as guesses at the token after that.

    A `host` graph is no entry point. It holds one layer's routed experts, is compiled for the CPU, and runs when a
    `model.start` names it.
  }];
  let extraClassDeclaration = [{
    /// Up to here, one token's attention takes no longer than its launch.
    static constexpr int64_t kShortContext = 512;
    /// Up to here, two tokens of a sequence may as well each read its cache.
    static constexpr int64_t kMediumContext = 16384;

    bool isShortDecode() { return getMaxTokens() == 1 && getMaxContext().value_or(kShortContext + 1) <= kShortContext; }
  }];
  let arguments = (ins SymbolNameAttr:$sym_name, OptionalAttr<Model_Count>:$max_tokens, OptionalAttr<Model_Count>:$max_context,
                       UnitAttr:$draft, UnitAttr:$host);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    $sym_name (`draft` $draft^)? (`host` $host^)? (`max_tokens` $max_tokens^)? (`max_context` $max_context^)?
    attr-dict-with-keyword $region
  }];
  let hasRegionVerifier = 1;
}

def Model_OutputOp
    : Model_StepOp<"output", Model_OwnRows, Model_Unsplit, Model_FullOperands, [Terminator, HasParent<"GraphOp">]> {
  let summary = "Ends a graph";
  let description = [{
    It returns the f32 logits of the rows that `model.output_rows` has kept, and the token that was chosen for each.
    An optional `state` has a row of f32 for each of the step's tokens, and is kept for a later `model.state`.
  }];
  let arguments = (ins Model_Activation:$logits, Model_TokenIds:$choices, Optional<Model_Activation>:$state);
  let assemblyFormat = "$logits `,` $choices (`state` `(` $state^ `:` type($state) `)`)? attr-dict `:` type($logits)";
  let hasVerifier = 1;
}

class Model_UnaryOp<string mnemonic, Model_Rows rows, Model_Sharding sharding, Model_Rounding precision>
    : Model_ActivationOp<mnemonic, rows, sharding, precision> {
  let arguments = (ins Model_Activation:$input);
  let assemblyFormat = "$input attr-dict `:` type($input) `->` type($result)";
}

def Model_EmbedOp : Model_ActivationOp<"embed", Model_SameRows, Model_OwnSharding, Model_FullResult> {
  let summary = "Looks up the step's token ids";
  let description = [{
    Each token gets its row of an unquantised table. The result starts the residual stream, and so stays in f32.
  }];
  let arguments = (ins Model_Weight:$table);
  let assemblyFormat = "$table attr-dict `:` type($table) `->` type($result)";
}

def Model_StateOp : Model_ActivationOp<"state", Model_SameRows, Model_Unsplit, Model_FullResult> {
  let summary = "Gives a draft the states that the step before has kept";
  let description = [{
    Each token gets the row that `model.output` kept for the token before it. That step may have been a draft's too.

    ```mlir
    %h = model.state : tensor<?x64xf32>
    ```
  }];
  let assemblyFormat = "attr-dict `:` type($result)";
}

def Model_NormOp : Model_ActivationOp<"norm", Model_SameRows, Model_Headwise, Model_MayRound> {
  let summary = "RMS norm";
  let description = [{
    The result is `x * weight / sqrt(mean(x^2) + epsilon)`, over the last dimension.

    ```mlir
    %y = model.norm %x, %w epsilon 1.0e-6 : tensor<?x64xf32>, tensor<64xf32> -> tensor<?x64xf32>
    ```
  }];
  let arguments = (ins Model_Activation:$input, Model_Vector:$weight, F32Attr:$epsilon);
  let assemblyFormat = "$input `,` $weight `epsilon` $epsilon attr-dict `:` type($input) `,` type($weight) `->` type($result)";
}

def Model_LayerNormOp : Model_ActivationOp<"layer_norm", Model_SameRows, Model_Headwise, Model_MayRound> {
  let summary = "Layer norm";
  let description = [{
    The op takes the mean off the last dimension, applies `model.norm`, and adds the bias.

    ```mlir
    %y = model.layer_norm %x, %w, %b epsilon 1.0e-6 : tensor<?x64xf32>, tensor<64xf32>, tensor<64xf32> -> tensor<?x64xf32>
    ```
  }];
  let arguments = (ins Model_Activation:$input, Model_Vector:$weight, Model_Vector:$bias, F32Attr:$epsilon);
  let assemblyFormat = [{
    $input `,` $weight `,` $bias `epsilon` $epsilon attr-dict `:` type($input) `,` type($weight) `,` type($bias) `->` type($result)
  }];
}

def Model_RopeOp : Model_ActivationOp<"rope", Model_TokenRows, Model_Headwise, Model_MayRound> {
  let summary = "Rotary position embedding (RoPE)";
  let description = [{
    The op turns pair i of each head by `position * frequencies[i]`, and multiplies it by `amplitude`. Pair i is entries
    (2i, 2i + 1) for `adjacent`, and (i, i + width / 2) for `halves`.

    ```mlir
    %y = model.rope halves %x, %f amplitude 1.0 : tensor<?x4x16xf32>, tensor<8xf32> -> tensor<?x4x16xf32>
    ```
  }];
  let arguments = (ins Model_Pairing:$pairing, Model_Activation:$input, Model_Vector:$frequencies, F32Attr:$amplitude);
  let assemblyFormat = [{
    $pairing $input `,` $frequencies `amplitude` $amplitude attr-dict `:` type($input) `,` type($frequencies) `->` type($result)
  }];
}

def Model_AddOp
    : Model_ActivationOp<"add", Model_SameRows, Model_Entrywise, Model_SamePrecision,
                         [AllTypesMatch<["lhs", "rhs", "result"]>]> {
  let summary = "Adds two activations";
  let description = [{
    The frontend writes each residual sum as this op. Its operands and its result have one type.

    ```mlir
    %sum = model.add %stream, %branch : tensor<?x64xf32>
    ```
  }];
  let arguments = (ins Model_Activation:$lhs, Model_Activation:$rhs);
  let assemblyFormat = "$lhs `,` $rhs attr-dict `:` type($result)";
  let hasVerifier = 0;
}

def Model_SwigluOp : Model_ActivationOp<"swiglu", Model_SameRows, Model_Entrywise, Model_MayRound> {
  let summary = "The gated activation of an MLP";
  let description = [{
    The result is `silu(gate) * up`. With `limit L`, it is `silu(min(gate, L)) * clamp(up, -L, L)`.

    ```mlir
    %h = model.swiglu %gate, %up : tensor<?x64xf32>, tensor<?x64xf32> -> tensor<?x64xf32>
    ```
  }];
  let arguments = (ins Model_Activation:$gate, Model_Activation:$up, OptionalAttr<Model_Limit>:$limit);
  let assemblyFormat = "$gate `,` $up (`limit` $limit^)? attr-dict `:` type($gate) `,` type($up) `->` type($result)";
}

def Model_ScaleOp : Model_ActivationOp<"scale", Model_SameRows, Model_Entrywise, Model_OwnPrecision> {
  let summary = "Multiplies by a constant";
  let description = [{
    The result stays in f32 where the input does, so a scaled embedding still starts the residual stream.

    ```mlir
    %y = model.scale %x by 12.0 : tensor<?x64xf32> -> tensor<?x64xf32>
    ```
  }];
  let arguments = (ins Model_Activation:$input, F32Attr:$factor);
  let assemblyFormat = "$input `by` $factor attr-dict `:` type($input) `->` type($result)";
}

def Model_PermuteOp : Model_ActivationOp<"permute", Model_SameRows, Model_Unsplit, Model_MayRound> {
  let summary = "Reorders each row for an act-order weight";
  let description = [{
    Entry i of the result is `input[order[i]]`. `order` is `[1, K]` and holds column numbers. With `experts(%routing)`
    it is `[E, 1, K]`, and each slot takes its expert's.

    ```mlir
    %y = model.permute %x, %order : tensor<?x64xf32>, tensor<1x64xf32> -> tensor<?x64xf32>
    ```
  }];
  let arguments = (ins Model_Activation:$input, Model_Weight:$order, Optional<Model_RoutingType>:$routing);
  let assemblyFormat = [{
    $input `,` $order (`experts` `(` $routing^ `:` qualified(type($routing)) `)`)? attr-dict
    `:` type($input) `,` type($order) `->` type($result)
  }];
}

def Model_ConvertOp : Model_UnaryOp<"convert", Model_SameRows, Model_Entrywise, Model_MayRound> {
  let summary = "Rounds or widens to another element type";
  let description = [{
    The result has the input's shape, and the nearest values of its own type.

    On `sm_90` the result may be `fp8` in one group for each row or head, where only FP8 linears take it. The scale is
    the least power of two that brings the largest entry within e4m3's 448.
  }];
}
def Model_PadOp : Model_UnaryOp<"pad", Model_SameRows, Model_Unsplit, Model_MayRound> {
  let summary = "Widens the last dimension with zeros";
  let description = [{
    The result's type gives the new width. `--marlin-rule pad` puts this op before a widened linear.
  }];
}
def Model_ReshapeOp : Model_UnaryOp<"reshape", Model_SameRows, Model_OwnSharding, Model_SamePrecision> {
  let summary = "Divides a row into heads, or joins them again";
  let description = [{
    The entries keep their order.

    ```mlir
    %heads = model.reshape %x : tensor<?x64xf32> -> tensor<?x4x16xf32>
    ```
  }];
}
def Model_OutputRowsOp : Model_UnaryOp<"output_rows", Model_OwnRows, Model_Unsplit, Model_SamePrecision> {
  let summary = "Keeps the rows that the step wants logits for";
  let description = [{
    Types do not say which rows an activation has. Lowering follows that, and refuses an op that mixes these rows with
    others.
  }];
}

def Model_DecodeRowsOp : Model_UnaryOp<"decode_rows", Model_OwnRows, Model_Unsplit, Model_SamePrecision> {
  let summary = "Keeps the rows of the decoding sequences";
  let description = [{
    These rows come first among a step's tokens, so nothing is copied. They include the short chunks that a program
    decodes.
  }];
}

def Model_SliceOp : Model_ActivationOp<"slice", Model_SameRows, Model_Headwise, Model_SamePrecision> {
  let summary = "Takes a run of the last dimension";
  let description = [{
    The run starts at the given entry, and is as wide as the result.

    ```mlir
    %y = model.slice %x from 48 : tensor<?x64xf32> -> tensor<?x16xf32>
    ```
  }];
  let arguments = (ins Model_Activation:$input, Model_Offset:$first);
  let assemblyFormat = "$input `from` $first attr-dict `:` type($input) `->` type($result)";
}

def Model_ConcatOp : Model_ActivationOp<"concat", Model_SameRows, Model_Headwise, Model_MayRound> {
  let summary = "Joins activations along the last dimension";
  let description = [{
    An input without heads is repeated for each head.

    ```mlir
    %key = model.concat %own, %shared : tensor<?x4x16xf32>, tensor<?x8xf32> -> tensor<?x4x24xf32>
    ```
  }];
  let arguments = (ins Variadic<Model_Activation>:$inputs);
  let assemblyFormat = "$inputs attr-dict `:` type($inputs) `->` type($result)";
}

def Model_RouteOp : Model_StepOp<"route", Model_TokenRows, Model_Unsplit, Model_FullOperands,
                                 [Pure, AttrSizedOperandSegments]> {
  let summary = "Chooses each token's experts from the router's logits";
  let description = [{
    1. `softmax`, `sigmoid` or `sqrt_softplus` turns the logits into scores. An expert's rank is its score plus the
       optional `bias`.
    2. The experts form `groups` equal groups, each ranked by the sum of its `group_top` best ranks. Only the best
       `kept_groups` stay. All three attributes default to 1.
    3. The best remaining experts are chosen. The lower number wins a tie.
    4. An expert's weight is its score without the bias, times `scale`. With `normalise`, it is also divided by the sum
       of the chosen scores.

    With a `table`, which has a row of expert numbers for each token id, that row is the choice, and nothing is ranked.

    ```mlir
    %routing = model.route softmax %logits normalise scale 2.5 : tensor<?x64xf32> -> !model.routing<6 of 64>
    ```
  }];
  let arguments = (ins
    Model_Scoring:$scoring, Model_Activation:$logits, Optional<Model_Vector>:$bias, Optional<Model_Weight>:$table,
    F32Attr:$scale, UnitAttr:$normalise,
    DefaultValuedAttr<Model_Count, "1">:$groups, DefaultValuedAttr<Model_Count, "1">:$kept_groups,
    DefaultValuedAttr<Model_Count, "1">:$group_top);
  let results = (outs Model_RoutingType:$routing);
  let assemblyFormat = [{
    $scoring $logits (`bias` `(` $bias^ `:` type($bias) `)`)? (`table` `(` $table^ `:` type($table) `)`)?
    (`normalise` $normalise^)? `scale` $scale attr-dict `:` type($logits) `->` qualified(type($routing))
  }];
  let hasVerifier = 1;
}

def Model_CombineOp : Model_ActivationOp<"combine", Model_SameRows, Model_Unsplit, Model_FullResult> {
  let summary = "Sums each token's experts";
  let description = [{
    The op sums the slots by their routing weights, and adds a `residual` if `fuse` has attached one.

    ```mlir
    %y = model.combine %x, %routing : tensor<?x6x64xf32>, !model.routing<6 of 64> -> tensor<?x64xf32>
    ```
  }];
  let arguments = (ins Model_Activation:$input, Model_RoutingType:$routing, Optional<Model_Activation>:$residual);
  let assemblyFormat = [{
    $input `,` $routing (`residual` `(` $residual^ `:` type($residual) `)`)? attr-dict
    `:` type($input) `,` qualified(type($routing)) `->` type($result)
  }];
}

def Model_AllReduceOp
    : Model_ActivationOp<"all_reduce", Model_SameRows, Model_Unsplit, Model_AllFull,
                         [AllTypesMatch<["input", "result"]>]> {
  let summary = "Sums the ranks' values";
  let description = [{
    Under tensor parallelism, all ranks run the same graph on their own shards of the weights. The sum is in f32, and
    every rank gets the same bits.
  }];
  let arguments = (ins Model_Activation:$input);
  let assemblyFormat = "$input attr-dict `:` type($result)";
}

def Model_AllGatherOp : Model_ActivationOp<"all_gather", Model_SameRows, Model_Unsplit, Model_SamePrecision> {
  let summary = "Joins the ranks' values along the last dimension";
  let description = [{
    Rank r gives its first `sizes[r]` entries.

    ```mlir
    %logits = model.all_gather %part [104, 104, 93] : tensor<?x104xf32> -> tensor<?x301xf32>
    ```
  }];
  let arguments = (ins Model_Activation:$input, DenseI64ArrayAttr:$sizes);
  let assemblyFormat = "$input $sizes attr-dict `:` type($input) `->` type($result)";
}

def Model_SampleOp : Model_StepOp<"sample", Model_SameRows, Model_Unsplit, Model_FullOperands, [Pure]> {
  let summary = "Chooses each row's token, by the step's draw for that row";
  let description = [{
    At a temperature of 0 that is the index of the largest entry, and the first wins a tie. The CPU's kernel always
    gives that one, since the runtime can draw from logits that are in its own memory.
  }];
  let arguments = (ins Model_Activation:$input);
  let results = (outs Model_TokenIds:$result);
  let assemblyFormat = "$input attr-dict `:` type($input)";
  let hasVerifier = 1;
}

#endif
