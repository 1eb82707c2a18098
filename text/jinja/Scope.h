#pragma once

#include "text/jinja/Workspace.h"

namespace mlac::jinja {

/// The variables of a block, or the attributes of a namespace. A macro may outlive its block, so a scope lies in the
/// Workspace.
class Scope {
public:
  explicit Scope(Workspace &space, const Scope *outer = nullptr) : space(space), outer(outer) {}

  /// Looks in the outer scopes too. Null if there is no such name.
  const Value *find(std::string_view name) const;
  void set(std::string_view name, Value value);
  void clear() { used = 0; }

private:
  Value *findHere(std::string_view name) const;

  Workspace &space;
  const Scope *outer;
  /// Names and values in turn.
  std::span<Value> entries;
  size_t used = 0;
};

} // namespace mlac::jinja
