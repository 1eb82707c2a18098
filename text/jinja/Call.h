#pragma once

#include "text/jinja/Workspace.h"

#include <array>

namespace mlac::jinja {

/// A parameter of a built-in function. Without a default it is required.
struct Parameter {
  Parameter(const char *name) : name(name), required(true) {}
  Parameter(const char *name, Value fallback) : name(name), fallback(fallback) {}

  std::string_view name;
  Value fallback;
  bool required = false;
};

/// A call of a function, macro, method, filter or test. The arguments last as long as the render.
struct Call {
  /// The arguments in the order of the parameters.
  template <size_t kCount> std::array<Value, kCount> bind(const Parameter (&parameters)[kCount]) const {
    std::array<Value, kCount> arguments;
    bind(parameters, arguments);
    return arguments;
  }
  /// `self`, for a call that takes no arguments.
  Value onlySelf() const;
  /// Null if it is not given.
  const Value *keyword(std::string_view wanted) const;
  void addKeyword(std::string_view key, Value value);
  void bind(std::span<const Parameter> parameters, std::span<Value> arguments) const;

  Workspace &space;
  std::string_view name;
  /// A method's object, or the input of a filter or test.
  Value self;
  Values positional;
  /// Names and values in turn.
  Values keywords;
  /// The body of a `call` block, or undefined.
  Value caller;
};

struct Builtin {
  std::string_view name;
  /// Null for what Python has and mlac refuses.
  Value (*function)(const Call &call);
};

/// Null if there is none.
const Builtin *findBuiltin(std::span<const Builtin> table, std::string_view name);

/// A function, or a method of `self`, as a value.
Value functionValue(Workspace &space, const Builtin &builtin, Value self = {});

} // namespace mlac::jinja
