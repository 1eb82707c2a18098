// Nothing here lists ops: a node is any op that works in a step, and an edge is a value or a buffer.
#include "driver/explain/LayerViews.h"

#include "dialects/plan/Plan.h"
#include "driver/dumps/Listing.h"
#include "support/Error.h"

#include "llvm/ADT/StringExtras.h"

using namespace mlir;
using namespace mlac::model;

namespace mlac {
namespace {

/// A model with more kinds of layer has its first ones drawn.
constexpr size_t kMaxKinds = 8;

/// "16 x 192 bf16" for an activation, and "6 of 64" for !model.routing<6 of 64>.
std::string brief(Type type) {
  std::string text;
  llvm::raw_string_ostream stream(text);
  if (const auto tensor = dyn_cast<RankedTensorType>(type); tensor && tensor.getRank() > 0) {
    llvm::interleave(tensor.getShape().drop_front(), stream, "×");
    stream << ' ' << tensor.getElementType();
    return text;
  }
  stream << type;
  return StringRef(text).split('<').second.rsplit('>').first.str();
}

/// What passes have attached to the op.
SmallVector<StringRef> clausesOf(Operation *op) {
  SmallVector<StringRef> clauses;
  if (auto linear = dyn_cast<AnyLinear>(op))
    for (const auto &[name, operand] : {std::pair<StringRef, Value>{"norm", linear.getNorm()},
                                        {"bias", linear.getBias()},
                                        {"residual", linear.getResidual()}})
      if (operand)
        clauses.push_back(name);
  for (const NamedAttribute attribute : op->getAttrDictionary())
    if (isa<UnitAttr>(attribute.getValue()))
      clauses.push_back(attribute.getName());
  return clauses;
}

SmallVector<StringRef> namesOf(Operation *op) {
  if (const auto linears = op->getAttrOfType<ArrayAttr>("layers"))
    return SmallVector<StringRef>(linears.getAsValueRange<StringAttr>());
  const StringRef name = checkpointNameOf(op);
  return name.empty() ? SmallVector<StringRef>() : SmallVector<StringRef>{name};
}

/// 0 for a graph that serves every step.
int64_t maxTokensOf(Operation *program) {
  const auto tokens = program->getAttrOfType<IntegerAttr>("max_tokens");
  return tokens ? tokens.getInt() : 0;
}

/// What the views of one stage share.
struct StageIndex {
  explicit StageIndex(ModuleOp module) : listing(module), symbols(module) {
    for (ChoiceOp choice : module.getOps<ChoiceOp>())
      choices[choice.getLayer()] = choice;
  }

  Listing listing;
  SymbolTable symbols;
  llvm::StringMap<ChoiceOp> choices;
};

class View {
public:
  View(const StageIndex &stage, StringRef layer, Texts &texts) : stage(stage), layer(layer), texts(texts) {}

  Json draw(Operation *program) {
    program->walk([&](Operation *op) {
      if (stage.listing.layers().of(op) == layer && !isPreparation(op))
        addNode(op, program);
    });
    return {{"program", checkpointNameOf(program).str()}, {"nodes", nodes}};
  }

private:
  /// A value stands for itself, and a pointer for the buffer or the cache that it points into.
  static Value placeOf(Value value) {
    return isa<plan::PointerType>(value.getType()) ? plan::rootOf(value).first->getResult(0) : value;
  }

  void addNode(Operation *op, Operation *program) {
    auto launch = dyn_cast<plan::LaunchOp>(op);
    llvm::SetVector<int> inputs;
    for (const Value operand : launch ? launch.getReads() : op->getOperands())
      inputs.insert_range(writersOf(placeOf(operand)));

    const int number = static_cast<int>(nodes.size());
    for (const Value result : op->getResults())
      writers[result] = {number};
    if (launch) // several may each write a part
      for (const Value pointer : launch.getWrites())
        writers[placeOf(pointer)].push_back(number);
    else // a collective works in place
      for (const Value operand : op->getOperands())
        if (isa<plan::PointerType>(operand.getType()))
          writers[placeOf(operand)] = {number};

    Json &node = nodes.emplace_back(describe(op));
    node["inputs"] = inputs.getArrayRef().vec();
    if (Operation *holder = op->getParentOp(); holder != program)
      node["holder"] = {holders.try_emplace(holder, holders.size()).first->second,
                        holder->getName().stripDialect().str()};
  }

  /// One node stands for all that an earlier layer has made.
  ArrayRef<int> writersOf(Value place) {
    Operation *source = place.getDefiningOp();
    const StringRef origin = stage.listing.layers().of(source);
    if (!writers.contains(place) && origin != layer && !isWeightOp(source) && !isa<plan::AddressOp>(source)) {
      const auto [entry, isNew] = origins.try_emplace(origin, static_cast<int>(nodes.size()));
      if (isNew)
        nodes.push_back(
            {{"op", texts.add("from " + (origin.empty() ? "the embedding" : origin.str()))}, {"isInput", true}});
      nodes[entry->second]["ir"].push_back(texts.add(stage.listing.lineOf(source)));
      writers[place] = {entry->second};
    }
    const auto found = writers.find(place);
    return found == writers.end() ? ArrayRef<int>() : found->second;
  }

  Json describe(Operation *op) {
    auto launch = dyn_cast<plan::LaunchOp>(op);
    Json node = {{"op", texts.add(launch ? "@" + launch.getKernel().str() : op->getName().stripDialect().str())}};
    if (op->getNumResults() > 0)
      node["type"] = texts.add(brief(op->getResult(0).getType()));
    for (const StringRef clause : clausesOf(op))
      node["clauses"].push_back(texts.add(clause));
    for (StringRef name : namesOf(op)) {
      ChoiceOp choice = stage.choices.lookup(name);
      name.consume_front((layer + ".").str());
      name.consume_back(".weight");
      node["names"].push_back(texts.add(name));
      if (choice)
        node["choices"].push_back(
            {texts.add(name), texts.add(stringifyKernelKind(choice.getKernel())), texts.add(choice.getReason())});
    }
    llvm::SetVector<Operation *> shown;
    gatherIr(op, shown);
    for (Operation *each : shown)
      node["ir"].push_back(texts.add(stage.listing.lineOf(each)));
    return node;
  }

  /// The op, then the kernel or cache that it names, and how its weights are made.
  void gatherIr(Operation *op, llvm::SetVector<Operation *> &shown) const {
    shown.insert(op);
    for (const NamedAttribute attribute : op->getAttrDictionary())
      if (const auto symbol = dyn_cast<FlatSymbolRefAttr>(attribute.getValue()))
        if (Operation *declaration = stage.symbols.lookup(symbol.getAttr()))
          shown.insert(declaration);
    for (size_t next = 0; next < shown.size(); ++next)
      for (const Value operand : shown[next]->getOperands())
        if (isWeightOp(operand.getDefiningOp()))
          shown.insert(operand.getDefiningOp());
  }

  const StageIndex &stage;
  StringRef layer;
  Texts &texts;
  Json nodes = Json::array();
  DenseMap<Value, SmallVector<int>> writers;
  llvm::StringMap<int> origins;
  DenseMap<Operation *, size_t> holders;
};

} // namespace

OwningOpRef<ModuleOp> copyForDrawing(ModuleOp module) {
  int64_t least = INT64_MAX, most = 0;
  for (Operation *program : programsOf(module)) {
    least = std::min(least, maxTokensOf(program));
    most = std::max(most, maxTokensOf(program));
  }
  OwningOpRef<ModuleOp> copy = module.clone();
  for (Operation *program : programsOf(*copy))
    if (program->hasAttr("max_context") || (maxTokensOf(program) != least && maxTokensOf(program) != most))
      program->erase();
  return copy;
}

Json describeLayers(ArrayRef<Stage> stages, const Outline &outline, Texts &texts) {
  const ArrayRef<Outline::LayerKind> drawn = ArrayRef(outline.layers).take_front(kMaxKinds);
  Json kinds = Json::array(), passes = Json::array();
  for (const Outline::LayerKind &kind : drawn)
    kinds.push_back({{"name", kind.layers.front().str()}, {"numbers", kind.numbers}, {"count", kind.layers.size()}});
  for (const Stage &stage : stages) {
    passes.push_back({{"name", stage.name}, {"summary", stage.summary}});
    const StageIndex index(*stage.module);
    for (const auto [number, kind] : llvm::enumerate(drawn)) {
      Json &views = kinds[number]["views"].emplace_back(Json::array());
      for (Operation *program : programsOf(*stage.module))
        if (Json view = View(index, kind.layers.front(), texts).draw(program); !view["nodes"].empty())
          views.push_back(std::move(view));
    }
  }
  return {{"stages", passes}, {"kinds", kinds}, {"kindsLeftOut", outline.layers.size() - drawn.size()}};
}

} // namespace mlac
