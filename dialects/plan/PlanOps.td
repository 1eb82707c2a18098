// The plan dialect: buffers with offsets, and launches.
#ifndef MLAC_PLAN_OPS_TD
#define MLAC_PLAN_OPS_TD

include "dialects/model/ModelBase.td"
include "dialects/plan/PlanEnums.td"
include "mlir/IR/SymbolInterfaces.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Plan_Dialect : Dialect {
  let name = "plan";
  let cppNamespace = "::mlac::plan";
  let summary = "The launches of a step, and the memory that they use";
  let description = [{
    A module declares packed weights and kernels, and holds programs that launch them. The runtime executes a program
    without knowing the model. Weights and buffers have no `at OFFSET` until `plan-memory` has run.

    ```mlir
    plan.kernel @sample = "sample" {width = 1024, input = #plan.rows<f32, stride = 1024, head_stride = 0, align = 8>}
    plan.program @token max_tokens 1 {
      %logits = plan.result logits width 1024
      %next = plan.result next_tokens width 1
      plan.launch @sample [] blocks(outputs) reads(input = %logits) writes(output = %next)
    }
    ```
  }];
  let dependentDialects = ["::mlac::model::ModelDialect"];
  let useDefaultAttributePrinterParser = 1;
  let useDefaultTypePrinterParser = 1;
}

class Plan_Op<string mnemonic, list<Trait> traits = []> : Op<Plan_Dialect, mnemonic, traits>;

def Plan_Bytes : ConfinedAttr<I64Attr, [IntNonNegative, IntMaxValue<0x10000000000000>]> { let returnType = "int64_t"; }

def Plan_PointerType : TypeDef<Plan_Dialect, "Pointer"> {
  let mnemonic = "pointer";
  let summary = "an address on the device";
  let description = [{
    A pointer has no shape. A kernel's constants say what lies behind it.
  }];
}

def Plan_RowsAttr : AttrDef<Plan_Dialect, "Rows"> {
  let mnemonic = "rows";
  let summary = "How a kernel finds the rows of an activation behind a pointer";
  let description = [{
    Entry i of a head of a token is element `token * stride + head * head_stride + i`. Each head starts at a multiple
    of `align` elements. In a cache, the token's slot in the cache's `group` stands for the token.

    ```mlir
    #plan.rows<bf16, stride = 3648, head_stride = 192, align = 8>
    ```
  }];
  let parameters = (ins "::mlir::Type":$element, "int64_t":$stride, "int64_t":$head_stride, "int64_t":$align,
                        DefaultValuedParameter<"int64_t", "-1">:$group);
  let assemblyFormat = "`<` $element `,` struct($stride, $head_stride, $align, $group) `>`";
  let genVerifyDecl = 1;
}

def Plan_ShortChunksAttr : AttrDef<Plan_Dialect, "ShortChunks"> {
  let mnemonic = "short_chunks";
  let summary = "Which sequences of several tokens a program decodes, with their contexts split over blocks";
  let description = [{
    Such a chunk has up to `tokens` tokens, and at least `depth` cached ones for each of them. A step's decodes, those
    of one token first, take up to `rows` rows together. All other sequences are prompt chunks.

    ```mlir
    #plan.short_chunks<rows = 1024, tokens = 512, depth = 2>
    ```
  }];
  let parameters = (ins "int64_t":$rows, "int64_t":$tokens, "int64_t":$depth);
  let assemblyFormat = "`<` struct(params) `>`";
}

def Plan_WeightOp : Plan_Op<"weight", [Symbol, IsolatedFromAbove, SingleBlock, NoRegionArguments, HasParent<"::mlir::ModuleOp">]> {
  let summary = "A weight as it lies in the packed file";
  let description = [{
    The region says how it follows from the checkpoint. `plain` is row-major; `fragments` is the order in which a
    warp's tensor cores take it; `strips` is the order of the CPU's vectors. A `host` weight stays in the memory of a
    GPU's host, and has a file of its own.

    ```mlir
    plan.weight @lm_head.packed fragments at 4096 {
      %0 = model.weight.load @lm_head.weight : tensor<102400x2048xf16>
      plan.yield %0 : tensor<102400x2048xf16>
    }
    ```
  }];
  let arguments = (ins SymbolNameAttr:$sym_name, Plan_Layout:$layout, OptionalAttr<Plan_Bytes>:$offset, UnitAttr:$host);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "$sym_name $layout (`host` $host^)? (`at` $offset^)? attr-dict-with-keyword $region";
  let hasRegionVerifier = 1;
  let extraClassDeclaration = [{
    ::mlir::Value getValue();
    int64_t getBytes();
  }];
}

def Plan_YieldOp : Plan_Op<"yield", [Terminator, HasParent<"WeightOp">]> {
  let summary = "Ends a `plan.weight`";
  let description = [{
    Its operand is the value that is packed.
  }];
  let arguments = (ins Model_Weight:$value);
  let assemblyFormat = "$value attr-dict `:` type($value)";
}

def Plan_KernelOp : Plan_Op<"kernel", [Symbol, HasParent<"::mlir::ModuleOp">]> {
  let summary = "A template, with the constants that specialise it";
  let description = [{
    The template and its constants are those of a spec in `abi/`, with names in snake case. Each constant must be given,
    apart from those that the spec makes optional. The kernel's name becomes source code, so it must be a lower-case
    identifier.

    An optional attribute `work` serves only benchmarks and profiles. It gives the `op` that the kernel comes from, its
    `row_bytes` and `row_operations` for each of its `rows`, and for attention the `key_bytes` of a cached token and the
    `pair_operations` of a query and a key.

    ```mlir
    plan.kernel @sample = "sample" {width = 1024, input = #plan.rows<f32, stride = 1024, head_stride = 0, align = 8>}
    ```
  }];
  let arguments = (ins SymbolNameAttr:$sym_name, StrAttr:$kind, DictionaryAttr:$constants);
  let assemblyFormat = "$sym_name `=` $kind $constants attr-dict-with-keyword";
  let hasVerifier = 1;
}

def Plan_ExpertsOp : Plan_Op<"experts", [Symbol, HasParent<"::mlir::ModuleOp">, DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let summary = "One layer's routed experts, which lie in the host's memory";
  let description = [{
    An expert is a matrix of each of the `stacks`, which are `host` weights in `strips`. A token `picks` so many. The
    runtime copies some experts to a pool on the GPU, where each stack's `repack` kernel turns them into `fragments`.
    Layers with the same kernels and sizes share a pool.

    ```mlir
    plan.experts @layer stacks [@gate_and_up, @down] repack [@repack, @repack_1] picks 6
    ```
  }];
  let arguments = (ins SymbolNameAttr:$sym_name, FlatSymbolRefArrayAttr:$stacks, FlatSymbolRefArrayAttr:$repack,
                       Model_Count:$picks);
  let assemblyFormat = "$sym_name `stacks` $stacks `repack` $repack `picks` $picks attr-dict";
}

def Plan_ProgramOp : Plan_Op<"program", [Symbol, IsolatedFromAbove, SingleBlock, NoRegionArguments, NoTerminator,
                                         HasParent<"::mlir::ModuleOp">, DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let summary = "The launches for steps up to a size";
  let description = [{
    A step runs the first program that admits it, by `max_tokens` and an optional `max_context`. `short_chunks` says
    which sequences of several tokens take split-KV attention. The `draft` programs are an entry point of their own.

    A `host` program computes a `plan.experts` on the CPU, when a launch `starts` it. In its grids, `outputs` counts the
    slots whose experts the GPU does not hold, and `sequences` those experts.
  }];
  let arguments = (ins SymbolNameAttr:$sym_name, Model_Count:$max_tokens, OptionalAttr<Model_Count>:$max_context,
                       OptionalAttr<Plan_ShortChunksAttr>:$short_chunks, UnitAttr:$draft,
                       OptionalAttr<FlatSymbolRefAttr>:$host);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    $sym_name (`draft` $draft^)? (`host` $host^)? `max_tokens` $max_tokens (`max_context` $max_context^)?
    (`short_chunks` `` $short_chunks^)? attr-dict-with-keyword $region
  }];
  let hasRegionVerifier = 1;
}

class Plan_PointerOp<string mnemonic, list<Trait> traits = []>
    : Plan_Op<mnemonic, !listconcat([HasParent<"ProgramOp">], traits)> {
  let results = (outs Plan_PointerType:$pointer);
}

def Plan_BufferOp : Plan_PointerOp<"buffer"> {
  let summary = "Points to scratch memory for one value";
  let description = [{
    `plan-memory` gives the buffer its offset.

    ```mlir
    %x = plan.buffer 8192 bytes at 0
    ```
  }];
  let arguments = (ins Plan_Bytes:$bytes, OptionalAttr<Plan_Bytes>:$offset);
  let assemblyFormat = "$bytes `bytes` (`at` $offset^)? attr-dict";
}

def Plan_CacheOp : Plan_PointerOp<"cache"> {
  let summary = "Points to one KV cache";
  let description = [{
    The size and the offset are for one row of the cache's `group`, whose caches share their pages. A group has a row
    for `every` so many tokens, by default for each. It keeps the last `window` rows of a sequence, by default all.
    Groups are numbered from 0 without gaps, and those that keep all rows come first.

    ```mlir
    %cache = plan.cache "model.layers.3.self_attn" 2048 bytes at 4096 group 1 window 4096
    ```
  }];
  let arguments = (ins StrAttr:$name, Plan_Bytes:$bytes, Plan_Bytes:$offset, DefaultValuedAttr<Model_Offset, "0">:$group,
                       DefaultValuedAttr<Model_Count, "1">:$tokens_per_row, DefaultValuedAttr<Model_Offset, "0">:$window);
  let assemblyFormat = [{
    $name $bytes `bytes` `at` $offset (`group` $group^)? (`every` $tokens_per_row^)? (`window` $window^)? attr-dict
  }];
}

def Plan_ResultOp : Plan_PointerOp<"result"> {
  let summary = "Points to one of a step's results";
  let description = [{
    The runtime reads `width` values there for each output row. The results are `logits` and `next_tokens`.

    A model with a draft also has `states`, with `width` values of f32 for each token. Before a draft's step the runtime
    copies the rows that it needs to `earlier_states`.
  }];
  let arguments = (ins Plan_ResultKind:$kind, Model_Count:$width);
  let assemblyFormat = "$kind `width` $width attr-dict";
}

def Plan_AddressOp : Plan_PointerOp<"address", [Pure, DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let summary = "Points to a packed weight";
  let description = [{
    No launch may write to it.

    ```mlir
    %w = plan.address @lm_head.packed
    ```
  }];
  let arguments = (ins FlatSymbolRefAttr:$weight);
  let assemblyFormat = "$weight attr-dict";
}

def Plan_PoolOp : Plan_PointerOp<"pool", [Pure, DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let summary = "Points to the GPU's pool of matrices for one stack of a `plan.experts`";
  let description = [{
    The runtime sizes and fills the pool, and `plan.places` says where each expert is.

    ```mlir
    %down = plan.pool @layer stack 1
    ```
  }];
  let arguments = (ins FlatSymbolRefAttr:$experts, Model_Offset:$stack);
  let assemblyFormat = "$experts `stack` $stack attr-dict";
}

def Plan_PlacesOp : Plan_PointerOp<"places", [Pure, DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let summary = "Points to the places of a `plan.experts` in the GPU's pool";
  let description = [{
    Each expert has an int32, which is 2^30 if the GPU does not hold it. Each device has a copy, and they change only
    between steps.
  }];
  let arguments = (ins FlatSymbolRefAttr:$experts);
  let assemblyFormat = "$experts attr-dict";
}

def Plan_MailboxOp : Plan_PointerOp<"mailbox"> {
  let summary = "Points to pinned memory that a GPU and its host both use";
  let description = [{
    The flags of the hand-over lie at 0, and the routing at 256.

    ```mlir
    %x = plan.mailbox 8192 bytes at 512
    ```
  }];
  let arguments = (ins Plan_Bytes:$bytes, Plan_Bytes:$offset);
  let assemblyFormat = "$bytes `bytes` `at` $offset attr-dict";
}

def Plan_OffsetOp : Plan_PointerOp<"offset", [Pure]> {
  let summary = "Points some bytes past another pointer";
  let description = [{
    In a cache, the bytes count within each row.

    ```mlir
    %values = plan.offset %cache + 1024
    ```
  }];
  let arguments = (ins Plan_PointerType:$base, Plan_Bytes:$bytes);
  let assemblyFormat = "$base `+` $bytes attr-dict";
  let hasVerifier = 1;
}

def Plan_LaunchOp : Plan_Op<"launch", [AttrSizedOperandSegments, ParentOneOf<["ProgramOp", "TogetherOp", "ForPiecesOp"]>]> {
  let summary = "Runs a kernel";
  let description = [{
    The launch names its kernel, the checkpoint's layers that it computes, and the pointers that the kernel's spec uses.
    `blocks` lists affine expressions of the sizes below, and the grid is the least of them. A launch with no blocks is
    skipped.

    | Size | Counts |
    | --- | --- |
    | `tokens` | the step's tokens |
    | `sequences` | its sequences |
    | `decodes` | its sequences that decode one token |
    | `decode_rows` | the tokens of those, and of its short chunks |
    | `outputs` | the rows that need logits |
    | `processors` | the GPU's SMs, or the CPU's threads |
    | `piece_pages` | the pages in this turn of a `plan.for_pieces` |

    For a linear of experts, `routed_matrices` says how many matrices of its `weights` the routing picks from, and
    `picks` how many it takes for one token. They serve only the count of bytes that a step reads.

    A launch of the template `start` names the host's program that it `starts`, which runs until a launch of `wait`.
    Before a launch that `streams` a `plan.experts`, the runtime brings all of those to the pool.

    ```mlir
    plan.launch @norm_0 ["model.norm"] blocks(tokens ceildiv 4) reads(input = %x, norm = %w) writes(output = %y)
    ```
  }];
  let arguments = (ins FlatSymbolRefAttr:$kernel, StrArrayAttr:$layers, AffineMapAttr:$blocks,
                       Variadic<Plan_PointerType>:$reads, StrArrayAttr:$read_names,
                       Variadic<Plan_PointerType>:$writes, StrArrayAttr:$write_names,
                       OptionalAttr<Model_Count>:$routed_matrices, OptionalAttr<Model_Count>:$picks,
                       OptionalAttr<FlatSymbolRefAttr>:$starts, OptionalAttr<FlatSymbolRefAttr>:$streams);
  let assemblyFormat = [{
    $kernel $layers `blocks` `` custom<Blocks>($blocks) `reads` `` custom<NamedPointers>($reads, $read_names)
    `writes` `` custom<NamedPointers>($writes, $write_names) (`starts` $starts^)? (`streams` $streams^)? attr-dict
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    /// The name of each operand: the reads, then the writes.
    ::llvm::SmallVector<::llvm::StringRef> getPointerNames();
  }];
}

def Plan_AllReduceOp : Plan_Op<"all_reduce", [HasParent<"ProgramOp">]> {
  let summary = "Replaces rows of f32 with their sum over the ranks";
  let description = [{
    `rows` is an expression of the step's sizes, as a launch's `blocks` is. `stride` counts bytes.

    ```mlir
    plan.all_reduce %x rows(tokens) stride 8192
    ```
  }];
  let arguments = (ins Plan_PointerType:$pointer, AffineMapAttr:$rows, Model_Count:$stride);
  let assemblyFormat = "$pointer `rows` `` custom<Blocks>($rows) `stride` $stride attr-dict";
  let hasVerifier = 1;
}

def Plan_AllGatherOp : Plan_Op<"all_gather", [HasParent<"ProgramOp">]> {
  let summary = "Completes rows that each start with this rank's part";
  let description = [{
    Afterwards a row holds every rank's part, in the order of the ranks. `stride` and `parts` count bytes.

    ```mlir
    plan.all_gather %logits rows(outputs) stride 1204 parts [416, 416, 372]
    ```
  }];
  let arguments = (ins Plan_PointerType:$pointer, AffineMapAttr:$rows, Model_Count:$stride, DenseI64ArrayAttr:$parts);
  let assemblyFormat = "$pointer `rows` `` custom<Blocks>($rows) `stride` $stride `parts` $parts attr-dict";
  let hasVerifier = 1;
}

def Plan_TogetherOp : Plan_Op<"together", [SingleBlock, NoRegionArguments, NoTerminator, HasParent<"ProgramOp">]> {
  let summary = "Runs several launches as one grid";
  let description = [{
    The launches do not depend on each other, and have equal numbers of threads. Each runs on its own blocks.
  }];
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "attr-dict-with-keyword $region";
  let hasRegionVerifier = 1;
}

def Plan_ForPiecesOp : Plan_Op<"for_pieces", [SingleBlock, NoRegionArguments, NoTerminator, HasParent<"ProgramOp">]> {
  let summary = "Runs its launches for each piece of the prompt chunks' contexts";
  let description = [{
    The contexts' pages in the first cache group form one list, and a piece is the next `pages` of it. So scratch memory
    does not grow with the context. A step without prompt chunks skips the loop.
  }];
  let arguments = (ins Model_Count:$pages);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "`of` $pages `pages` attr-dict-with-keyword $region";
  let hasRegionVerifier = 1;
}

#endif
