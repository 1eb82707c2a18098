#pragma once

#include <cstdint>

namespace mlac::jinja {

// A template comes with a model, and is not trusted. docs/reference/chat-templates.md lists these limits for users.

constexpr int kMaxSourceBytes = 256 << 10;
/// Brackets and blocks inside each other.
constexpr int kMaxNesting = 64;
/// Operators applied to each other's results, as in `a + b + c`.
constexpr int kMaxExpressionHeight = 200;
constexpr int kMaxValueDepth = 100;
constexpr int kMaxCallDepth = 100;
/// The limit of Jinja's sandbox.
constexpr int kMaxRangeLength = 100'000;
/// The nesting limits multiply, so a render also watches the stack itself. It fits a thread with twice as much.
constexpr int kMaxStackBytes = 256 << 10;

/// What one render may use.
struct Limits {
  /// A step is one expression, statement or item, or a few bytes of text: tens of nanoseconds.
  int64_t steps = 50'000'000;
  /// All the values that the render makes, together.
  int64_t memoryBytes = 256 << 20;
  /// One string, and the output.
  int textBytes = 32 << 20;
  /// One list or dict.
  int items = 1 << 20;
};

} // namespace mlac::jinja
