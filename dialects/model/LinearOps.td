// Matrix products, before and after kernel selection.
#ifndef MLAC_LINEAR_OPS_TD
#define MLAC_LINEAR_OPS_TD

include "dialects/model/Interfaces.td"

// `shard` runs before `select-kernels`, whose rules are for the shape on a rank. So only `model.linear` is ever cut.
class Model_AnyLinearOp<string mnemonic, Model_Sharding sharding = Model_Unsplit>
    : Model_StepOp<mnemonic, Model_SameRows, sharding, Model_LinearPrecision,
                   [Pure, AttrSizedOperandSegments, Model_AnyLinear]> {
  let arguments = (ins
    StrArrayAttr:$layers, Model_Activation:$input, Model_Weight:$weight, Optional<Model_RoutingType>:$routing,
    Optional<Model_Vector>:$bias, Optional<Model_Vector>:$norm, Optional<Model_Activation>:$residual,
    OptionalAttr<F32Attr>:$epsilon, UnitAttr:$gated, OptionalAttr<Model_Limit>:$limit, UnitAttr:$combined,
    UnitAttr:$precise, OptionalAttr<StrAttr>:$reason);
  let results = (outs Model_Activation:$output);
  let assemblyFormat = [{
    $layers $input `,` $weight
    (`experts` `(` $routing^ `:` qualified(type($routing)) `)`)?
    (`norm` `(` $norm^ `:` type($norm) `)`)?
    (`bias` `(` $bias^ `:` type($bias) `)`)?
    (`gated` $gated^)? (`limit` $limit^)? (`combined` $combined^)?
    (`residual` `(` $residual^ `:` type($residual) `)`)?
    (`precise` $precise^)?
    attr-dict `:` type($input) `,` type($weight) `->` type($output)
  }];
  let hasVerifier = 1;
}

def Model_LinearOp : Model_AnyLinearOp<"linear", Model_OwnSharding> {
  let summary = "Multiplies each row by a matrix";
  let description = [{
    The op starts with the names of the checkpoint's layers that it computes. Before `select-kernels` it takes any
    weight, and afterwards only an unquantised or `int8` one. It has three forms:

    | Form | Input | Weight | Output |
    | --- | --- | --- | --- |
    | plain | `[?, K]` | `[N, K]` | `[?, N]` |
    | for each head | `[?, H, K]` | `[H, N, K]` | `[?, H, N]` |
    | `experts(%routing)` | `[?, K]` or `[?, slots, K]` | `[E, N, K]` | `[?, slots, N]` |

    Clauses attach further steps, which apply in this order:

    | Clause | Step | Needs |
    | --- | --- | --- |
    | `norm(%w)`, with `epsilon` | takes the RMS norm of the input | an input without heads |
    | `bias(%b)` | adds a vector to the product | the plain form |
    | `gated` | turns neighbouring outputs (g, u) into `silu(g) * u`, which halves N | an even N |
    | `limit L` | clamps g and u first, as `model.swiglu` does | `gated` |
    | `combined` | does the work of `model.combine` | experts with an input for each slot, and no gate |
    | `residual(%r)` | adds an activation | an output without heads |

    A `precise` linear keeps its operands in f32, as a router needs. It takes one unquantised matrix, and no clause but
    `norm`.

    ```mlir
    %y = model.linear ["mlp.up_proj"] %x, %w : tensor<?x2048xf32>, tensor<10944x2048xf16> -> tensor<?x10944xf32>
    ```
  }];
}

def Model_MarlinLinearOp : Model_AnyLinearOp<"marlin_linear"> {
  let summary = "A quantised linear whose shape meets the Marlin rule";
  let description = [{
    It has the forms and clauses of `model.linear`. `select-kernels` makes it on CUDA, and states the rule.
  }];
}

def Model_TiledLinearOp : Model_AnyLinearOp<"tiled_linear"> {
  let summary = "A quantised linear whose shape fills the CPU's tiles";
  let description = [{
    It has the forms and clauses of `model.linear`. `select-kernels` makes it on the CPU, and states the rule.
  }];
}

def Model_FallbackLinearOp : Model_AnyLinearOp<"fallback_linear"> {
  let summary = "A quantised linear of any shape";
  let description = [{
    It has the forms and clauses of `model.linear`. Its `reason` says why it has no faster kernel.
  }];
}

def Model_ChoiceOp : Model_Op<"choice", [HasParent<"::mlir::ModuleOp">]> {
  let summary = "Records the kernel that one of the checkpoint's linears got, and why";
  let description = [{
    It keeps the linear's own shape through fusion and lowering, and becomes a row of the report. In a sharded
    module that is the shape on a rank, and `shares` says how much of the dimension that was cut each rank has.

    ```mlir
    model.choice "mlp.down_proj" k 10944 n 2048 group 64 -> fallback "K = 10944 is not divisible by 128"
    ```
  }];
  let arguments = (ins StrAttr:$layer, Model_Count:$k, Model_Count:$n, OptionalAttr<Model_Count>:$group,
                       Model_KernelKind:$kernel, StrAttr:$reason, OptionalAttr<DenseI64ArrayAttr>:$shares);
  let assemblyFormat = "$layer `k` $k `n` $n (`group` $group^)? (`shares` $shares^)? `->` $kernel $reason attr-dict";
}

#endif
