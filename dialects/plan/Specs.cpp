#include "dialects/plan/Specs.h"

#include "dialects/plan/Layouts.h"

#include "llvm/ADT/StringExtras.h"

using namespace mlir;
using namespace mlac::specs;

namespace mlac::plan {
namespace {

template <class Enum> const std::vector<FieldName> &valuesOf() {
  static const std::vector<FieldName> values = splitNames(namesOf(Enum()).values);
  return values;
}

template <class T> Attribute toAttribute(Builder &builder, const T &value) {
  if constexpr (std::is_same_v<T, bool>) {
    return builder.getBoolAttr(value);
  } else if constexpr (std::is_same_v<T, Int>) {
    return builder.getI64IntegerAttr(value);
  } else if constexpr (std::is_same_v<T, float>) {
    return builder.getF32FloatAttr(value);
  } else if constexpr (std::is_same_v<T, Element>) {
    return TypeAttr::get(typeOf(builder.getContext(), value));
  } else if constexpr (std::is_enum_v<T>) {
    return builder.getStringAttr(valuesOf<T>()[static_cast<size_t>(value)].snakeCase);
  } else if constexpr (std::is_base_of_v<RowLayout, T>) {
    return RowsAttr::get(builder.getContext(), typeOf(builder.getContext(), value.element), value.stride,
                         value.headStride, value.align, value.group);
  } else {
    NamedAttrList fields;
    forEachField(value, [&]<class Field>(const FieldName &name, const Field &field) {
      if constexpr (kIsOptional<Field>)
        if (!field.exists)
          return;
      fields.append(name.snakeCase, toAttribute(builder, field));
    });
    return fields.getDictionary(builder.getContext());
  }
}

// Each of these returns what the attribute should have been, or nothing if it is that.

std::string read(Attribute attribute, bool &flag) {
  const auto given = dyn_cast<BoolAttr>(attribute);
  flag = given && given.getValue();
  return given ? "" : "true or false";
}

std::string read(Attribute attribute, Int &number) {
  const auto given = dyn_cast<IntegerAttr>(attribute);
  if (!given || !given.getType().isSignlessInteger(64) || given.getInt() < number || !llvm::isInt<32>(given.getInt()))
    return "a whole number of at least " + std::to_string(number) + " that fits 32 bits";
  number = given.getInt();
  return "";
}

std::string read(Attribute attribute, float &number) {
  const auto given = dyn_cast<FloatAttr>(attribute);
  if (!given || !given.getType().isF32() || !given.getValue().isFinite())
    return "a finite f32";
  number = given.getValue().convertToFloat();
  return "";
}

std::string read(Attribute attribute, Element &element) {
  const auto given = dyn_cast<TypeAttr>(attribute);
  if (!given || !isa<Float32Type, Float16Type, BFloat16Type>(given.getValue()))
    return "f32, f16 or bf16";
  element = elementOf(given.getValue());
  return "";
}

std::string read(Attribute attribute, RowLayout &layout) {
  const auto given = dyn_cast<RowsAttr>(attribute);
  if (!given)
    return "#plan.rows";
  layout = {elementOf(given.getElement()), given.getStride(), given.getHeadStride(), given.getAlign(),
            given.getGroup()};
  return "";
}

template <class Enum>
  requires std::is_enum_v<Enum>
std::string read(Attribute attribute, Enum &into) {
  const auto given = dyn_cast<StringAttr>(attribute);
  std::string expected = "one of";
  for (const auto [index, value] : llvm::enumerate(valuesOf<Enum>())) {
    into = static_cast<Enum>(index);
    if (given && given.getValue() == value.snakeCase)
      return "";
    expected += (index == 0 ? " \"" : ", \"") + value.snakeCase + '"';
  }
  return expected;
}

/// Returns the first fault, in words. `path` leads to these constants, as "tile." does.
template <class Struct> std::string readFields(DictionaryAttr constants, Struct &fields, const std::string &path) {
  std::string fault;
  SmallVector<StringRef, 24> known;
  forEachField(fields, [&]<class Field>(const FieldName &name, Field &field) {
    known.push_back(name.snakeCase);
    const Attribute attribute = constants.get(name.snakeCase);
    if constexpr (kIsOptional<Field>)
      field.exists = static_cast<bool>(attribute);
    if (!fault.empty() || (kIsOptional<Field> && !attribute))
      return;
    std::string expected;
    if (!attribute)
      fault = "lacks the constant '" + path + name.snakeCase + "'";
    else if constexpr (requires { read(attribute, field); })
      expected = read(attribute, field);
    else if (const auto nested = dyn_cast<DictionaryAttr>(attribute))
      fault = readFields(nested, field, path + name.snakeCase + ".");
    else
      expected = "a dictionary";
    if (!expected.empty())
      fault = "needs " + expected + " for its constant '" + path + name.snakeCase + "'";
  });
  // A misspelt name is the cause of the missing one.
  for (const NamedAttribute constant : constants)
    if (!llvm::is_contained(known, constant.getName().getValue()))
      return "has the unknown constant '" + path + constant.getName().str() + "'. Its template has " +
             llvm::join(known, ", ");
  return fault;
}

template <size_t... kIndex> const std::vector<AnySpec> &blankSpecs(std::index_sequence<kIndex...>) {
  static const std::vector<AnySpec> all = {AnySpec(std::in_place_index<kIndex>)...};
  return all;
}

StringRef nameOf(const AnySpec &spec) {
  return std::visit([](const auto &each) { return each.kName; }, spec);
}

template <class T> struct Access {
  static constexpr bool kWrites = !std::is_const_v<T>;
};

} // namespace

std::vector<FieldName> splitNames(StringRef list) {
  std::vector<FieldName> names;
  for (const StringRef name : llvm::split(list, ','))
    names.push_back({name.trim().str(), llvm::convertToSnakeFromCamelCase(name.trim())});
  return names;
}

Element elementOf(Type type) { return type.isF32() ? Element::F32 : type.isF16() ? Element::F16 : Element::BF16; }

Type typeOf(MLIRContext *context, Element element) {
  Builder builder(context);
  return element == Element::F32   ? builder.getF32Type()
         : element == Element::F16 ? builder.getF16Type()
                                   : builder.getBF16Type();
}

DictionaryAttr constantsOf(MLIRContext *context, const AnySpec &spec) {
  Builder builder(context);
  return cast<DictionaryAttr>(std::visit([&](const auto &each) { return toAttribute(builder, each); }, spec));
}

FailureOr<AnySpec> readSpec(KernelOp kernel) {
  const std::vector<AnySpec> &blanks = blankSpecs(std::make_index_sequence<std::variant_size_v<AnySpec>>());
  const auto found = std::ranges::find(blanks, kernel.getKind(), nameOf);
  if (found == blanks.end())
    return kernel.emitOpError("names the unknown template \"")
           << kernel.getKind() << "\". There are " << llvm::join(llvm::map_range(blanks, nameOf), ", ");
  AnySpec spec = *found;
  if (const std::string fault =
          std::visit([&](auto &each) { return readFields(kernel.getConstants(), each, ""); }, spec);
      !fault.empty())
    return kernel.emitOpError(fault);
  return spec;
}

AnySpec specOf(KernelOp kernel) { return readSpec(kernel).value_or(AnySpec()); }

int64_t threadsOf(const AnySpec &spec) {
  return std::visit(
      []<class Spec>(const Spec &each) -> int64_t {
        if constexpr (RowSpec<Spec>)
          return each.grid.threads;
        else if constexpr (requires { each.threads(); })
          return each.threads();
        return 1;
      },
      spec);
}

bool describes(const AnySpec &spec, model::Tensor weight) {
  const auto agrees = [&](const auto &matrix, int64_t group, int64_t bits, Microscaling microscaling = {}) {
    return matrix.depth == weight.columns() && matrix.channels == weight.rows() && group == weight.group() &&
           (group == 0 || bits == bitsOf(weight.coding())) && microscaling == microscalingOf(weight.coding());
  };
  return std::visit(
      [&]<class Spec>(const Spec &each) {
        if constexpr (requires { each.weights; })
          return agrees(each.weights, each.weights.kind == WeightKind::Dense ? 0 : each.weights.group,
                        each.weights.bits, each.weights.microscaling);
        else if constexpr (std::is_same_v<Spec, CpuLinearSpec>)
          return agrees(each, each.group, each.bits, each.microscaling);
        else if constexpr (llvm::is_one_of<Spec, RouterSpec, MmaRouterSpec>::value)
          return agrees(each, 0, 0);
        return false;
      },
      spec);
}

SmallVector<SpecPointer> pointersOf(const AnySpec &spec) {
  return std::visit(
      []<class Spec>(const Spec &each) {
        SmallVector<SpecPointer> pointers;
        const typename Spec::template Pointers<Access> accesses;
        forEachField(accesses, [&](const FieldName &name, auto access) { pointers.push_back({name, access.kWrites}); });
        if constexpr (requires { each.unused(); }) {
          const auto unused = each.unused();
          forEachField(unused, [&](const FieldName &name, bool isUnused) {
            llvm::erase_if(pointers,
                           [&](const SpecPointer &one) { return isUnused && one.name.camelCase == name.camelCase; });
          });
        }
        return pointers;
      },
      spec);
}

} // namespace mlac::plan
