#ifndef MLAC_PASSES_TD
#define MLAC_PASSES_TD

include "mlir/Pass/PassBase.td"

class ModulePass<string name> : Pass<name, "::mlir::ModuleOp"> {
  let dependentDialects = ["::mlac::model::ModelDialect", "::mlac::plan::PlanDialect"];
}

def Shard : ModulePass<"shard"> {
  let summary = "Cuts the graph for tensor parallelism";
  let description = [{
    It runs only with `--tp` above 1, and expects the frontend's graph. It leaves the one graph that every rank runs.
    Heads, the widths of MLPs and experts, the embedding and the vocabulary are cut with `model.weight.shard`, and the
    ranks' results meet in `model.all_reduce` and `model.all_gather`. Later passes see only a rank's shapes.

    The pass starts at the last linear of each attention and MLP, whose groups decide where a cut may fall, and works
    back to the weights by each op's sharding rule. A branch of another kind, or one with a step that mixes its
    channels, stays whole on every rank, with a warning. A shared MLP is cut like so many routed experts, so that
    `join-linears` can still take it in. The bias of a last linear goes to rank 0 alone. A draft's first linear is
    cut by its outputs, like the embedding.

    ```text
    linear(swiglu(linear(x, G), linear(x, U)), D)
        ->  all_reduce(linear(swiglu(linear(x, rows of G), linear(x, rows of U)), columns of D))
    add(combine(all_reduce(a)), all_reduce(b))  ->  all_reduce(add(combine(a), b))
    ```
  }];
}

def AbsorbMla : ModulePass<"absorb-mla"> {
  let summary = "Makes latent attention (MLA) read the latent itself";
  let description = [{
    It expects attention whose keys and values are slices of one bare linear of a latent `c`, next to a key part `r`
    that all heads share. Other attention is left alone, and so is a cache that several layers read. `--no-absorb` drops
    the pass.

    It leaves only `c` and `r` in the KV cache. The linear's weight is cut into `Wk` and `Wv` for each head, and the
    products are reassociated. The attention keeps its other operands and attributes. A quantised weight is decoded
    first, because its groups run along the axis that `Wk^T` no longer sums over. The report lists the layer as
    `absorbed`.

    ```text
    before:  score = q . (Wk c) + q_rope . r        result = sum of p * (Wv c)
    after:   score = (Wk^T q) . c + q_rope . r      result = Wv (sum of p * c)
    ```
  }];
}

def QuantiseWeights : ModulePass<"quantise-weights"> {
  let summary = "Rounds the layers' linears to 4 bits";
  let description = [{
    It runs only with `--quantize int4`, and expects linears that read the checkpoint's weights. It leaves a
    `model.weight.quantise` before each linear that was unquantised or FP8, with a group size that divides its K.
    Routers, the head and absorbed matrices stay as they are. The rounding itself happens as the weights are packed.

    ```text
    linear(x, W : bf16)  ->  linear(x, quantise(W) : int4, group = 64)
    ```
  }];
}

def EncodeCaches : ModulePass<"encode-caches"> {
  let summary = "Gives the KV caches rows of 8-bit floats";
  let description = [{
    It runs only with `--cache-type fp8`, after `absorb-mla`. It leaves an `fp8` encoding on each cache that only
    attention reads, so an indexer's keys and a compressor's pending rows stay as they are. A key and a value that lie
    apart are a run each, unless the value is the wider. Any other head is one run.

    ```text
    model.cache @layer  ->  model.cache @layer encoding<fp8, group = 128>
    ```
  }];
}

def SelectKernels : ModulePass<"select-kernels"> {
  let summary = "Gives each quantised linear the fast kernel or the fallback";
  let description = [{
    It expects each linear in its own shape on a rank, before any join. It leaves a `model.choice` for every linear, and
    no `model.linear` with a quantised weight. Unquantised linears stay as they are, and are reported as `dense`. A
    4-bit or FP8 linear is checked against its target's rule:

    | | The Marlin rule (CUDA) | The tile rule (CPU) |
    | --- | --- | --- |
    | N is a multiple of | 64 | 16 |
    | K is a multiple of | 128, and the group size | 32, and the group size |
    | The group size is | 32, 64, 128 or all of K; in FP4 also 16 | the same |
    | A linear that passes becomes | `model.marlin_linear` | `model.tiled_linear` |

    One that fails becomes a `model.fallback_linear`, with a warning that gives its shape and the reason. No other
    linear is affected. `--force-fallback` sends linears there whatever their shape.

    The Marlin and fallback kernels are instantiations of the same pipelines, over one packed layout. The Marlin
    instantiation assumes whole tiles and whole groups. The fallback adds edge masks and group lookups, as far as its
    shape needs them, and its weights stay as narrow as they were. The CPU's kernels differ in how often they decode a
    weight, and in the type of their input.

    On CUDA, `--marlin-rule pad` widens a failing linear with zeros until it passes, so that K = 10944 becomes 11008,
    and a slice drops any extra outputs. Padding cannot mend a group size, so such a layer still falls back.
  }];
}

def JoinLinears : ModulePass<"join-linears"> {
  let summary = "Makes one matrix of linears that share an input";
  let description = [{
    It expects selected kernels, and joins linears only where their kernel and their encoding agree. It leaves fewer
    linears, each with the names of all the layers in it. The second rewrite needs a shared MLP that is a whole number
    of experts wide, and that can be cut between groups, and is left out with `--offload`. The pass changes weights, so it runs before `split-programs`,
    and all programs share one packed copy.

    ```text
    swiglu(linear(x, G), linear(x, U))       ->  linear(x, interleave(G, U)) gated
    add(combine(experts(x)), shared_mlp(x))  ->  combine(experts(x)), with the shared MLP as further experts
    linear(x, A), linear(x, B)               ->  two slices of linear(x, join(A, B))
    ```
  }];
}

def AssignPrecision : ModulePass<"assign-precision"> {
  let summary = "Chooses each activation's element type";
  let description = [{
    It expects f32 activations, as the frontend writes them. On CUDA, the ops' precision rules keep the residual stream,
    the routers and the logits in f32. A norm that feeds an f16 matrix gives f16, and all else is bf16, which has f32's
    range. A norm is copied where its users want different types, and an unquantised weight is converted to its input's
    type.

    On the CPU, `fast` rounds the KV cache to bf16 and the output head to `int8`. It rounds an absorbed matrix to bf16,
    or keeps it in its 4 bits as a `model.tiled_linear`. `exact` rounds nothing.

    ```text
    n = norm(x) : f32  ->  n1 = norm(x) : f32, for the router
                           n2 = norm(x) : bf16, for the experts
    ```
  }];
}

def SplitPrograms : ModulePass<"split-programs"> {
  let summary = "Copies the graph for each range of step sizes";
  let description = [{
    It expects one graph, and at most one draft. It leaves a copy of each for each range, the smallest first, so that
    later passes can treat them differently. The names of a draft's copies start with `draft_`.

    For a wide model the list ends earlier, so that no activation but the logits passes 320 MiB. But each step of a
    prompt expands all earlier latents again. So on `sm_90`, a model that attends to whole latents also gets a
    `long_prompt` of up to four times as many tokens, which the runtime takes where memory allows.

    | Target | Graphs, with their `max_tokens` |
    | --- | --- |
    | CUDA | `token_early` (1, at short contexts), `token` (1), `few` (16), `batch` (128), `chunk` (1,024), `prompt` (8,192) |
    | `sm_90`, in addition | `quarter_chunk` (256), `half_chunk` (512), and, where small experts or most weights then go to matvecs, `pair` (2, up to a context of 16,384) and `handful` (4) |
    | CPU | `token` (1), `prompt` (512) |

    A selection that would choose every row is dropped. On CUDA, a model with selections gets a second graph for each
    range, such as `few_dense`, for the contexts at which that holds for all of them.
  }];
}

def OffloadExperts : ModulePass<"offload-experts"> {
  let summary = "Places the routed experts in the host's memory";
  let description = [{
    It runs only with `--offload experts`, and expects split graphs whose shared experts are apart. It leaves each
    layer's routed experts with a routing that makes them read the GPU's pool.

    In a graph for over 128 tokens that gives an expert over 16 on average, the missing experts are streamed to the
    GPU. In the others they are also outlined into a graph for the host, with the CPU's kernels and in f32. The sums
    that follow the experts move before the wait, so that the shared experts run beside the host.

    ```text
    add(combine(experts(x, r)), shared(x))  ->  held = start @host(x, r); wait(experts(x, held)) residual(shared(x))
                                            or  held = stream(r);      combine(experts(x, held)) residual(shared(x))
    ```
  }];
}

def ExpandPrompts : ModulePass<"expand-prompts"> {
  let summary = "Expands the latent cache on the fly where that makes prefill cheaper";
  let description = [{
    It expects absorbed attention in split graphs. It acts on CUDA only, in graphs for more than 128 tokens, and only
    where expanding saves multiplications. It leaves attention alone whose cache has a policy of its own, such as a
    window, or that has an operand or an attribute which `model.expanding_attention` lacks.

    It leaves the absorbed form to the decoding sequences. Prompt chunks expand the cached latents into keys and values,
    a piece at a time. The cache does not change.

    ```text
    absorbed(q)  ->  expanding_attention(q, history) decoded(absorbed(decode_rows(q)))
    ```
  }];
}

def Fuse : ModulePass<"fuse"> {
  let summary = "Attaches small steps to the kernels around them";
  let description = [{
    It expects split graphs, and does not change the weights.

    | Rewrite | Where |
    | --- | --- |
    | `add(r, linear(x))` to `linear(x) residual(r)`, and the same for `combine` | everywhere |
    | `linear(norm(x))` to `linear(x) norm` | CUDA: routers and matvecs |
    | `combine(linear(x) experts)` to `linear(x) experts combined` | CUDA: matvecs |
    | `linear(attention(q))` to `linear(attention(q) unmerged)` | CUDA: graphs for one token with a `max_context` |

    A matvec is a linear whose whole input fits in shared memory. It takes one token, or two unless it is of large
    experts, or four where it is small.
    These rewrites make each of its blocks repeat a little work, which costs less than a launch.
  }];
}

def RoundActivations : ModulePass<"round-activations"> {
  let summary = "Rounds the inputs of FP8 linears to FP8, in graphs for more than 16 tokens";
  let description = [{
    It runs only with `--activations fp8`, on split graphs. A linear qualifies where its weight is FP8, and both K and
    the group are multiples of 128. The head does not. Each row, or each head of a row, gets one scale.

    ```text
    linear(x)  ->  linear(convert(x) : tensor<?xKxf32, #model.encoding<fp8, group = K>>)
    ```
  }];
}

def LowerToPlan : ModulePass<"lower-to-plan"> {
  let summary = "Turns each graph into buffers and launches of specialised kernels";
  let description = [{
    It expects graphs with `max_tokens` and selected kernels, and on CUDA assigned precision. It leaves a `plan.program`
    for each graph, and no graph. Equal kernels and equal packed weights are declared once, and caches of one policy
    form a group. Slices and reshapes become offsets and strides. A value whose only use is a concatenation or a cache
    is written straight to its place, and a collective works in place.

    ```text
    append(concat(norm(a), rope(b)))  ->  launch @norm writes(output = %cache)
                                          launch @rope writes(output = %cache + 1024)
    ```

    The pass picks kernels for each op. On CUDA it then picks their tiles, from the shapes or from tuning.

    | Op | CUDA | CPU |
    | --- | --- | --- |
    | a linear of one token, or most of those in `pair` and `handful` | `matvec`, or `matmul` if the input is too wide | `cpu_linear`, after `round_to_bytes` if it is tiled, 4-bit and `fast` |
    | a linear of more | `matmul`; on `sm_90`, `hopper_matmul` for many rows, then `sum_splits` if it splits K | the same |
    | a `precise` linear | `router`, or `mma_router` in steps of over 128 tokens | `cpu_linear` |
    | attention of decodes and short chunks | split-KV `attention`, then a merge; a `schedule` comes first in steps of several tokens | `cpu_attention`; in `fast`, `latent_attention` for 8 or more heads on one cached row without a window, split and merged for up to 8 tokens |
    | attention of prompt chunks | `attention`, with `wgmma` on `sm_90` where the widths suit it | the same |
    | `route` | `route`, then `sort` to group the tokens by expert; `matvec` routes by itself | `route`, `sort` |
    | `start`, `wait` | `copy` and `start`; `wait` and `collect` | |
    | `embed`, `convert`, `pad`, `output_rows` | `copy` | `copy` |
    | `add`, `swiglu` | `pairwise` | `pairwise` |
    | `norm`, `rope`, `scale`, `permute`, `combine`, `sample` | the template of that name. `rope` also takes a norm of narrow heads before it | the template of that name |
  }];
}

def MergeLaunches : ModulePass<"merge-launches"> {
  let summary = "Lets neighbouring launches share a grid";
  let description = [{
    It expects programs, and acts on CUDA only. It leaves neighbouring launches in a `plan.together`, where none depends
    on another and their thread counts agree. No group spans a collective. It takes only `copy`, `norm`, `rope`,
    `pairwise` and `matvec`, because each part gets the registers and shared memory of the largest.

    ```text
    launch @rope; launch @norm; launch @rope_1  ->  together { launch @rope; launch @norm; launch @rope_1 }
    ```
  }];
}

def PlanMemory : ModulePass<"plan-memory"> {
  let summary = "Places the weights, and the buffers so that they reuse memory";
  let description = [{
    It expects programs whose launches are final. It leaves an offset on every weight and buffer, each a multiple of
    256. Weights lie end to end, a host's apart from the others. A buffer lives from its first launch to its last, and a `plan.together` or a loop
    counts as one moment. The largest buffers are placed first, each at the lowest offset that is free for its whole
    life.

    ```text
    a -> b -> c, 4096 bytes each  ->  a at 0, b at 4096, c at 0
    ```
  }];
}

#endif
