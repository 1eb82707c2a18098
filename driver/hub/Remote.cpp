#include "driver/hub/Remote.h"

#include "driver/hub/Digest.h"
#include "support/Checksum.h"
#include "support/Json.h"
#include "support/Units.h"

#include <charconv>
#include <ranges>
#include <utility>

namespace mlac::hub {
namespace {

constexpr int kFirstContactTries = 3, kTries = 5;
/// The hub counts requests in windows of five minutes.
constexpr Seconds kFirstPause(0.25), kLongestSilentPause(5), kLongestPause(301);
constexpr int64_t kMaxListingBytes = 64 * kMiB;
constexpr int kUnauthorized = 401, kForbidden = 403, kNotFound = 404, kPartialContent = 206, kBadRange = 416,
              kTooManyRequests = 429;

bool lacksHead(const Response &response) { return response.status == 405 || response.status == 501; }

std::string unquoteEtag(std::string_view etag) {
  return lowercase(trim(etag.substr(etag.starts_with("W/") ? 2 : 0), "\""));
}

/// RateLimit lists quotas such as `"api";r=0;t=55`: the requests that remain, and the seconds until there are more.
std::optional<Seconds> timeUntilQuotasRenew(std::string header) {
  std::erase_if(header, [](char letter) { return letter == ' ' || letter == '\t'; });
  std::optional<Seconds> longest;
  for (const auto letters : std::views::split(header, ',')) {
    const std::string quota(letters.begin(), letters.end());
    const auto number = [&](std::string_view key) {
      int64_t value = -1;
      if (const size_t place = quota.find(key); place != std::string::npos)
        std::from_chars(quota.data() + place + key.size(), quota.data() + quota.size(), value);
      return value;
    };
    if (number(";r=") == 0 && number(";t=") >= 0) // the seconds are rounded, perhaps down
      longest = std::max(longest.value_or(Seconds(0)), Seconds(number(";t=")) + Seconds(1));
  }
  return longest;
}

Json member(const Json &object, const char *key) { return object.contains(key) ? object.at(key) : Json(); }
std::string textOf(const Json &value) { return value.is_string() ? value.get<std::string>() : ""; }

} // namespace

Remote::Remote(Http &http, ModelName name, bool impatient, Note note, Purpose purpose)
    : http(http), model(std::move(name)), note(std::move(note)) {
  const Facts config = ask(model.revision, "config.json", impatient ? 1 : kFirstContactTries);
  if (config.response.status >= 400)
    refuse(config.response, "config.json");

  if (const std::string info = "/api/models/" + model.repository; purpose == Purpose::Files || config.commit.empty()) {
    readListing(info + "/revision/" + escapeForUrl(model.revision));
    if (listing.empty() && model.revision == "main")
      readListing(info);
  }
  commitName = config.commit.empty() ? listedCommit : config.commit;
  if (!listedCommit.empty() && listedCommit != commitName)
    listing.clear();

  pinnedRevision = model.revision;
  if (commitName.empty()) // a plain file server
    commitName = sha1Of(concat(http.hubAddress(), " ", model.revision, " ", config.etag, " ", config.modified));
  else if (!isCommit(commitName))
    throw HubFailure(http.hubAddress() + " names a commit that cannot be the name of a folder");
  else if (purpose == Purpose::Files && commitName != model.revision &&
           ask(commitName, "config.json", kTries).response.status < 400)
    pinnedRevision = commitName;
}

std::string Remote::pathOf(const std::string &revision, const std::string &name) const {
  return concat("/", model.repository, "/resolve/", escapeForUrl(revision), "/", escapeForUrl(name, "/"));
}

Remote::Facts Remote::ask(const std::string &revision, const std::string &name, int tries) {
  Facts facts;
  // The hub describes a large file in the redirect to its store, whose own ETag is no checksum.
  const auto gather = [&](const Response &response) {
    const auto fill = [](std::string &field, const std::string &value) { field = field.empty() ? value : field; };
    fill(facts.commit, response.header("x-repo-commit"));
    fill(facts.lfsChecksum, unquoteEtag(response.header("x-linked-etag")));
    if (response.succeeded() || !response.header("x-repo-commit").empty())
      fill(facts.etag, unquoteEtag(response.header("etag")));
    if (!facts.size)
      facts.size = response.number("x-linked-size");
    if (!facts.size && response.succeeded())
      facts.size = response.number("content-length");
    facts.modified = response.header("last-modified");
  };
  HttpRequest request = {.path = pathOf(revision, name), .timeout = http.connection().queryTimeout};
  request.follow = [&](const Response &redirect, bool leavesHub) {
    gather(redirect);
    return !leavesHub || (facts.lfsChecksum.empty() && facts.etag.empty());
  };
  for (int failures = 0;;) {
    try {
      for (const bool isHead : {true, false}) {
        facts = {};
        request.isHead = isHead;
        facts.response = http.send(request);
        if (!lacksHead(facts.response))
          break;
      }
      checkAvailable(facts.response);
      gather(facts.response);
      return facts;
    } catch (const HubFailure &failure) {
      recover(failure, failures, tries);
    }
  }
}

/// The listing only adds to what the headers say, so a server may lack it or answer with anything.
void Remote::readListing(const std::string &path) {
  std::string text;
  HttpRequest request = {.path = path + "?blobs=true", .timeout = http.connection().queryTimeout};
  request.receive = [&](const Response &, std::string_view piece) {
    return std::ssize(text.append(piece)) <= kMaxListingBytes;
  };
  try {
    http.send(request);
  } catch (const HubFailure &) {
    return;
  }
  Json info;
  try {
    info = parseJsonObject(text, "the listing");
  } catch (const Error &) {
    return;
  }
  listedCommit = textOf(member(info, "sha"));
  for (const Json &entry : member(info, "siblings")) {
    Facts &facts = listing[textOf(member(entry, "rfilename"))];
    const Json lfs = member(entry, "lfs");
    facts.lfsChecksum = textOf(member(lfs, lfs.contains("sha256") ? "sha256" : "oid"));
    facts.etag = lfs.is_object() ? "" : textOf(member(entry, "blobId"));
    const Json size = member(lfs.contains("size") ? lfs : entry, "size");
    if (size.is_number_unsigned() && size.get<int64_t>() >= 0)
      facts.size = size.get<int64_t>();
  }
}

std::vector<std::string> Remote::listedNames() const {
  std::vector<std::string> names;
  names.reserve(listing.size());
  for (const auto &entry : listing)
    names.push_back(entry.first);
  return names;
}

std::optional<RemoteFile> Remote::find(const std::string &name) {
  const Facts facts = ask(pinnedRevision, name, kTries);
  const int status = facts.response.status;
  // An object store answers 403 for a file that it lacks.
  if (status == kNotFound || (status == kForbidden && !listing.empty() && !listing.contains(name)))
    return std::nullopt;
  if (status >= 400)
    refuse(facts.response, name);

  const Facts listed = listing.contains(name) ? listing.at(name) : Facts();
  const std::optional<int64_t> size = facts.size ? facts.size : listed.size;
  for (const std::string &candidate : {facts.lfsChecksum, listed.lfsChecksum, facts.etag, listed.etag})
    if (isChecksum(candidate))
      return RemoteFile{name, candidate, true, size};
  // Any other ETag is unfit to name a blob: it may hold a path, and two shards of one size and time may share it.
  const std::string identity = concat(commitName, " ", name, " ", facts.lfsChecksum, " ", facts.etag, " ",
                                      facts.modified, " ", size.value_or(-1));
  return RemoteFile{name, digestOf(identity), false, size}; // too short to be taken for a checksum
}

void Remote::download(const RemoteFile &file, int64_t offset, const Writer &write) {
  HttpRequest request = {.path = pathOf(pinnedRevision, file.name), .timeout = http.connection().downloadTimeout};
  bool hasBegun = false;
  request.receive = [&](const Response &response, std::string_view piece) {
    if (!std::exchange(hasBegun, true)) {
      if (response.status != kPartialContent) {
        offset = 0;
      } else if (!response.header("content-range").starts_with(concat("bytes ", offset, "-"))) {
        offset = 0;
        throw HubFailure(http.hubAddress() + " sent another part than was asked for", true);
      }
    }
    if (file.size && std::ssize(piece) > *file.size - offset)
      throw HubFailure(concat(http.hubAddress(), " sent more than the ", *file.size, " bytes that it announced"));
    write(offset, piece);
    offset += std::ssize(piece);
    return true;
  };

  int64_t furthest = offset;
  for (int failures = 0;;) {
    try {
      hasBegun = false;
      request.firstByte = offset;
      const Response response = http.send(request);
      checkAvailable(response);
      if (response.status == kBadRange && offset > 0) {
        offset = 0;
        throw HubFailure(http.hubAddress() + " cannot resume", true);
      }
      if (!response.succeeded())
        refuse(response, file.name);
      if (file.size && offset < *file.size)
        throw HubFailure(concat(http.hubAddress(), " sent ", offset, " of its ", *file.size, " bytes"), true);
      return;
    } catch (const HubFailure &failure) {
      if (offset > furthest) // a line that breaks again and again is still worth having while the file grows
        failures = 0;
      furthest = std::max(furthest, offset);
      recover(failure, failures, kTries);
    }
  }
}

void Remote::checkAvailable(const Response &response) const {
  const int status = response.status;
  if (status != 408 && status != kTooManyRequests && status < 500)
    return;
  const bool isLimited = status == kTooManyRequests;
  const Seconds pause = timeUntilQuotasRenew(isLimited ? response.header("ratelimit") : "")
                            .value_or(Seconds(response.number("retry-after").value_or(0)));
  throw HubFailure(concat(http.hubAddress(), isLimited ? " limits the rate of requests" : " is not available",
                          " (HTTP ", status, ")",
                          pause > Seconds(0) ? concat(" for another ", pause.count(), " s") : ""),
                   true, pause);
}

void Remote::recover(const HubFailure &failure, int &failures, int tries) const {
  if (!failure.mayPass || ++failures >= tries || failure.pause > kLongestPause)
    throw failure;
  if (failure.pause > kLongestSilentPause)
    note(concat("Waiting, since ", failure.what()));
  http.wait(std::max(failure.pause, kFirstPause * (1 << (failures - 1))));
}

/// No text of the server's goes into the message, since it could repeat the token.
void Remote::refuse(const Response &response, const std::string &name) const {
  const std::string code = response.header("x-error-code");
  const std::string hub = http.hubAddress();
  const std::string status = concat(" (HTTP ", response.status, ")");
  const bool hasToken = !http.connection().token.empty();
  const char *tokenAdvice = hasToken ? "check that the token in HF_TOKEN or the token file is valid and may read it"
                                     : "set HF_TOKEN to a token that may read it";
  if (code == "GatedRepo")
    throw HubFailure(
        concat("it is gated", status, ". Accept its terms at ", hub, "/", model.repository, ", and ", tokenAdvice));
  if (code == "RevisionNotFound")
    throw HubFailure(concat(hub, " has no revision ", model.revision, " of it", status));
  if (code == "EntryNotFound" || (response.status == kNotFound && !commitName.empty()))
    throw HubFailure(concat(hub, " has no ", name, " in it", status));
  if (response.status == kNotFound || response.status == kUnauthorized || response.status == kForbidden)
    throw HubFailure(concat(hub, response.status == kNotFound ? " has no such model" : " denies access to ",
                            response.status == kNotFound ? "" : name, status, ". Check the name",
                            model.revision == "main" ? "" : " and the revision", "; if the model is private or gated, ",
                            tokenAdvice));
  throw HubFailure(concat(hub, " does not send ", name, status));
}

} // namespace mlac::hub
