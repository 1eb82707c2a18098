// A message is a StepHeader, and then for each append an AppendHeader, its tokens and the pages of each cache group.
#include "runtime/engine/StepMessage.h"

#include "support/Error.h"

#include <algorithm>

namespace mlac {
namespace {

struct StepHeader {
  int appends = 0, isProfiled = 0, isDraft = 0;
};

struct AppendHeader {
  int length = 0, tokens = 0, outputs = 0;
  StepToken firstState = {};
  PageCounts firstPages = {}, pages = {};
};

} // namespace

std::vector<std::byte> encodeStep(std::span<const Append> appends, bool isProfiled, Entry entry) {
  std::vector<std::byte> message;
  const auto write = [&](auto values) {
    const auto bytes = std::as_bytes(values);
    message.insert(message.end(), bytes.begin(), bytes.end());
  };
  const StepHeader step = {static_cast<int>(appends.size()), isProfiled ? 1 : 0, entry == Entry::Draft ? 1 : 0};
  write(std::span(&step, 1));
  for (const Append &append : appends) {
    const Sequence &sequence = *append.sequence;
    AppendHeader header = {sequence.length, append.size(), static_cast<int>(append.outputs), append.firstState};
    for (size_t group = 0; group < kMaxCacheGroups; ++group) {
      header.firstPages[group] = sequence.tables[group].first;
      header.pages[group] = static_cast<int>(sequence.tables[group].pages.size());
    }
    write(std::span(&header, 1));
    write(append.tokens);
    for (const PageTable &table : sequence.tables)
      write(std::span(table.pages));
  }
  return message;
}

DecodedStep::DecodedStep(std::span<const std::byte> message) {
  const auto take = [&](auto values) {
    if (values.size_bytes() > message.size())
      fail("a step from rank 0 ends early. Check that every host has the same mlac");
    std::ranges::copy(message.first(values.size_bytes()), std::as_writable_bytes(values).begin());
    message = message.subspan(values.size_bytes());
  };
  StepHeader step;
  take(std::span(&step, 1));
  profiled = step.isProfiled != 0;
  entered = step.isDraft != 0 ? Entry::Draft : Entry::Model;
  sequences.resize(step.appends);
  tokens.resize(step.appends);
  for (int index = 0; index < step.appends; ++index) {
    AppendHeader header;
    take(std::span(&header, 1));
    tokens[index].resize(header.tokens);
    take(std::span(tokens[index]));
    sequences[index].length = header.length;
    for (size_t group = 0; PageTable &table : sequences[index].tables) {
      table = {std::vector<int>(header.pages[group]), header.firstPages[group]};
      take(std::span(table.pages));
      ++group;
    }
    decoded.push_back({&sequences[index], tokens[index], static_cast<Outputs>(header.outputs), {}, header.firstState});
  }
}

} // namespace mlac
