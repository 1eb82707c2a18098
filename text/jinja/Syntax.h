#pragma once

#include "text/jinja/Value.h"

#include <memory>
#include <vector>

namespace mlac::jinja {

enum class Arithmetic { Add, Subtract, Concatenate, Multiply, Divide, FloorDivide, Modulo, Power };
enum class Comparison { Equal, NotEqual, Less, LessOrEqual, Greater, GreaterOrEqual, In, NotIn };

struct ArithmeticSymbol {
  std::string_view word;
  Arithmetic arithmetic;
  int precedence;
};

/// In the order of Arithmetic.
inline constexpr ArithmeticSymbol kArithmeticSymbols[] = {
    {"+", Arithmetic::Add, 0},      {"-", Arithmetic::Subtract, 0}, {"~", Arithmetic::Concatenate, 1},
    {"*", Arithmetic::Multiply, 2}, {"/", Arithmetic::Divide, 2},   {"//", Arithmetic::FloorDivide, 2},
    {"%", Arithmetic::Modulo, 2},   {"**", Arithmetic::Power, 3}};

struct Expression;
using ExpressionPtr = std::unique_ptr<Expression>;

struct Expression {
  /// Below, a, b, c and d are the operands.
  enum class Form {
    Constant,    ///< none, a boolean or a number
    String,      ///< 'text'
    Name,        ///< text
    List,        ///< [a, b]
    Tuple,       ///< (a, b)
    Dict,        ///< {a: b, c: d}
    Attribute,   ///< a.text
    Item,        ///< a[b]
    Slice,       ///< a[b:c:d]
    Call,        ///< a(b, c)
    Filter,      ///< a | text(b, c)
    Test,        ///< a is text(b, c)
    Not,         ///< not a
    Negative,    ///< -a
    Positive,    ///< +a
    Arithmetic,  ///< a + b
    Comparison,  ///< a < b <= c
    And,         ///< a and b
    Or,          ///< a or b
    Conditional, ///< a if b, or a if b else c
    BlockText,   ///< What the block of a `set` or `filter` statement has written.
    // The arguments of a call, filter or test that come after the plain ones.
    Keyword,          ///< text=a
    UnpackedItems,    ///< *a
    UnpackedKeywords, ///< **a
  };

  bool isSpecialArgument() const {
    return form == Form::Keyword || form == Form::UnpackedItems || form == Form::UnpackedKeywords;
  }

  Form form = Form::Constant;
  int line = 0;
  int height = 1;
  Arithmetic arithmetic = Arithmetic::Add;
  Value constant;
  std::string text;
  std::vector<ExpressionPtr> operands;
  std::vector<Comparison> comparisons;
};

/// A parameter of a macro with its default, which may be null, or an assignment of `with`.
struct Binding {
  ExpressionPtr target, value;
};

struct Statement {
  enum class Form {
    Text,        ///< text
    Print,       ///< {{ value }}
    If,          ///< `body` holds a Branch for `if`, for each `elif` and for `else`.
    Branch,      ///< {% elif condition %} body
    For,         ///< {% for target in value if condition %} body {% else %} otherwise
    Break,       ///< {% break %}
    Continue,    ///< {% continue %}
    Set,         ///< {% set target = value %}
    Capture,     ///< {% set target | value %} body, or without a target {% filter value %} body
    Macro,       ///< {% macro text(bindings) %} body
    CallBlock,   ///< {% call(bindings) value %} body
    Scope,       ///< {% with bindings %} body, {% generation %} body, and the whole template
    Unsupported, ///< Refused by the name in `text`, if it is ever reached.
  };

  /// A macro accepts a caller, further arguments or further keywords only if its body names them.
  struct Extras {
    bool caller = false, varargs = false, kwargs = false;
  };

  Form form = Form::Scope;
  int line = 1;
  bool recursive = false;
  Extras extras;
  std::string text;
  ExpressionPtr target, value, condition;
  std::vector<Binding> bindings;
  std::vector<Statement> body, otherwise;
};

} // namespace mlac::jinja
