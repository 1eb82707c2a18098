// Matrix products, before and after kernel selection.
#ifndef MLAC_LINEAR_OPS_TD
#define MLAC_LINEAR_OPS_TD

include "dialects/model/ModelBase.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Model_AnyLinear : OpInterface<"AnyLinear"> {
  let cppNamespace = "::mlac::model";
  let description = "A linear, whichever kernel it has been given. `model.linear` describes the operands.";
  let methods = [
    InterfaceMethod<"", "::mlir::TypedValue<::mlir::RankedTensorType>", "getInput">,
    InterfaceMethod<"", "::mlir::TypedValue<::mlir::RankedTensorType>", "getWeight">,
    InterfaceMethod<"", "::mlir::TypedValue<::mlac::model::RoutingType>", "getRouting">,
    InterfaceMethod<"", "::mlir::TypedValue<::mlir::RankedTensorType>", "getBias">,
    InterfaceMethod<"", "::mlir::TypedValue<::mlir::RankedTensorType>", "getNorm">,
    InterfaceMethod<"", "::mlir::TypedValue<::mlir::RankedTensorType>", "getResidual">,
    InterfaceMethod<"", "::mlir::TypedValue<::mlir::RankedTensorType>", "getOutput">,
    InterfaceMethod<"", "::mlir::ArrayAttr", "getLayers">,
    InterfaceMethod<"", "::mlir::FloatAttr", "getEpsilonAttr">,
    InterfaceMethod<"", "::mlir::StringAttr", "getReasonAttr">,
    InterfaceMethod<"", "bool", "getGated">,
    InterfaceMethod<"", "bool", "getCombined">,
    InterfaceMethod<"", "bool", "getPrecise">,
  ];
}

class Model_AnyLinearOp<string mnemonic> : Model_Op<mnemonic, [Pure, AttrSizedOperandSegments, Model_AnyLinear]> {
  let arguments = (ins
    StrArrayAttr:$layers, Model_Activation:$input, Model_Weight:$weight, Optional<Model_RoutingType>:$routing,
    Optional<Model_Vector>:$bias, Optional<Model_Vector>:$norm, Optional<Model_Activation>:$residual,
    OptionalAttr<F32Attr>:$epsilon, UnitAttr:$gated, UnitAttr:$combined, UnitAttr:$precise,
    OptionalAttr<StrAttr>:$reason);
  let results = (outs Model_Activation:$output);
  let assemblyFormat = [{
    $layers $input `,` $weight
    (`experts` `(` $routing^ `:` qualified(type($routing)) `)`)?
    (`norm` `(` $norm^ `:` type($norm) `)`)?
    (`bias` `(` $bias^ `:` type($bias) `)`)?
    (`gated` $gated^)? (`combined` $combined^)?
    (`residual` `(` $residual^ `:` type($residual) `)`)?
    (`precise` $precise^)?
    attr-dict `:` type($input) `,` type($weight) `->` type($output)
  }];
  let hasVerifier = 1;
}

def Model_LinearOp : Model_AnyLinearOp<"linear"> {
  let summary = "Multiplies each row by a matrix";
  let description = [{
    `layers` names the checkpoint's linears that the op computes. It has three forms:

    | Form | Input | Weight | Output |
    | --- | --- | --- | --- |
    | plain | `[?, K]` | `[N, K]` | `[?, N]` |
    | for each head | `[?, H, K]` | `[H, N, K]` | `[?, H, N]` |
    | `experts` | `[?, K]` or `[?, slots, K]` | `[E, N, K]` | `[?, slots, N]` |

    Passes attach further steps, which apply in the order of the syntax: an RMS `norm` of the input, with
    `epsilon`; after the product, `bias`; `gated`, which turns each pair of outputs (g, u) into silu(g) * u;
    `combined`, which does the work of `model.combine`; and a `residual` sum.

    A `precise` linear keeps its operands in f32, as a router needs.

    ```mlir
    %y = model.linear ["mlp.up_proj"] %x, %w : tensor<?x2048xf32>, tensor<10944x2048xf16> -> tensor<?x10944xf32>
    ```
  }];
}

def Model_MarlinLinearOp : Model_AnyLinearOp<"marlin_linear"> {
  let summary = "A quantised linear whose shape meets the Marlin rule";
}

def Model_TiledLinearOp : Model_AnyLinearOp<"tiled_linear"> {
  let summary = "A quantised linear whose shape fills the CPU's tiles";
}

def Model_FallbackLinearOp : Model_AnyLinearOp<"fallback_linear"> {
  let summary = "A quantised linear of any shape; `reason` says why it has no faster kernel";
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
