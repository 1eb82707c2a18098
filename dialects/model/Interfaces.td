// What passes ask of an op. Rules.h has the common answers, and Rules.cpp those that are an op's own.
#ifndef MLAC_MODEL_INTERFACES_TD
#define MLAC_MODEL_INTERFACES_TD

include "dialects/model/ModelBase.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Model_RowSpaceRule : OpInterface<"RowSpaceRule"> {
  let cppNamespace = "::mlac::model";
  let description = "Types do not say which of a step's rows an activation has, so lowering asks each op.";
  let methods = [
    InterfaceMethod<"The rows of the op's result. Reports operands whose rows it cannot take.",
                    "::mlir::FailureOr<::mlac::specs::RowSpace>", "inferRowSpace",
                    (ins "const ::mlac::model::RowSpaces &":$spaces)>,
  ];
}

def Model_ShardingRule : OpInterface<"ShardingRule"> {
  let cppNamespace = "::mlac::model";
  let description = "How a rank computes its part of the op's result.";
  let methods = [
    InterfaceMethod<"The parts of operands that `part` follows from. Nothing where the op cannot make it alone.",
                    "std::optional<::mlac::model::Needs>", "needsFor", (ins "const ::mlac::model::Part &":$part)>,
  ];
}

def Model_PrecisionRule : OpInterface<"PrecisionRule"> {
  let cppNamespace = "::mlac::model";
  let description = "Which of the op's values `assign-precision` must leave in f32.";
  let methods = [
    InterfaceMethod<"Adds what the op asks of its operands and its result.", "void", "constrainPrecision",
                    (ins "::mlac::model::PrecisionConstraints &":$constraints)>,
  ];
}

class Model_CommonRule<string name> : NativeOpTrait<name> { let cppNamespace = "::mlac::model::rules"; }

class Model_Rows<list<Trait> parts> : TraitList<parts>;
def Model_SameRows : Model_Rows<[Model_RowSpaceRule, Model_CommonRule<"SameRows">]>;
def Model_TokenRows : Model_Rows<[Model_RowSpaceRule, Model_CommonRule<"TokenRows">]>;
def Model_OwnRows : Model_Rows<[DeclareOpInterfaceMethods<Model_RowSpaceRule>]>;

class Model_Sharding<list<Trait> parts> : TraitList<parts>;
def Model_Entrywise : Model_Sharding<[Model_ShardingRule, Model_CommonRule<"Entrywise">]>;
def Model_Headwise : Model_Sharding<[Model_ShardingRule, Model_CommonRule<"Headwise">]>;
def Model_Unsplit : Model_Sharding<[Model_ShardingRule, Model_CommonRule<"Unsplit">]>;
def Model_OwnSharding : Model_Sharding<[DeclareOpInterfaceMethods<Model_ShardingRule>]>;

class Model_Rounding<list<Trait> parts> : TraitList<parts>;
def Model_MayRound : Model_Rounding<[Model_PrecisionRule, Model_CommonRule<"MayRound">]>;
def Model_SamePrecision : Model_Rounding<[Model_PrecisionRule, Model_CommonRule<"SamePrecision">]>;
def Model_FullOperands : Model_Rounding<[Model_PrecisionRule, Model_CommonRule<"FullOperands">]>;
def Model_FullResult : Model_Rounding<[Model_PrecisionRule, Model_CommonRule<"FullResult">]>;
def Model_AllFull : Model_Rounding<[Model_PrecisionRule, Model_CommonRule<"AllFull">]>;
def Model_LinearPrecision : Model_Rounding<[Model_PrecisionRule, Model_CommonRule<"LinearPrecision">]>;
def Model_OwnPrecision : Model_Rounding<[DeclareOpInterfaceMethods<Model_PrecisionRule>]>;

// An op that runs in a step. Its rules have no defaults, so it cannot be declared without all three.
class Model_StepOp<string mnemonic, Model_Rows rows, Model_Sharding sharding, Model_Rounding precision,
                   list<Trait> traits = []>
    : Model_Op<mnemonic, !listconcat(traits, rows.traits, sharding.traits, precision.traits)>;

class Model_ActivationOp<string mnemonic, Model_Rows rows, Model_Sharding sharding, Model_Rounding precision,
                         list<Trait> traits = []>
    : Model_StepOp<mnemonic, rows, sharding, precision, !listconcat([Pure], traits)> {
  let results = (outs Model_Activation:$result);
  let hasVerifier = 1;
}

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
    InterfaceMethod<"", "::mlir::FloatAttr", "getLimitAttr">,
    InterfaceMethod<"", "::mlir::StringAttr", "getReasonAttr">,
    InterfaceMethod<"", "bool", "getGated">,
    InterfaceMethod<"", "bool", "getCombined">,
    InterfaceMethod<"", "bool", "getPrecise">,
  ];
}

#endif
