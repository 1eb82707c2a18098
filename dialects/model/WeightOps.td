// Weights, and the ops on them that codegen folds into the packed file. None of these runs on the device.
#ifndef MLAC_WEIGHT_OPS_TD
#define MLAC_WEIGHT_OPS_TD

include "dialects/model/ModelBase.td"
include "mlir/IR/SymbolInterfaces.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Model_WeightOp : Model_Op<"weight", [Symbol, HasParent<"::mlir::ModuleOp">]> {
  let summary = "Declares a tensor of the checkpoint";
  let description = [{
    The symbol is the tensor's name, as it would be unquantised. A matrix is `[N, K]`, outputs by inputs. In a stack
    `[E, N, K]`, the `*` in the name stands for each matrix's number.

    A quantised weight with an `input_order` has its columns sorted by group. That names the order to which its input
    must be permuted.

    ```mlir
    model.weight @model.layers.0.mlp.down_proj.weight : tensor<2048x10944xf16, #model.encoding<int4, group = 64>>
    ```
  }];
  let arguments = (ins SymbolNameAttr:$sym_name, TypeAttrOf<Model_Weight>:$type, OptionalAttr<FlatSymbolRefAttr>:$input_order);
  let assemblyFormat = "$sym_name (`input_order` $input_order^)? attr-dict `:` $type";
  let hasVerifier = 1;
}

class Model_WeightValueOp<string mnemonic, list<Trait> traits = []>
    : Model_Op<"weight." # mnemonic, !listconcat([Pure], traits)> {
  let results = (outs Model_Weight:$result);
  let hasVerifier = 1;
}

def Model_LoadOp : Model_WeightValueOp<"load", [DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let summary = "Gives the value of a declared weight";
  let description = [{
    The result has the declaration's type.
  }];
  let arguments = (ins FlatSymbolRefAttr:$weight);
  let assemblyFormat = "$weight attr-dict `:` type($result)";
  let hasVerifier = 0;
}

def Model_ConstantOp : Model_WeightValueOp<"constant"> {
  let summary = "Gives a short vector that follows from the config";
  let description = [{
    RoPE's frequencies are such a vector. Its f32 values are printed exactly, so that a dump compiles on to the same
    bits. A single value fills a vector of any length.

    ```mlir
    %f = model.weight.constant [1.0, 0.01] : tensor<2xf32>
    ```
  }];
  let arguments = (ins DenseF32ArrayAttr:$values);
  let assemblyFormat = "custom<ExactFloats>($values) attr-dict `:` type($result)";
}

def Model_DecodeOp : Model_WeightValueOp<"decode"> {
  let summary = "Dequantises or converts a weight";
  let description = [{
    The result has the same values, unquantised, in its own element type.
  }];
  let arguments = (ins Model_Weight:$input);
  let assemblyFormat = "$input attr-dict `:` type($input) `->` type($result)";
}

def Model_QuantiseOp : Model_WeightValueOp<"quantise"> {
  let summary = "Rounds a weight to `int4` or `int8`";
  let description = [{
    Each value goes to the nearest of the even steps that span its group's values and 0. The result's type gives the
    encoding.
  }];
  let arguments = (ins Model_Weight:$input);
  let assemblyFormat = "$input attr-dict `:` type($input) `->` type($result)";
}

def Model_SplitOp : Model_WeightValueOp<"split"> {
  let summary = "Cuts a matrix into a stack of equal parts";
  let description = [{
    It cuts by `rows` or by `columns`, and never through a group.

    ```mlir
    %heads = model.weight.split rows %w : tensor<4096x512xf32> -> tensor<16x256x512xf32>
    ```
  }];
  let arguments = (ins Model_Axis:$axis, Model_Weight:$input);
  let assemblyFormat = "$axis $input attr-dict `:` type($input) `->` type($result)";
}

def Model_TakeRowsOp : Model_WeightValueOp<"take_rows"> {
  let summary = "Takes a run of each matrix's rows";
  let description = [{
    The run starts at the given row, and is as long as the result.

    ```mlir
    %values = model.weight.take_rows %heads from 128 : tensor<16x256x512xf32> -> tensor<16x128x512xf32>
    ```
  }];
  let arguments = (ins Model_Weight:$input, Model_Offset:$first);
  let assemblyFormat = "$input `from` $first attr-dict `:` type($input) `->` type($result)";
}

def Model_ShardOp : Model_WeightValueOp<"shard"> {
  let summary = "Takes the rows or columns that one rank holds";
  let description = [{
    Rank r takes `sizes[r]` of them from `firsts[r]` on. Zeros fill a smaller share up to the largest, so that one graph
    serves every rank. A weight with `sections` is that many equal ones end to end, and each is cut alike.

    Columns are cut between groups. Where one group spans a section, each share keeps its scale and its zero point.

    ```mlir
    %part = model.weight.shard columns %w from [0, 768] take [768, 640]
        : tensor<64x2048x1408xf16, #model.encoding<int4, group = 64>>
        -> tensor<64x2048x768xf16, #model.encoding<int4, group = 64>>
    ```
  }];
  let arguments = (ins Model_Axis:$axis, Model_Weight:$input, DenseI64ArrayAttr:$firsts, DenseI64ArrayAttr:$sizes,
                       DefaultValuedAttr<Model_Count, "1">:$sections);
  let assemblyFormat = [{
    $axis $input `from` $firsts `take` $sizes (`sections` $sections^)? attr-dict `:` type($input) `->` type($result)
  }];
}

def Model_TransposeOp : Model_WeightValueOp<"transpose"> {
  let summary = "Transposes each matrix";
  let description = [{
    Groups run along K, so a quantised weight must be decoded first.
  }];
  let arguments = (ins Model_Weight:$input);
  let assemblyFormat = "$input attr-dict `:` type($input) `->` type($result)";
}

def Model_PadWeightOp : Model_WeightValueOp<"pad"> {
  let summary = "Widens a weight with zeros";
  let description = [{
    The new rows and columns follow the last, up to the result's shape.
  }];
  let arguments = (ins Model_Weight:$input);
  let assemblyFormat = "$input attr-dict `:` type($input) `->` type($result)";
}

class Model_WeightPairOp<string mnemonic> : Model_WeightValueOp<mnemonic> {
  let arguments = (ins Model_Weight:$first, Model_Weight:$second);
  let assemblyFormat = "$first `,` $second attr-dict `:` type($first) `,` type($second) `->` type($result)";
}

def Model_JoinOp : Model_WeightPairOp<"join"> {
  let summary = "Joins two weights by rows";
  let description = [{
    The result has the rows of the first, and then those of the second. The two may differ only in their number of rows.
  }];
}
def Model_InterleaveOp : Model_WeightPairOp<"interleave"> {
  let summary = "Interleaves the rows of two weights";
  let description = [{
    Row i of the first becomes row 2i, and row i of the second becomes row 2i + 1. The two have one type.
  }];
}
def Model_StackOp : Model_WeightPairOp<"stack"> {
  let summary = "Joins two stacks of matrices";
  let description = [{
    The result has the matrices of the first, and then those of the second.
  }];
}

#endif
