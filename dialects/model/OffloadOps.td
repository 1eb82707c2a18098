// Routed experts that lie in the host's memory. `offload-experts` makes these ops.
#ifndef MLAC_OFFLOAD_OPS_TD
#define MLAC_OFFLOAD_OPS_TD

include "dialects/model/Interfaces.td"
include "mlir/IR/SymbolInterfaces.td"

def Model_StartOp
    : Model_StepOp<"start", Model_TokenRows, Model_Unsplit, Model_MayRound,
                   [AllTypesMatch<["routing", "held"]>, DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let summary = "Has the host compute the experts that the GPU does not hold";
  let description = [{
    The `host` graph gets the input and the routing, and runs beside the ops that follow, up to the `model.wait`. The
    result is the same routing, for the GPU. A linear that takes it reads its weight from the GPU's pool, and leaves the
    slots of all other experts undefined.

    ```mlir
    %held = model.start @experts %x, %routing : tensor<?x64xbf16>, !model.routing<6 of 64>
    ```
  }];
  let arguments = (ins FlatSymbolRefAttr:$graph, Model_Activation:$input, Model_RoutingType:$routing);
  let results = (outs Model_RoutingType:$held);
  let assemblyFormat = "$graph $input `,` $routing attr-dict `:` type($input) `,` qualified(type($routing))";
}

def Model_WaitOp : Model_ActivationOp<"wait", Model_TokenRows, Model_Unsplit, Model_FullResult> {
  let summary = "Waits for the host, and sums each token's experts";
  let description = [{
    This is `model.combine` for the routing of a `model.start`. A slot comes from the input if the GPU holds its expert,
    and otherwise from the host's reply.

    ```mlir
    %y = model.wait %slots, %held : tensor<?x6x64xbf16>, !model.routing<6 of 64> -> tensor<?x64xf32>
    ```
  }];
  let arguments = (ins Model_Activation:$input, Model_RoutingType:$routing, Optional<Model_Activation>:$residual);
  let assemblyFormat = [{
    $input `,` $routing (`residual` `(` $residual^ `:` type($residual) `)`)? attr-dict
    `:` type($input) `,` qualified(type($routing)) `->` type($result)
  }];
}

def Model_StreamOp
    : Model_StepOp<"stream", Model_TokenRows, Model_Unsplit, Model_MayRound, [AllTypesMatch<["routing", "held"]>]> {
  let summary = "Brings the experts that the GPU does not hold from the host";
  let description = [{
    The result is the same routing. A linear that takes it reads its weight from the GPU's pool, which then has all of
    the layer's experts.

    ```mlir
    %held = model.stream %routing : !model.routing<6 of 64>
    ```
  }];
  let arguments = (ins Model_RoutingType:$routing);
  let results = (outs Model_RoutingType:$held);
  let assemblyFormat = "$routing attr-dict `:` qualified(type($routing))";
}

def Model_ReceiveOp
    : Model_StepOp<"receive", Model_TokenRows, Model_Unsplit, Model_FullResult, [HasParent<"GraphOp">]> {
  let summary = "Begins a host's graph";
  let description = [{
    It gives the operands of the `model.start`, with the input in f32. A linear that takes the routing leaves the slots
    of the experts that the GPU holds undefined.

    ```mlir
    %x, %routing = model.receive : tensor<?x64xf32>, !model.routing<6 of 64>
    ```
  }];
  let results = (outs Model_Activation:$input, Model_RoutingType:$routing);
  let assemblyFormat = "attr-dict `:` type($input) `,` qualified(type($routing))";
  let hasVerifier = 1;
}

def Model_ReplyOp
    : Model_StepOp<"reply", Model_TokenRows, Model_Unsplit, Model_FullOperands, [Terminator, HasParent<"GraphOp">]> {
  let summary = "Ends a host's graph";
  let description = [{
    It returns a row of f32 for each of a token's slots.
  }];
  let arguments = (ins Model_Activation:$slots);
  let assemblyFormat = "$slots attr-dict `:` type($slots)";
  let hasVerifier = 1;
}

#endif
