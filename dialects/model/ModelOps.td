// The ops of a step, other than its linears. An activation has one row for each of the step's tokens.
#ifndef MLAC_MODEL_OPS_TD
#define MLAC_MODEL_OPS_TD

include "dialects/model/LinearOps.td"
include "dialects/model/WeightOps.td"

def Model_GraphOp : Model_Op<"graph", [Symbol, IsolatedFromAbove, SingleBlock, NoRegionArguments, HasParent<"::mlir::ModuleOp">]> {
  let summary = "One step of the model, on a ragged batch of tokens";
  let description = [{
    Without bounds it serves every step. `split-programs` makes a copy for each range of sizes, so that later passes
    can treat one token and a prompt differently.
  }];
  let arguments = (ins SymbolNameAttr:$sym_name, OptionalAttr<Model_Count>:$max_tokens, OptionalAttr<Model_Count>:$max_context);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "$sym_name (`max_tokens` $max_tokens^)? (`max_context` $max_context^)? attr-dict-with-keyword $region";
}

def Model_OutputOp : Model_Op<"output", [Terminator, HasParent<"GraphOp">]> {
  let summary = "Ends a step with the logits of the rows that need them, and each row's token";
  let arguments = (ins Model_Activation:$logits, Model_TokenIds:$choices);
  let assemblyFormat = "$logits `,` $choices attr-dict `:` type($logits)";
  let hasVerifier = 1;
}

class Model_ActivationOp<string mnemonic, list<Trait> traits = []> : Model_Op<mnemonic, !listconcat([Pure], traits)> {
  let results = (outs Model_Activation:$result);
  let hasVerifier = 1;
}

class Model_UnaryOp<string mnemonic> : Model_ActivationOp<mnemonic> {
  let arguments = (ins Model_Activation:$input);
  let assemblyFormat = "$input attr-dict `:` type($input) `->` type($result)";
}

def Model_EmbedOp : Model_ActivationOp<"embed"> {
  let summary = "The table's row for each of the step's token ids";
  let arguments = (ins Model_Weight:$table);
  let assemblyFormat = "$table attr-dict `:` type($table) `->` type($result)";
}

def Model_NormOp : Model_ActivationOp<"norm"> {
  let summary = "RMS norm over the last dimension: x * weight / sqrt(mean(x^2) + epsilon)";
  let arguments = (ins Model_Activation:$input, Model_Vector:$weight, F32Attr:$epsilon);
  let assemblyFormat = "$input `,` $weight `epsilon` $epsilon attr-dict `:` type($input) `,` type($weight) `->` type($result)";
}

def Model_RopeOp : Model_ActivationOp<"rope"> {
  let summary = "Turns pair i of each head by position * frequencies[i], and multiplies it by `amplitude`";
  let description = [{
    Pair i is entries (2i, 2i + 1) where `adjacent`, and (i, i + width / 2) for `halves`.
  }];
  let arguments = (ins Model_Pairing:$pairing, Model_Activation:$input, Model_Vector:$frequencies, F32Attr:$amplitude);
  let assemblyFormat = [{
    $pairing $input `,` $frequencies `amplitude` $amplitude attr-dict `:` type($input) `,` type($frequencies) `->` type($result)
  }];
}

def Model_AddOp : Model_ActivationOp<"add", [AllTypesMatch<["lhs", "rhs", "result"]>]> {
  let summary = "A residual sum";
  let arguments = (ins Model_Activation:$lhs, Model_Activation:$rhs);
  let assemblyFormat = "$lhs `,` $rhs attr-dict `:` type($result)";
  let hasVerifier = 0;
}

def Model_SwigluOp : Model_ActivationOp<"swiglu"> {
  let summary = "silu(gate) * up";
  let arguments = (ins Model_Activation:$gate, Model_Activation:$up);
  let assemblyFormat = "$gate `,` $up attr-dict `:` type($gate) `,` type($up) `->` type($result)";
}

def Model_ScaleOp : Model_ActivationOp<"scale"> {
  let summary = "Multiplies by a constant";
  let arguments = (ins Model_Activation:$input, F32Attr:$factor);
  let assemblyFormat = "$input `by` $factor attr-dict `:` type($input) `->` type($result)";
}

def Model_PermuteOp : Model_ActivationOp<"permute"> {
  let summary = "Reorders each row for an act-order weight: result[i] = input[order[i]]";
  let description = [{
    `order` is `[1, K]` and holds column numbers. With `experts` it is `[E, 1, K]`, and each slot takes its expert's.
  }];
  let arguments = (ins Model_Activation:$input, Model_Weight:$order, Optional<Model_RoutingType>:$routing);
  let assemblyFormat = [{
    $input `,` $order (`experts` `(` $routing^ `:` qualified(type($routing)) `)`)? attr-dict
    `:` type($input) `,` type($order) `->` type($result)
  }];
}

def Model_ConvertOp : Model_UnaryOp<"convert"> { let summary = "Rounds or widens to another element type"; }
def Model_PadOp : Model_UnaryOp<"pad"> { let summary = "Widens the last dimension with zeros"; }
def Model_ReshapeOp : Model_UnaryOp<"reshape"> { let summary = "Divides a row into heads, or joins them again"; }
def Model_OutputRowsOp : Model_UnaryOp<"output_rows"> { let summary = "Keeps the rows that the step wants logits for"; }

def Model_DecodeRowsOp : Model_UnaryOp<"decode_rows"> { let summary = "Keeps the rows of the decoding sequences"; }

def Model_SliceOp : Model_ActivationOp<"slice"> {
  let summary = "A run of the last dimension";
  let arguments = (ins Model_Activation:$input, Model_Offset:$first);
  let assemblyFormat = "$input `from` $first attr-dict `:` type($input) `->` type($result)";
}

def Model_ConcatOp : Model_ActivationOp<"concat"> {
  let summary = "Joins along the last dimension. An input without heads is repeated for each head";
  let arguments = (ins Variadic<Model_Activation>:$inputs);
  let assemblyFormat = "$inputs attr-dict `:` type($inputs) `->` type($result)";
}

def Model_CacheOp : Model_Op<"cache"> {
  let summary = "Appends each token's row to its sequence in the cache called `name`";
  let arguments = (ins StrAttr:$name, Model_Activation:$rows);
  let results = (outs Model_HistoryType:$history);
  let assemblyFormat = "$name $rows attr-dict `:` type($rows) `->` qualified(type($history))";
  let hasVerifier = 1;
}

def Model_AttentionOp : Model_ActivationOp<"attention"> {
  let summary = "Causal attention over cached rows";
  let description = [{
    The key is the start of a cached row, as wide as the query. The value starts at `value_offset`, and is as wide as
    the result. Consecutive query heads share a cached head. So this one op is expanded attention (as many cached
    heads as query heads), grouped-query attention (fewer), and latent attention (one, with the value inside the key).

    `unmerged` leaves the merge of the context's splits to the result's only user, a linear for each head.

    ```mlir
    %o = model.attention %q, %history scale 0.114721 value_offset 0
        : tensor<?x16x576xf32>, !model.history<heads = 1, width = 576> -> tensor<?x16x512xf32>
    ```
  }];
  let arguments = (ins Model_Activation:$query, Model_HistoryType:$history, F32Attr:$scale, Model_Offset:$value_offset,
                       UnitAttr:$unmerged);
  let assemblyFormat = [{
    $query `,` $history `scale` $scale `value_offset` $value_offset (`unmerged` $unmerged^)? attr-dict
    `:` type($query) `,` qualified(type($history)) `->` type($result)
  }];
}

def Model_ExpandingAttentionOp : Model_ActivationOp<"expanding_attention"> {
  let summary = "Latent attention for prompt chunks, which expands the cache piece by piece";
  let description = [{
    A cached row is a latent and then a key part that all heads share. A head's key is `key_weight` times the latent,
    which meets `own_query`, and the shared part, which meets `shared_query`. Its value is `value_weight` times the
    latent. The rows of decoding sequences are those of `decoded`.
  }];
  let arguments = (ins Model_Activation:$own_query, Model_Activation:$shared_query, Model_HistoryType:$history,
                       Model_Weight:$key_weight, Model_Weight:$value_weight, Model_Activation:$decoded, F32Attr:$scale);
  let assemblyFormat = [{
    $own_query `,` $shared_query `,` $history `keys` `(` $key_weight `:` type($key_weight) `)`
    `values` `(` $value_weight `:` type($value_weight) `)` `decoded` `(` $decoded `:` type($decoded) `)` `scale` $scale
    attr-dict `:` type($own_query) `,` type($shared_query) `,` qualified(type($history)) `->` type($result)
  }];
}

def Model_RouteOp : Model_Op<"route", [Pure]> {
  let summary = "Chooses each token's experts from the router's logits";
  let description = [{
    An expert's rank is its score plus `bias`. The experts form `groups` equal groups; a group's rank is the sum of
    its `group_top` best, and only the best `kept_groups` compete. Ties go to the lower number. A chosen expert's
    weight is its score without the bias, divided by the chosen scores' sum where `normalise`, times `scale`.
  }];
  let arguments = (ins
    Model_Scoring:$scoring, Model_Activation:$logits, Optional<Model_Vector>:$bias, F32Attr:$scale, UnitAttr:$normalise,
    DefaultValuedAttr<Model_Count, "1">:$groups, DefaultValuedAttr<Model_Count, "1">:$kept_groups,
    DefaultValuedAttr<Model_Count, "1">:$group_top);
  let results = (outs Model_RoutingType:$routing);
  let assemblyFormat = [{
    $scoring $logits (`bias` `(` $bias^ `:` type($bias) `)`)? (`normalise` $normalise^)? `scale` $scale attr-dict
    `:` type($logits) `->` qualified(type($routing))
  }];
  let hasVerifier = 1;
}

def Model_CombineOp : Model_ActivationOp<"combine"> {
  let summary = "Sums each token's slots by their routing weights, and adds a `residual` that fusion has attached";
  let arguments = (ins Model_Activation:$input, Model_RoutingType:$routing, Optional<Model_Activation>:$residual);
  let assemblyFormat = [{
    $input `,` $routing (`residual` `(` $residual^ `:` type($residual) `)`)? attr-dict
    `:` type($input) `,` qualified(type($routing)) `->` type($result)
  }];
}

def Model_AllReduceOp : Model_ActivationOp<"all_reduce", [AllTypesMatch<["input", "result"]>]> {
  let summary = "Sums the ranks' values, in f32. Every rank gets the same bits";
  let arguments = (ins Model_Activation:$input);
  let assemblyFormat = "$input attr-dict `:` type($result)";
}

def Model_AllGatherOp : Model_ActivationOp<"all_gather"> {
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

def Model_SampleOp : Model_Op<"sample", [Pure]> {
  let summary = "Chooses each row's token, by the step's draw for that row";
  let description = [{
    At a temperature of 0 that is the largest entry, the first of equals. The CPU's kernel always gives that one, since
    the runtime can draw from logits that are in its own memory.
  }];
  let arguments = (ins Model_Activation:$input);
  let results = (outs Model_TokenIds:$result);
  let assemblyFormat = "$input attr-dict `:` type($input)";
  let hasVerifier = 1;
}

#endif
