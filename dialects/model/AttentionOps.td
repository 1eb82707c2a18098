// KV caches, and the ops that write and read them.
#ifndef MLAC_ATTENTION_OPS_TD
#define MLAC_ATTENTION_OPS_TD

include "dialects/model/Interfaces.td"
include "mlir/IR/SymbolInterfaces.td"

def Model_CacheOp : Model_Op<"cache", [Symbol, HasParent<"::mlir::ModuleOp">]> {
  let summary = "Declares a KV cache, and its policy";
  let description = [{
    By default a cache has a row for each token, keeps all rows, and holds them in the element type in which they are
    appended.

    | Clause | Policy |
    | --- | --- |
    | `every T` | The cache has a row for every T tokens, which `model.compress` makes. |
    | `window N` | It keeps the last N rows, so attention to it is sliding-window attention. |
    | `encoding<...>` | Its rows are rounded to `fp8` as they are appended, in one or two runs for each head. |

    Caches with the same `every` and `window` form a cache group, and share their pages.

    A run's f32 scale makes its largest entry the largest code. One run has e4m3 codes. Two runs must be a key and its
    value, and have e3m4 codes, from 2^-6 to 31. Only attention reads an encoded cache.

    ```mlir
    model.cache @model.layers.0.self_attn window 4096
    ```
  }];
  let arguments = (ins SymbolNameAttr:$sym_name, DefaultValuedAttr<Model_Count, "1">:$tokens_per_row,
                       DefaultValuedAttr<Model_Offset, "0">:$window, OptionalAttr<Model_EncodingAttr>:$encoding);
  let assemblyFormat = "$sym_name (`every` $tokens_per_row^)? (`window` $window^)? (`encoding` `` $encoding^)? attr-dict";
}

def Model_AppendOp : Model_StepOp<"append", Model_TokenRows, Model_Headwise, Model_MayRound,
                                  [DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let summary = "Appends each token's row to its sequence in a cache";
  let description = [{
    A graph appends to a cache at most once, and all graphs append rows of one type. Layers share a cache by attending
    to the same history.

    ```mlir
    %history = model.append @layer %rows : tensor<?x4x16xf32> -> !model.history<heads = 4, width = 16>
    ```
  }];
  let arguments = (ins FlatSymbolRefAttr:$cache, Model_Activation:$rows);
  let results = (outs Model_HistoryType:$history);
  let assemblyFormat = "$cache $rows attr-dict `:` type($rows) `->` qualified(type($history))";
  let hasVerifier = 1;
}

def Model_CompressOp : Model_ActivationOp<"compress", Model_SameRows, Model_Unsplit, Model_MayRound> {
  let summary = "Pools each block of T tokens into one cached row";
  let description = [{
    Only a token that ends a block has a result, so the op's one user must append it to a cache with `every T`. T is the
    number of rows of `offsets`.

    A `pending` row has P values as wide as the result, and then P gates. The pool takes P blocks: the last part of each
    token in this block, the part before it of each token in the block before, and so on. So the pending cache needs a
    window of P x T.

    1. The gates of the token at position p get row `p % T` of `offsets` added.
    2. For each channel, a softmax of the gates over the pool weighs the values.
    3. The sum takes an RMS norm.
    4. RoPE turns adjacent pairs at its end, by the position of the block's first token.

    ```mlir
    %rows = model.compress %pending offsets(%o : tensor<4x1024xf32>) norm(%w : tensor<512xf32>) epsilon 1.0e-6
        rope(%f : tensor<32xf32>) : !model.history<heads = 1, width = 2048> -> tensor<?x512xf32>
    ```
  }];
  let arguments = (ins Model_HistoryType:$pending, Model_Weight:$offsets, Model_Vector:$norm, F32Attr:$epsilon,
                       Model_Vector:$frequencies);
  let assemblyFormat = [{
    $pending `offsets` `(` $offsets `:` type($offsets) `)` `norm` `(` $norm `:` type($norm) `)` `epsilon` $epsilon
    `rope` `(` $frequencies `:` type($frequencies) `)` attr-dict `:` qualified(type($pending)) `->` type($result)
  }];
}

def Model_SelectOp : Model_StepOp<"select", Model_TokenRows, Model_Unsplit, Model_MayRound, [Pure]> {
  let summary = "Chooses the cached rows that each token attends to";
  let description = [{
    A row of `keys` scores the sum over the heads of `weight * relu(query . key)`. The rows with the highest scores are
    chosen, and the earlier row wins a tie. The scores never become a tensor, so the op needs the same memory at any
    context.

    ```mlir
    %selection = model.select %q, %w, %keys
        : tensor<?x64x128xf32>, tensor<?x64xf32>, !model.history<heads = 1, width = 128> -> !model.selection<2048>
    ```
  }];
  let arguments = (ins Model_Activation:$query, Model_Activation:$head_weights, Model_HistoryType:$keys);
  let results = (outs Model_SelectionType:$selection);
  let assemblyFormat = [{
    $query `,` $head_weights `,` $keys attr-dict
    `:` type($query) `,` type($head_weights) `,` qualified(type($keys)) `->` qualified(type($selection))
  }];
  let hasVerifier = 1;
}

def Model_AttentionOp
    : Model_ActivationOp<"attention", Model_OwnRows, Model_OwnSharding, Model_MayRound, [AttrSizedOperandSegments]> {
  let summary = "Causal attention over cached rows";
  let description = [{
    A key is the start of a cached row, as wide as the query. A value starts at `value_offset`, and is as wide as the
    result. Consecutive query heads share a cached head. So this one op is multi-head attention (as many cached heads as
    query heads), grouped-query attention (fewer), and absorbed latent attention (one, with the value inside the key).

    Where the cache has a window of N, a token sees the last N keys, its own included.

    | Clause | Meaning |
    | --- | --- |
    | `selected(%selection)` | Sparse attention: a token sees only these rows of the history. |
    | `recent(%window)` | The same softmax also covers this history, which has a row for each token. |
    | `sinks(%logits)` | `exp` of a head's logit joins the softmax's denominator. |
    | `unmerged` | The op's only user, a linear for each head, merges split-KV attention's partial results. |

    ```mlir
    %o = model.attention %q, %history scale 0.114721 value_offset 0
        : tensor<?x16x576xf32>, !model.history<heads = 1, width = 576> -> tensor<?x16x512xf32>
    ```
  }];
  let arguments = (ins Model_Activation:$query, Model_HistoryType:$history, Optional<Model_SelectionType>:$selection,
                       Optional<Model_HistoryType>:$recent, Optional<Model_Vector>:$sinks, F32Attr:$scale,
                       Model_Offset:$value_offset, UnitAttr:$unmerged);
  let assemblyFormat = [{
    $query `,` $history
    (`selected` `(` $selection^ `:` qualified(type($selection)) `)`)?
    (`recent` `(` $recent^ `:` qualified(type($recent)) `)`)?
    (`sinks` `(` $sinks^ `:` type($sinks) `)`)?
    `scale` $scale `value_offset` $value_offset (`unmerged` $unmerged^)? attr-dict
    `:` type($query) `,` qualified(type($history)) `->` type($result)
  }];
  let extraClassDeclaration = [{
    /// Whether each token has a list of keys of its own, where otherwise neighbours see nearly the same.
    bool listsKeys() { return getSelection() || getRecent() || getSinks(); }
  }];
}

def Model_ExpandingAttentionOp
    : Model_ActivationOp<"expanding_attention", Model_OwnRows, Model_Unsplit, Model_MayRound> {
  let summary = "Latent attention for prefill, which expands the cache piece by piece";
  let description = [{
    A cached row is a latent `c`, and then a key part `r` that all heads share. With the matrices `Wk` of `keys` and
    `Wv` of `values`, a head's score is `own . (Wk c) + shared . r`, and its value is `Wv c`. The rows of decoding
    sequences are taken from `decoded`. The cache must keep all its rows.

    ```mlir
    %o = model.expanding_attention %own, %shared, %history keys(%wk : tensor<16x128x512xbf16>)
        values(%wv : tensor<16x128x512xbf16>) decoded(%d : tensor<?x16x128xbf16>) scale 0.114721
        : tensor<?x16x128xbf16>, tensor<?x16x64xbf16>, !model.history<heads = 1, width = 576> -> tensor<?x16x128xbf16>
    ```
  }];
  let arguments = (ins Model_Activation:$own_query, Model_Activation:$shared_query, Model_HistoryType:$history,
                       Model_Weight:$key_weight, Model_Weight:$value_weight, Model_Activation:$decoded, F32Attr:$scale);
  let assemblyFormat = [{
    $own_query `,` $shared_query `,` $history `keys` `(` $key_weight `:` type($key_weight) `)`
    `values` `(` $value_weight `:` type($value_weight) `)` `decoded` `(` $decoded `:` type($decoded) `)` `scale` $scale
    attr-dict `:` type($own_query) `,` type($shared_query) `,` qualified(type($history)) `->` type($result)
  }];
}

#endif
