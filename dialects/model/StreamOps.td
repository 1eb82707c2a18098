// Hyper-connections. The residual is N streams, which are an activation's heads.
#ifndef MLAC_STREAM_OPS_TD
#define MLAC_STREAM_OPS_TD

include "dialects/model/Interfaces.td"

class Model_StreamOp<string mnemonic> : Model_ActivationOp<mnemonic, Model_SameRows, Model_Unsplit, Model_AllFull>;

def Model_JoinStreamsOp : Model_StreamOp<"join_streams"> {
  let summary = "Sums the residual streams into a branch's input";
  let description = [{
    Stream j counts `sigmoid(logits[j] * scale[0] + base[j]) + epsilon` times. Further logits, scales and bases are those
    of `model.stream_mixture`.

    ```mlir
    %x = model.join_streams %streams, %logits, %scale, %base epsilon 1.0e-6
        : tensor<?x4x64xf32>, tensor<?x24xf32>, tensor<3xf32>, tensor<24xf32> -> tensor<?x64xf32>
    ```
  }];
  let arguments = (ins Model_Activation:$streams, Model_Activation:$logits, Model_Vector:$scale, Model_Vector:$base,
                       F32Attr:$epsilon);
  let assemblyFormat = [{
    $streams `,` $logits `,` $scale `,` $base `epsilon` $epsilon attr-dict
    `:` type($streams) `,` type($logits) `,` type($scale) `,` type($base) `->` type($result)
  }];
}

def Model_StreamMixtureOp : Model_StreamOp<"stream_mixture"> {
  let summary = "Works out how the streams and a branch's result make the next streams";
  let description = [{
    The logits are three runs, of N, N and N x N. Each is multiplied by its entry of `scale`, and gets `base` added. The
    first is for `model.join_streams`. Call the second b, and the third, by rows, C.

    M is the softmax of each row of C, plus epsilon. Its columns are divided by their sums plus epsilon. Then its rows and
    columns are, `iterations - 1` times (Sinkhorn). Head k of the result is column k of M, and then `2 sigmoid(b[k])`.

    ```mlir
    %mixture = model.stream_mixture %logits, %scale, %base iterations 20 epsilon 1.0e-6
        : tensor<?x24xf32>, tensor<3xf32>, tensor<24xf32> -> tensor<?x4x5xf32>
    ```
  }];
  let arguments = (ins Model_Activation:$logits, Model_Vector:$scale, Model_Vector:$base, Model_Count:$iterations,
                       F32Attr:$epsilon);
  let assemblyFormat = [{
    $logits `,` $scale `,` $base `iterations` $iterations `epsilon` $epsilon attr-dict
    `:` type($logits) `,` type($scale) `,` type($base) `->` type($result)
  }];
  let extraClassDeclaration = [{
    /// A GPU's thread keeps a row of M in its registers.
    static constexpr int64_t kMaxStreams = 8;
  }];
}

def Model_MixStreamsOp : Model_StreamOp<"mix_streams"> {
  let summary = "Makes the next residual streams";
  let description = [{
    Stream k of the result is the sum of the N streams and the branch, weighed by head k of the mixture.

    ```mlir
    %next = model.mix_streams %streams, %branch, %mixture
        : tensor<?x4x64xf32>, tensor<?x64xf32>, tensor<?x4x5xf32> -> tensor<?x4x64xf32>
    ```
  }];
  let arguments = (ins Model_Activation:$streams, Model_Activation:$branch, Model_Activation:$mixture);
  let assemblyFormat = [{
    $streams `,` $branch `,` $mixture attr-dict `:` type($streams) `,` type($branch) `,` type($mixture) `->` type($result)
  }];
}

#endif
