#include "runtime/engine/Engine.h"

#include "runtime/devices/ranks/Ranks.h"
#include "runtime/engine/StepMessage.h"
#include "support/Error.h"

#include <algorithm>
#include <cassert>
#include <set>
#include <utility>

namespace mlac {
namespace {

/// Calls `visit(launch, step)` for each launch in the order of running, with the piece of its turn in `step`.
template <class Visit> void forEachLaunch(const Program &program, const Step &step, Visit visit) {
  const int needless = step.outputs == 0 ? program.guessLaunches : 0;
  for (std::span<const Launch> rest = program.launches; std::ssize(rest) > needless;
       rest = rest.subspan(std::max(rest.front().loopLength, 1))) {
    const Launch &first = rest.front();
    if (first.loopLength == 0)
      visit(first, step);
    Step turn = step;
    for (int left = step.piecePages; first.loopLength > 0 && left > 0;
         left -= turn.piecePages, turn.pieceStart += turn.piecePages) {
      turn.piecePages = std::min(left, first.loopPages);
      for (const Launch &launch : rest.first(first.loopLength))
        visit(launch, turn);
    }
  }
}

/// Where in a row of the group each of its caches starts, and where the last ends.
std::vector<int64_t> cacheBoundsOf(const Plan &plan, int group) {
  std::set<int64_t> bounds = {plan.cacheGroups[group].rowBytes};
  for (const Program *program : plan.allPrograms())
    for (const Launch &launch : program->launches)
      for (const Address &address : launch.pointers)
        if (address.space == Space::Cache && address.group == group)
          bounds.insert(address.offsetPerRow);
  return {bounds.begin(), bounds.end()};
}

} // namespace

void checkTokenIds(std::span<const int> tokens, int vocabulary) {
  for (size_t i = 0; i < tokens.size(); ++i)
    if (tokens[i] < 0 || tokens[i] >= vocabulary)
      fail("token id ", tokens[i], " (number ", i + 1, ") is out of range: the vocabulary has ids 0 to ",
           vocabulary - 1);
}

Engine::Engine(const Artifact &artifact, std::unique_ptr<Device> device, const EngineSizes &sizes)
    : artifact(artifact), heldPlan(sizes.holdsDraft ? artifact.plan() : artifact.planWithoutDraft()),
      device(std::move(device)), fitted(sizes) {
  load();
}

template <class Work> void Engine::inStep(const Work &work) {
  if (Ranks *ranks = artifact.ranks())
    return ranks->inStep(work);
  work();
}

/// No rank may take its device down while another still needs it for the last step.
Engine::~Engine() {
  Ranks *ranks = artifact.ranks();
  if (!ranks || ranks->isAbandoned() || (!ranks->leads() && std::uncaught_exceptions() > 0))
    return;
  try {
    inStep([&] { makeCurrent(); });
    finishStep();
  } catch (const std::exception &) {
    return;
  }
  if (ranks->leads())
    ranks->order(Order::Close);
  ranks->awaitAll();
}

void Engine::load() {
  Ranks *ranks = artifact.ranks();
  if (ranks && ranks->leads())
    ranks->order(Order::Load, std::as_bytes(std::span(&fitted, 1)));
  // Kernels take all pointers alike; none of them writes to the weights.
  inStep([&] {
    memory = allocate(fitted, const_cast<std::byte *>(device->loadWeights(artifact, plan().weightBytes)));
    if (const std::optional<int> kernel = plan().redrawKernel)
      redrawer = std::make_unique<Redrawer>(*device, *kernel, plan().vocabulary);
    holdExperts();
  });
  if (ranks)
    ranks->awaitAll();
}

Engine::Memory Engine::allocate(const EngineSizes &sizes, std::byte *weights) const {
  const std::vector<CacheGroup> &groups = plan().cacheGroups;
  Memory made;
  const auto own = [&](std::byte *address) {
    made.owned.emplace_back(address, [owner = device.get()](std::byte *dropped) { owner->release(dropped); });
    return address;
  };
  std::byte *cache = own(device->allocate(sizes.cacheBytes(plan())));
  made.spaces = {weights, own(device->allocate(sizes.scratchBytes(plan()))), cache,
                 own(device->allocate(sizes.logitsBytes(plan()))),
                 own(device->allocateOnHost(int64_t{4} * sizes.stepOutputs))};
  if (plan().stateWidth > 0)
    for (const Space space : {Space::States, Space::EarlierStates})
      made.spaces[static_cast<size_t>(space)] = own(device->allocate(sizes.statesBytes(plan())));
  int64_t listedPages = 0;
  for (size_t index = 0; index < groups.size(); ++index) {
    made.groups[index] = cache;
    cache += sizes.pages[index] * groups[index].pageBytes();
    // Where sequences share pages, a step's tables list more pages than the cache has.
    listedPages +=
        std::max<int64_t>(sizes.pages[index], int64_t{sizes.sequences} * groups[index].pagesFor(sizes.context));
  }
  const int64_t inputBytes = 4 * StepBuilder::capacity(sizes.stepTokens, std::ssize(groups), listedPages);
  made.hostInputs = own(device->allocateOnHost(inputBytes));
  made.deviceInputs = own(device->allocate(inputBytes));
  return made;
}

void Engine::resize(const EngineSizes &sizes, const PageLists &kept) {
  assert(!artifact.ranks() && sizes.holdsDraft == fitted.holdsDraft);
  recordings = {}; // their addresses will be gone
  if (OffloadedExperts *offloaded = device->experts())
    offloaded->releasePools();
  holdsExperts = false;
  Memory resized = allocate(sizes, memory.spaces[static_cast<size_t>(Space::Weights)]);
  copyCache(resized, sizes, kept);
  lastRows.clear();
  fitted = sizes;
  memory = std::move(resized);
}

/// The pools take what all else leaves, so after a resize they wait for the next step.
void Engine::holdExperts() {
  if (OffloadedExperts *offloaded = device->experts(); offloaded && !holdsExperts)
    offloaded->hold(fitted, fitted.totalBytes(plan()));
  holdsExperts = true;
}

/// A group's caches lie one after the other, each with all its rows, so each of them moves by another distance.
void Engine::copyCache(const Memory &to, const EngineSizes &sizes, const PageLists &kept) {
  for (int group = 0; group < std::ssize(plan().cacheGroups); ++group) {
    const std::vector<int64_t> bounds = cacheBoundsOf(plan(), group);
    const std::vector<int> &pages = kept[group];
    const int pageRows = plan().cacheGroups[group].pageRows();
    assert(std::ssize(pages) <= sizes.pages[group]);
    for (int first = 0, count = 0; first < std::ssize(pages); first += count) {
      count = 1; // neighbours go in one copy
      while (first + count < std::ssize(pages) && pages[first + count] == pages[first] + count)
        ++count;
      for (size_t cache = 0; cache + 1 < bounds.size(); ++cache) {
        const int64_t start = bounds[cache] * pageRows;
        const int64_t pageBytes = (bounds[cache + 1] - bounds[cache]) * pageRows;
        device->copy(
            std::span(memory.groups[group] + start * fitted.pages[group] + pageBytes * pages[first], pageBytes * count),
            to.groups[group] + start * sizes.pages[group] + pageBytes * first);
      }
    }
  }
  device->finish();
}

void Engine::checkAppends(std::span<const Append> appends) const {
  int64_t tokens = 0;
  int64_t outputs = 0;
  for (const Append &append : appends) {
    const Sequence &sequence = *append.sequence;
    checkTokenIds(append.tokens, plan());
    const int64_t length = sequence.length + std::ssize(append.tokens);
    if (length > fitted.context)
      fail("a sequence of ", length, " tokens is past the context of ", fitted.context);
    if (append.tokens.empty())
      fail("a step takes at least one token of each of its sequences");
    for (size_t index = 0; const CacheGroup &group : plan().cacheGroups)
      if (const PageTable &table = sequence.tables[index++];
          table.first > group.firstPageAt(sequence.length) || table.end() != group.pagesFor(length))
        fail("a sequence of ", length, " tokens does not have the pages for its step");
    tokens += append.size();
    outputs += append.outputCount();
  }
  if (tokens == 0 || tokens > fitted.stepTokens || outputs > fitted.stepOutputs)
    fail("a step takes 1 to ", fitted.stepTokens, " tokens and gives up to ", fitted.stepOutputs,
         " rows of logits, not ", tokens, " and ", outputs);
}

const Program &Engine::selectProgram(Entry entry, int tokens, int context) const {
  for (const Program &program : entry == Entry::Draft ? plan().draft.programs : plan().programs)
    if (tokens <= program.maxTokens && context <= program.maxContext.value_or(context))
      return program;
  fail("the plan has no program for ", tokens, " tokens at a context of ", context);
}

std::byte *Engine::resolve(const Address &address) const {
  if (address.space == Space::Cache)
    return memory.groups[address.group] + address.offset +
           address.offsetPerRow * plan().cacheGroups[address.group].pageRows() * fitted.pages[address.group];
  if (address.space >= Space::Mailbox)
    return device->experts()->locate(address);
  return memory.spaces[static_cast<size_t>(address.space)] + address.offset;
}

std::optional<BoundLaunch> Engine::bind(const Launch &launch, const Step &step) const {
  return bindLaunch(launch, step, [&](const Address &address) { return resolve(address); });
}

std::vector<BoundLaunch> Engine::bind(const Program &program, const Step &step) const {
  std::vector<BoundLaunch> launches;
  launches.reserve(program.launches.size());
  forEachLaunch(program, step, [&](const Launch &launch, const Step &turn) {
    if (const std::optional<BoundLaunch> bound = bind(launch, turn))
      launches.push_back(*bound);
  });
  return launches;
}

StepBuilder Engine::stepBuilder() const {
  return {reinterpret_cast<int *>(memory.hostInputs), reinterpret_cast<const int *>(memory.deviceInputs)};
}

void Engine::recordAhead(int tokens) {
  if (artifact.ranks()) // their collectives connect in the first step
    return;
  const std::vector<int> ids(
      std::min({tokens, Recordings::kFewTokens, fitted.stepOutputs, fitted.stepTokens, fitted.context}));
  for (int count = 1; count <= std::ssize(ids); ++count) {
    // A recording depends on no contents, so the sequence can be a made-up one.
    Sequence sequence;
    for (size_t index = 0; const CacheGroup &group : plan().cacheGroups)
      sequence.tables[index++].pages.resize(group.pagesFor(count));
    const Append append = {&sequence, std::span(ids).first(count), Outputs::All};
    for (int context = count; context <= fitted.context;) {
      const Program &program = selectProgram(Entry::Model, count, context);
      Step step = stepBuilder().build({&append, 1}, program.decoding, plan().cacheGroups);
      step.processors = device->processors();
      if (recordings.admits(Entry::Model, step) && !recordings.find(program, step))
        recordings.add(Entry::Model, program, step, device->record(bind(program, step)));
      context = program.maxContext.value_or(fitted.context) + 1;
    }
  }
}

void Engine::run(Entry entry, const Program &program, const Step &step) {
  if (const Recordings::Replay *replay = recordings.find(program, step))
    return (*replay)();
  std::vector<BoundLaunch> launches = bind(program, step);
  device->run(launches);
  if (recordings.noteUnrecorded(entry, program, step)) // while a GPU works on this step
    recordings.add(entry, program, step, device->record(std::move(launches)));
}

/// First launch by launch, to read what each picked before its buffer is used again, and then at full speed.
Profile Engine::runProfiled(const Program &program, const Step &step) {
  Profile profile;
  profile.limits = device->limits();
  const std::span sequences(reinterpret_cast<const StepSequence *>(memory.hostInputs),
                            step.sequences); // they come first
  int selections = 0;
  forEachLaunch(program, step, [&](const Launch &launch, const Step &turn) {
    const std::optional<BoundLaunch> bound = bind(launch, turn);
    if (!bound)
      return;
    device->run({&*bound, 1});
    if (launch.collective) // its time counts towards the next kernel
      return;
    Profile::Entry &entry = profile.entries.emplace_back(Profile::Entry{&launch, launch.weightBytes});
    for (const Selection &selection : launch.selections) {
      int count = selection.count * turn.tokens;
      if (selection.counter)
        device->download(resolve(*selection.counter), std::as_writable_bytes(std::span(&count, 1)));
      entry.weightBytes += count * selection.bytesEach;
      profile.selected += count;
      ++selections;
    }
    entry.cost.bytes = static_cast<double>(entry.weightBytes);
    for (const Work &part : plan().kernels[launch.kernel].work)
      entry.cost += part.costIn(turn, sequences);
  });
  profile.selected /= std::max(selections, 1);

  profile.setTimes(device->time(bind(program, step)));
  return profile;
}

std::span<const int> Engine::step(std::span<const Append> appends, Profile *profile) {
  startStep(appends, profile);
  return finishStep();
}

void Engine::startStep(std::span<const Append> appends, Profile *profile) { start(Entry::Model, appends, profile); }

std::span<const int> Engine::draft(std::span<const Append> appends) {
  for (const Append &append : appends)
    if (const auto [source, token] = append.firstState;
        source < 0 || source >= std::ssize(lastRows) || token < 0 || token > lastRows[source].count - append.size())
      fail("a draft needs states that the last step has not kept");
  start(Entry::Draft, appends, nullptr);
  return finishStep();
}

void Engine::start(Entry entry, std::span<const Append> appends, Profile *profile) {
  checkAppends(appends);
  int tokens = 0;
  int context = 0;
  for (const Append &append : appends) {
    tokens += append.size();
    context = std::max(context, append.sequence->length + append.size());
  }
  const Program &program = selectProgram(entry, tokens, context);
  if (Ranks *ranks = artifact.ranks(); ranks && ranks->leads())
    ranks->order(Order::Step, encodeStep(appends, profile != nullptr, entry));
  inStep([&] { launchStep(entry, program, appends, profile); });
}

/// A draft has only the tokens that stood, and may order them in another way. Neighbours go in one copy.
void Engine::handOverStates(std::span<const Append> appends, std::span<const StepBuilder::Rows> rows) {
  const int64_t rowBytes = int64_t{4} * plan().stateWidth;
  const auto sourceOf = [&](size_t index) {
    return lastRows[appends[index].firstState.append].first + appends[index].firstState.token;
  };
  for (size_t first = 0, end = 0; first < appends.size(); first = end) {
    int count = 0;
    for (; end < appends.size() && sourceOf(end) == sourceOf(first) + count &&
           rows[end].first == rows[first].first + count;
         ++end)
      count += rows[end].count;
    device->copy(std::span(resolve({Space::States, sourceOf(first) * rowBytes}), count * rowBytes),
                 resolve({Space::EarlierStates, rows[first].first * rowBytes}));
  }
}

void Engine::launchStep(Entry entry, const Program &program, std::span<const Append> appends, Profile *profile) {
  StepBuilder builder = stepBuilder();
  Step step = builder.build(appends, program.decoding, plan().cacheGroups);
  step.processors = device->processors();
  device->upload(std::as_bytes(builder.written()), memory.deviceInputs);
  if (OffloadedExperts *offloaded = device->experts()) {
    holdExperts();
    offloaded->prepareStep();
  }
  if (entry == Entry::Draft)
    handOverStates(appends, builder.rows());
  if (profile)
    *profile = runProfiled(program, step);
  else
    run(entry, program, step);

  lastOutputs = step.outputs;
  if (entry == Entry::Draft && step.outputs == 0) // it has ended before its states
    lastRows.clear();
  else if (plan().hasDraft())
    lastRows = builder.rows();
}

void Engine::redraw(std::span<const AdjustedRow> rows) {
  inStep([&] { redrawer->run(rows, resolve({Space::Logits, 0}), resolve({Space::NextTokens, 0})); });
}

std::span<const int> Engine::finishStep() {
  inStep([&] {
    device->finish();
    artifact.checkWeightsUnchanged();
  });
  return {reinterpret_cast<const int *>(resolve({Space::NextTokens, 0})), lastOutputs};
}

void Engine::readLogits(int firstRow, std::span<float> to) {
  const int64_t offset = int64_t{4} * firstRow * plan().vocabulary;
  if (firstRow < 0 || offset + 4 * std::ssize(to) > fitted.logitsBytes(plan()))
    fail("a step has at most ", fitted.stepOutputs, " rows of logits");
  device->download(resolve({Space::Logits, offset}), std::as_writable_bytes(to));
}

} // namespace mlac
