// Reaching into values: attributes, items, slices and iteration.
#pragma once

#include "text/jinja/Workspace.h"

namespace mlac::jinja {

/// `value.name`: a method, or else an item. Undefined if it is neither.
Value getAttribute(Workspace &space, Value value, std::string_view name);
/// `value[key]`: an item, or else a method. Undefined if it is neither.
Value getItem(Workspace &space, Value value, Value key);
/// A method or an object's attribute, and never an item.
Value getMember(Workspace &space, Value value, std::string_view name);
/// `value[start:stop:step]`, where each may be none.
Value getSlice(Workspace &space, Value value, Value start, Value stop, Value step);

bool isIterable(Value value);
/// What a loop over the value sees. This uses up a generator.
Values iterate(Workspace &space, Value value);
/// The same, for a value that must have `count` items.
Values unpack(Workspace &space, Value value, size_t count);
bool hasLength(Value value);
int64_t lengthOf(Workspace &space, Value value);

/// The value for `key` among keys and values in turn, or null.
const Value *findEntry(Workspace &space, Values entries, Value key);
/// Refuses what Python cannot hash.
Value checkedKey(Workspace &space, Value key);
/// From keys and values in turn. A repeated key keeps its first place and its last value.
Value makeDict(Workspace &space, Values entries);
/// The DictKeys, DictValues or DictItems of a dict.
Value viewOf(Workspace &space, Value dict, Kind view);

Value makeRange(Workspace &space, Range range);

} // namespace mlac::jinja
