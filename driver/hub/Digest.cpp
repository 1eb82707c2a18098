#include "driver/hub/Digest.h"

#include "driver/hub/Libraries.h"
#include "driver/hub/Names.h"
#include "support/Checksum.h"
#include "support/FileSystem.h"

#include <array>
#include <iomanip>
#include <memory>
#include <thread>
#include <vector>

#include <openssl/evp.h>
#include <sys/stat.h>

namespace mlac::hub {
namespace {

struct Crypto {
  SharedLibrary library = loadForDownloads({"libcrypto.so.3", "libcrypto.so.4", "libcrypto.so.1.1"}, "libssl3");
  decltype(&EVP_sha1) sha1 = library["EVP_sha1"];
  decltype(&EVP_sha256) sha256 = library["EVP_sha256"];
  decltype(&EVP_MD_CTX_new) create = library["EVP_MD_CTX_new"];
  decltype(&EVP_MD_CTX_free) destroy = library["EVP_MD_CTX_free"];
  decltype(&EVP_DigestInit_ex) start = library["EVP_DigestInit_ex"];
  decltype(&EVP_DigestUpdate) update = library["EVP_DigestUpdate"];
  decltype(&EVP_DigestFinal_ex) finish = library["EVP_DigestFinal_ex"];
};

const Crypto &crypto() {
  static const Crypto functions;
  return functions;
}

class Digest {
public:
  Digest(const EVP_MD *kind, std::string_view firstBytes) {
    check(context && crypto().start(context.get(), kind, nullptr));
    add(std::as_bytes(std::span(firstBytes)));
  }

  void add(std::span<const std::byte> bytes) { check(crypto().update(context.get(), bytes.data(), bytes.size())); }

  std::string finish() {
    std::array<unsigned char, EVP_MAX_MD_SIZE> bytes = {};
    unsigned size = 0;
    check(crypto().finish(context.get(), bytes.data(), &size));
    std::string text;
    for (const int byte : std::span(bytes).first(size))
      text += concat(std::hex, std::setfill('0'), std::setw(2), byte);
    return text;
  }

private:
  static void check(bool succeeded) {
    if (!succeeded)
      fail("libcrypto cannot compute a checksum");
  }

  std::unique_ptr<EVP_MD_CTX, decltype(Crypto::destroy)> context{crypto().create(), crypto().destroy};
};

std::string digestOfFile(Digest digest, const File &file, const std::function<void()> &tick) {
  std::vector<std::byte> buffer(kDigestPieceBytes);
  for (int64_t offset = 0, size = file.size(); offset < size; offset += kDigestPieceBytes) {
    const auto piece = std::span(buffer).first(std::min(kDigestPieceBytes, size - offset));
    file.read(offset, piece);
    digest.add(piece);
    tick();
  }
  return digest.finish();
}

/// Any write changes a file's ctime, and no program can set that back.
struct Stamp {
  static Stamp of(const Path &path) {
    struct stat status = {};
    stat(path.c_str(), &status);
    return {status.st_size, status.st_dev, status.st_ino, status.st_ctim.tv_sec, status.st_ctim.tv_nsec};
  }
  bool operator==(const Stamp &) const = default;

  /// Time stamps move in ticks, and a second write within one would not show. A whole number of seconds is the sign of
  /// a file system whose tick may be two.
  void waitOutTick() const {
    using namespace std::chrono;
    const auto tick = fraction == 0 ? 2000ms : 20ms;
    const auto age = system_clock::now().time_since_epoch() - seconds(changed) - nanoseconds(fraction);
    std::this_thread::sleep_for(std::min<nanoseconds>(tick - age, tick));
  }

  int64_t size = 0;
  uint64_t device = 0, inode = 0;
  int64_t changed = 0, fraction = 0;
};

/// A blob as it was when last found sound. Records are in the user's own cache folder, since the hub's may be
/// read-only, or open to others. Losing one only costs time.
struct Record {
  static Path pathOf(const std::string &blob) { return userCacheFolder() / "hub" / blob; }

  static std::optional<Record> find(const std::string &blob) {
    Record record;
    Stamp &stamp = record.stamp;
    std::ifstream stream(pathOf(blob));
    stream >> stamp.size >> stamp.device >> stamp.inode >> stamp.changed >> stamp.fraction >> record.checksum;
    return stream && !userCacheFolder().empty() ? std::optional(record) : std::nullopt;
  }

  void store(const std::string &blob) const {
    if (userCacheFolder().empty())
      return;
    try {
      std::filesystem::create_directories(pathOf(blob).parent_path());
      writeFile(pathOf(blob), concat(stamp.size, " ", stamp.device, " ", stamp.inode, " ", stamp.changed, " ",
                                     stamp.fraction, " ", checksum, "\n"));
    } catch (const std::runtime_error &) { // NOLINT(bugprone-empty-catch): the file is then read again next time
    }
  }

  Stamp stamp;
  std::string checksum; ///< the blob's name, or mlac's own checksum where the server gave none
};

} // namespace

std::string sha1Of(std::string_view text) { return Digest(crypto().sha1(), text).finish(); }

bool matchesChecksum(const Path &path, std::string_view checksum, const std::function<void()> &tick) {
  const File file = File::open(path);
  if (checksum.size() == 64)
    return digestOfFile({crypto().sha256(), ""}, file, tick) == checksum;
  // git hashes a header before the contents. Some mirrors hash the contents alone, which proves as much.
  return digestOfFile({crypto().sha1(), concat("blob ", file.size(), '\0')}, file, tick) == checksum ||
         digestOfFile({crypto().sha1(), ""}, file, tick) == checksum;
}

bool isUnaltered(const Path &path, const std::string &blob, const std::function<void()> &tick) {
  const Stamp stamp = Stamp::of(path);
  const std::optional<Record> record = Record::find(blob);
  if (record && record->stamp == stamp)
    return true;
  stamp.waitOutTick();
  const std::string checksum = isChecksum(blob) ? blob : checksumOf(File::open(path));
  if (isChecksum(blob) ? !matchesChecksum(path, blob, tick) : record && record->checksum != checksum)
    return false;
  Record{stamp, checksum}.store(blob);
  return true;
}

void recordAsSound(const Path &path, const std::string &blob) {
  const Stamp stamp = Stamp::of(path);
  Record{stamp, isChecksum(blob) ? blob : checksumOf(File::open(path))}.store(blob);
  stamp.waitOutTick();
}

std::optional<int64_t> recordedSize(const std::string &blob) {
  const std::optional<Record> record = Record::find(blob);
  return record ? std::optional(record->stamp.size) : std::nullopt;
}

} // namespace mlac::hub
