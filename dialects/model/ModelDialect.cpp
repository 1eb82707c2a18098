// The model dialect's types and attributes, and the generated code of its ops.
#include "abi/Targets.h"
#include "dialects/model/Shapes.h"

#include "mlir/IR/DialectImplementation.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace {

/// `[1.0, 0.749894202]`. MLIR prints such an array with 7 digits, and a dump would compile on to other frequencies.
ParseResult parseExactFloats(OpAsmParser &parser, DenseF32ArrayAttr &values) {
  SmallVector<float> parsed;
  const auto parseOne = [&] {
    APFloat value(0.0F);
    const ParseResult result = parser.parseFloat(APFloat::IEEEsingle(), value);
    bool isInexact = false;
    value.convert(APFloat::IEEEsingle(), APFloat::rmNearestTiesToEven, &isInexact);
    parsed.push_back(value.convertToFloat());
    return result;
  };
  if (parser.parseCommaSeparatedList(AsmParser::Delimiter::Square, parseOne))
    return failure();
  values = parser.getBuilder().getDenseF32ArrayAttr(parsed);
  return success();
}

void printExactFloats(OpAsmPrinter &printer, Operation *, DenseF32ArrayAttr values) {
  printer << '[';
  llvm::interleaveComma(values.asArrayRef(), printer, [&](float value) { printer.printFloat(APFloat(value)); });
  printer << ']';
}

ParseResult parseCoding(AsmParser &parser, mlac::Coding &coding) {
  for (const auto [index, name] : llvm::enumerate(mlac::kCodingNames))
    if (succeeded(parser.parseOptionalKeyword(name))) {
      coding = static_cast<mlac::Coding>(index);
      return success();
    }
  return parser.emitError(parser.getCurrentLocation(), "expected one of the codings ")
         << llvm::join(SmallVector<StringRef>(ArrayRef(mlac::kCodingNames)), ", ");
}

void printCoding(AsmPrinter &printer, mlac::Coding coding) { printer << mlac::nameOfCoding(coding); }

} // namespace

#include "dialects/ModelDialect.cpp.inc"
#include "dialects/ModelEnums.cpp.inc"
#define GET_ATTRDEF_CLASSES
#include "dialects/ModelAttrs.cpp.inc"
#define GET_TYPEDEF_CLASSES
#include "dialects/ModelTypes.cpp.inc"

#include "dialects/ModelInterfaces.cpp.inc"
#define GET_OP_CLASSES
#include "dialects/ModelOps.cpp.inc"

namespace mlac::model {

void ModelDialect::initialize() {
  addAttributes<
#define GET_ATTRDEF_LIST
#include "dialects/ModelAttrs.cpp.inc"
      >();
  addTypes<
#define GET_TYPEDEF_LIST
#include "dialects/ModelTypes.cpp.inc"
      >();
  addOperations<
#define GET_OP_LIST
#include "dialects/ModelOps.cpp.inc"
      >();
}

namespace {

/// Bounds each dimension so that no product of a tensor's sizes overflows.
bool holdsFloats(RankedTensorType type, ArrayRef<int64_t> staticSizes) {
  constexpr int64_t kMaxSize = 1 << 22;
  const Type element = type.getElementType();
  return (element.isF32() || element.isF16() || element.isBF16()) &&
         llvm::all_of(staticSizes, [](int64_t size) { return size > 0 && size <= kMaxSize; }) &&
         (staticSizes.size() < 3 || staticSizes.front() <= 1 << 16);
}

/// An OptionsAttr taken apart, to be changed and made again.
struct Options {
  Target target;
  StringRef arch;
  Precision precision = Precision::Fast;
  MarlinRule marlinRule = MarlinRule::Strict;
  bool absorb = true;
  ArrayAttr forceFallback = {};
  bool quantise = false;
  int64_t ranks = 1;
  CacheType cacheType = CacheType::Bf16;
  StringAttr hostArch = {};
  Activations activations = Activations::Bf16;

  OptionsAttr in(MLIRContext *context) const {
    return OptionsAttr::get(context, target, arch, precision, marlinRule, absorb, forceFallback, quantise, ranks,
                            cacheType, hostArch, activations);
  }
};

template <class T> OptionsAttr changed(OptionsAttr from, T Options::*field, T value) {
  Options options = {from.getTarget(),    from.getArch(),          from.getPrecision(),  from.getMarlinRule(),
                     from.getAbsorb(),    from.getForceFallback(), from.getQuantise(),   from.getRanks(),
                     from.getCacheType(), from.getHostArch(),      from.getActivations()};
  options.*field = value;
  return options.in(from.getContext());
}

bool isStringArray(Attribute attribute) {
  const auto array = dyn_cast<ArrayAttr>(attribute);
  return array && llvm::all_of(array, llvm::IsaPred<StringAttr>);
}

} // namespace

bool isActivation(Type type) {
  const auto tensor = dyn_cast<RankedTensorType>(type);
  return tensor && (tensor.getRank() == 2 || tensor.getRank() == 3) && tensor.isDynamicDim(0) &&
         (!tensor.getEncoding() || Tensor(tensor).isQuantised()) && holdsFloats(tensor, tensor.getShape().drop_front());
}

bool isWeight(Type type) {
  const auto tensor = dyn_cast<RankedTensorType>(type);
  if (!tensor || tensor.getRank() < 1 || tensor.getRank() > 3 || !holdsFloats(tensor, tensor.getShape()))
    return false;
  const Tensor weight(tensor);
  if (!weight.getEncoding())
    return true;
  const bool isInt4 = weight.coding() == Coding::Int4;
  return weight.isQuantised() && weight.getRank() > 1 && weight.group() <= weight.columns() &&
         weight.getElementType().isF32() != isInt4 && (isInt4 || weight.group() % 16 == 0 || weight.groups() == 1);
}

bool isTokenIds(Type type) {
  const auto tensor = dyn_cast<RankedTensorType>(type);
  return tensor && tensor.getRank() == 1 && tensor.isDynamicDim(0) && tensor.getElementType().isSignlessInteger(32);
}

SmallVector<StringRef> architecturesOf(Target target) {
  if (target == Target::Cuda)
    return llvm::map_to_vector(cuda::kArchitectures,
                               [](const cuda::Architecture &each) { return StringRef(each.name); });
  return {"native", "generic", "avx2", "avx512", "avx512vnni", "amx"};
}

OptionsAttr optionsOf(Operation *op) {
  Operation *module = isa<ModuleOp>(op) ? op : op->getParentOfType<ModuleOp>();
  if (const auto options = module->getAttrOfType<OptionsAttr>(kOptionsName)) {
    auto graph = isa<GraphOp>(op) ? cast<GraphOp>(op) : op->getParentOfType<GraphOp>();
    return options.offloads() && graph && graph.getHost()
               ? Options{Target::Cpu, options.getHostArch()}.in(op->getContext())
               : options;
  }
  return Options{Target::Cuda, cuda::kOldestArchitecture.name}.in(op->getContext());
}

OptionsAttr OptionsAttr::withRanks(int64_t ranks) const { return changed(*this, &Options::ranks, ranks); }
OptionsAttr OptionsAttr::withQuantising() const { return changed(*this, &Options::quantise, true); }
OptionsAttr OptionsAttr::withCacheType(CacheType type) const { return changed(*this, &Options::cacheType, type); }

OptionsAttr OptionsAttr::withHost(StringRef arch) const {
  return changed(*this, &Options::hostArch, arch.empty() ? StringAttr() : StringAttr::get(getContext(), arch));
}

LogicalResult OptionsAttr::verify(function_ref<InFlightDiagnostic()> emitError, Target target, StringRef arch,
                                  Precision precision, MarlinRule, bool, ArrayAttr forceFallback, bool, int64_t ranks,
                                  CacheType, StringAttr hostArch, Activations activations) {
  if (!llvm::is_contained(architecturesOf(target), arch))
    return emitError() << "the " << stringifyTarget(target) << " target has no architecture '" << arch << "'";
  if (target == Target::Cuda && precision == Precision::Exact)
    return emitError() << "only the cpu target has the precision 'exact'";
  if (hostArch && (target != Target::Cuda || !llvm::is_contained(architecturesOf(Target::Cpu), hostArch.getValue())))
    return emitError() << "host_arch is for the cuda target, and names an architecture of the cpu target";
  if (activations == Activations::Fp8 && (target != Target::Cuda || !cuda::architectureNamed(arch)->hasWgmma))
    return emitError() << "only sm_90 has activations of fp8";
  if (forceFallback && !isStringArray(forceFallback))
    return emitError() << "force_fallback must list strings";
  if (ranks < 1)
    return emitError() << "the number of ranks must be positive, not " << ranks;
  return success();
}

LogicalResult EncodingAttr::verify(function_ref<InFlightDiagnostic()> emitError, Coding, int64_t group) {
  return group > 0 ? success() : emitError() << "the group size must be positive, not " << group;
}

LogicalResult SelectionType::verify(function_ref<InFlightDiagnostic()> emitError, int64_t rows) {
  constexpr int64_t kMaxRows = 1 << 20;
  return rows > 0 && rows <= kMaxRows ? success() : emitError() << "a selection has 1 to " << kMaxRows << " rows";
}

LogicalResult RoutingType::verify(function_ref<InFlightDiagnostic()> emitError, int64_t chosen, int64_t experts,
                                  int64_t shared) {
  if (chosen < 1 || chosen > experts || shared < 0)
    return emitError() << "cannot choose " << chosen << " of " << experts << " experts";
  if (experts > kMaxExperts || chosen > kMaxSlots - shared)
    return emitError() << "a routing has at most " << kMaxExperts << " experts and " << kMaxSlots << " slots";
  return success();
}

LogicalResult ModelDialect::verifyOperationAttribute(Operation *op, NamedAttribute attribute) {
  const StringRef name = attribute.getName();
  const Attribute value = attribute.getValue();
  const auto integer = dyn_cast<IntegerAttr>(value);
  const bool isContext =
      integer && integer.getType().isSignlessInteger(64) && integer.getInt() > 0 && integer.getInt() <= 1 << 30;
  if ((name == kOptionsName && isa<OptionsAttr>(value)) || (name == kPassesName && isStringArray(value)) ||
      (name == kMaxContextName && isContext) || (name == kContextKeyName && isa<StringAttr>(value)) ||
      (name == kEndTokensName && isa<DenseI32ArrayAttr>(value)))
    return success();
  return op->emitError("the attribute '") << name << "' is unknown, or cannot be " << value;
}

} // namespace mlac::model
