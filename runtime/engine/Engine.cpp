#include "runtime/engine/Engine.h"

#include "runtime/devices/ranks/Ranks.h"
#include "runtime/engine/StepMessage.h"
#include "support/Error.h"

#include <algorithm>
#include <limits>
#include <utility>

namespace mlac {
namespace {

/// A recording costs milliseconds and holds device memory, and a server's batch passes through hundreds of sizes. So a
/// size is recorded only once it has recurred. The kernels of a large batch are long enough to hide their launches, so
/// it must recur more often, and only so many are kept.
constexpr int kSmallBatch = 16, kSmallStepsUnrecorded = 2, kLargeStepsUnrecorded = 16, kMaxLargeRecordings = 32;
/// The tokens for each sequence, as many as a draft has.
constexpr int kMaxRecordedChunk = 16;

/// Calls `visit(launch, step)` for each launch in the order of running, with the piece of its turn in `step`.
template <class Visit> void forEachLaunch(const Program &program, const Step &step, Visit visit) {
  for (std::span<const Launch> rest = program.launches; !rest.empty();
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

} // namespace

void checkTokenIds(std::span<const int> tokens, int vocabulary) {
  for (size_t i = 0; i < tokens.size(); ++i)
    if (tokens[i] < 0 || tokens[i] >= vocabulary)
      fail("token id ", tokens[i], " (number ", i + 1, ") is out of range: the vocabulary has ids 0 to ",
           vocabulary - 1);
}

Engine::Engine(const Artifact &artifact, const DeviceOptions &options, const Workload &workload)
    : artifact(artifact), device(Device::open(artifact, options)),
      sizes(fitWorkload(plan(), device->memory(), workload)) {
  load();
}

Engine::Engine(const Artifact &artifact, std::unique_ptr<Device> device, const EngineSizes &sizes)
    : artifact(artifact), device(std::move(device)), sizes(sizes) {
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
    ranks->order(Order::Load, std::as_bytes(std::span(&sizes, 1)));
  inStep([&] { allocate(); });
  if (ranks)
    ranks->awaitAll();
}

void Engine::allocate() {
  const auto pageCount = static_cast<int>(sizes.cacheTokens / kPageTokens);
  // Where sequences share pages, a step's tables list more pages than the cache has.
  const int listedPages = std::max(pageCount, sizes.sequences * PagePool::pagesFor(sizes.context));
  const int64_t inputBytes = 4 * StepBuilder::capacity(sizes.stepTokens, listedPages);
  pages = PagePool(pageCount);
  hostInputs = device->allocateOnHost(inputBytes);
  deviceInputs = device->allocate(inputBytes);
  // Kernels take all pointers alike; none of them writes to the weights.
  spaces = {const_cast<std::byte *>(device->loadWeights(artifact)), device->allocate(sizes.scratchBytes(plan())),
            device->allocate(sizes.cacheBytes(plan())), device->allocate(sizes.logitsBytes(plan())),
            device->allocateOnHost(int64_t{4} * sizes.stepOutputs)};
}

void Engine::checkRequests(std::span<const Request> requests) const {
  int64_t tokens = 0;
  int64_t outputs = 0;
  int64_t newPages = 0;
  std::vector<const Sequence *> sequences;
  sequences.reserve(requests.size());
  for (const Request &request : requests) {
    sequences.push_back(request.sequence);
    checkTokenIds(request.tokens, plan());
    const int64_t length = request.sequence->length + std::ssize(request.tokens);
    if (length > sizes.context)
      fail("a sequence of ", length, " tokens is past the context of ", sizes.context);
    tokens += request.size();
    outputs += request.outputCount();
    newPages += PagePool::pagesFor(static_cast<int>(length)) - std::ssize(request.sequence->pages);
  }
  std::ranges::sort(sequences);
  if (std::ranges::adjacent_find(sequences) != sequences.end() ||
      std::ranges::any_of(requests, [](const Request &request) { return request.tokens.empty(); }))
    fail("a step takes each sequence once, with at least one token");
  if (tokens == 0 || tokens > sizes.stepTokens || outputs > sizes.stepOutputs)
    fail("a step takes 1 to ", sizes.stepTokens, " tokens and gives up to ", sizes.stepOutputs, " rows of logits, not ",
         tokens, " and ", outputs);
  if (newPages > pages.freePages())
    fail("the cache is full: the step needs ", newPages, " pages, and ", pages.freePages(), " are free");
}

const Program &Engine::selectProgram(int tokens, int context) const {
  for (const Program &program : plan().programs)
    if (tokens <= program.maxTokens && context <= program.maxContext.value_or(context))
      return program;
  fail("the plan has no program for ", tokens, " tokens at a context of ", context);
}

std::byte *Engine::resolve(const Address &address) const {
  return spaces[static_cast<size_t>(address.space)] + address.offset + address.offsetPerToken * sizes.cacheTokens;
}

std::optional<BoundLaunch> Engine::bind(const Launch &launch, const Step &step) const {
  BoundLaunch bound = {launch.kernel, 0, {step, {}, {}, nullptr}, launch.collective ? &*launch.collective : nullptr};
  for (size_t part = 0; part < launch.blocks.size(); ++part) {
    const int64_t blocks = launch.blocks[part].evaluate(step);
    if (blocks < 0 || blocks > std::numeric_limits<int>::max() - bound.blocks)
      fail("the launch for ", launch.label, " would have ", blocks, " blocks");
    bound.blocks += bound.parameters.blocks[part] = static_cast<int>(blocks);
  }
  std::ranges::transform(launch.pointers, bound.parameters.pointers, [&](const Address &at) { return resolve(at); });
  return bound.blocks > 0 ? std::optional(bound) : std::nullopt;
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

void Engine::run(const Program &program, const Step &step) {
  // Prompt chunks come in too many sizes to record, and are long enough to hide their launches.
  if (step.decodeRows != step.tokens || step.tokens > step.sequences * kMaxRecordedChunk)
    return device->run(bind(program, step));
  DecodeShape &shape = decodeShapes[{&program, step.tokens, step.sequences, step.decodes, step.outputs}];
  if (shape.replay)
    return shape.replay();

  std::vector<BoundLaunch> launches = bind(program, step);
  device->run(launches);
  const bool isLarge = step.tokens > kSmallBatch || (step.sequences > 1 && step.decodes != step.tokens);
  if (++shape.steps <= (isLarge ? kLargeStepsUnrecorded : kSmallStepsUnrecorded) ||
      (isLarge && largeRecordings == kMaxLargeRecordings))
    return;
  shape.replay = device->record(std::move(launches)); // while a GPU works on this step
  largeRecordings += isLarge ? 1 : 0;
}

/// First launch by launch, to read what each picked before its buffer is used again, and then at full speed.
Profile Engine::runProfiled(const Program &program, const Step &step) {
  Profile profile;
  profile.limits = device->limits();
  const std::span sequences(reinterpret_cast<const StepSequence *>(hostInputs), step.sequences); // they come first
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
      int count = selection.count;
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

std::span<const int> Engine::step(std::span<const Request> requests, Profile *profile) {
  startStep(requests, profile);
  return finishStep();
}

void Engine::startStep(std::span<const Request> requests, Profile *profile) {
  checkRequests(requests);
  int tokens = 0;
  int context = 0;
  for (const Request &request : requests) {
    tokens += request.size();
    context = std::max(context, request.sequence->length + request.size());
  }
  const Program &program = selectProgram(tokens, context);
  for (const Request &request : requests)
    pages.grow(*request.sequence, request.sequence->length + request.size());

  if (Ranks *ranks = artifact.ranks(); ranks && ranks->leads())
    ranks->order(Order::Step, encodeStep(requests, profile != nullptr));
  inStep([&] { launchStep(program, requests, profile); });
}

void Engine::launchStep(const Program &program, std::span<const Request> requests, Profile *profile) {
  StepBuilder builder(reinterpret_cast<int *>(hostInputs), reinterpret_cast<const int *>(deviceInputs));
  Step step = builder.build(requests, program.decoding);
  step.processors = device->processors();
  device->upload(std::as_bytes(builder.written()), deviceInputs);
  if (profile)
    *profile = runProfiled(program, step);
  else
    run(program, step);

  for (const Request &request : requests)
    request.sequence->length += request.size();
  lastOutputs = step.outputs;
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
  if (firstRow < 0 || offset + 4 * std::ssize(to) > sizes.logitsBytes(plan()))
    fail("a step has at most ", sizes.stepOutputs, " rows of logits");
  device->download(resolve({Space::Logits, offset}), std::as_writable_bytes(to));
}

} // namespace mlac
