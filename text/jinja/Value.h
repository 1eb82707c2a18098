#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace mlac::jinja {

class Object;
class Value;
struct Call;

using Values = std::span<const Value>;

/// Python's types, as far as a template can tell them apart.
enum class Kind : uint8_t {
  Undefined,
  None,
  Boolean,
  Integer,
  Float,
  String,
  List,
  Tuple,
  Dict,
  DictKeys,
  DictValues,
  DictItems,
  Range,
  /// What `map`, `select` and the like return: always true, without a length, and empty once it has been read.
  Generator,
  Object,
};

struct Range {
  int64_t start, stop, step;
};

/// A value of a template. It owns nothing: its text or items lie in the template, in the variables or in the render's
/// Workspace. So copies and slices are free, and values may refer to each other in cycles.
class Value {
public:
  /// `name` is what was looked for, for the error if the value is used.
  static Value undefined(std::string_view name);
  static Value none() { return {Kind::None, 0}; }
  static Value boolean(bool value);
  static Value integer(int64_t value);
  /// JSON schemas hold bounds up to 2^64. Those above int64_t can be printed and compared, and no more.
  static Value unsignedInteger(uint64_t value);
  static Value real(double value);
  /// `markup` is the mark of the `safe` and `escape` filters: `+` escapes whatever is joined to such a string.
  static Value string(std::string_view text, bool markup = false);
  /// A list, a tuple, a view of a dict, or a dict, whose `items` are keys and values in turn.
  static Value sequence(Kind kind, Values items);
  static Value range(const Range *range, int64_t length);
  static Value generator(Values *unread);
  static Value object(Object *object);

  Value() = default;

  Kind kind() const { return type; }
  bool is(Kind kind) const { return type == kind; }
  bool isInteger() const { return is(Kind::Integer) || is(Kind::Boolean); }
  bool isNumber() const { return isInteger() || is(Kind::Float); }
  bool isListOrTuple() const { return is(Kind::List) || is(Kind::Tuple); }
  bool isDictView() const { return is(Kind::DictKeys) || is(Kind::DictValues) || is(Kind::DictItems); }
  bool isMarkup() const { return is(Kind::String) && marked; }
  bool isTrue() const;

  // These refuse a value of another type.
  int64_t asInteger() const;
  /// Exact for every integer and float.
  long double asNumber() const;
  double asFloat() const { return static_cast<double>(asNumber()); }
  std::string_view asText() const;

  /// What `sequence` was given.
  Values items() const { return {payload.items, count}; }
  /// The number of items of a sequence or a range.
  int64_t size() const { return count; }
  Value at(int64_t index) const;
  const Range &bounds() const { return *payload.range; }
  Values &unread() const { return *payload.unread; }
  /// Null for the other kinds.
  Object *asObject() const { return is(Kind::Object) ? payload.object : nullptr; }

  /// "a string", "none" or "the undefined 'tools'", for errors.
  std::string describe() const;

private:
  Value(Kind kind, size_t count) : type(kind), count(static_cast<uint32_t>(count)) {}

  Kind type = Kind::Undefined;
  bool marked = false; ///< Markup for a string, unsigned for an integer.
  uint32_t count = 0;
  union {
    const char *text = nullptr;
    int64_t integer;
    double real;
    const Value *items;
    const Range *range;
    Values *unread;
    Object *object;
  } payload;
};

/// A value with behaviour of its own: a namespace, a loop, a macro or a function. It is never destroyed, as it lives
/// in a Workspace.
class Object {
public:
  virtual std::string describe() const = 0;
  virtual Value attribute(std::string_view name) { return Value::undefined(name); }
  virtual void assign(std::string_view name, Value value);
  virtual bool isCallable() const { return true; }
  virtual Value call(const Call &call);

protected:
  ~Object() = default;
};

/// The text in quotes, shortened for an error message.
std::string quote(std::string_view text);

} // namespace mlac::jinja
