#include "frontends/hub/Digest.h"

#include "frontends/hub/Libraries.h"
#include "runtime/support/Units.h"

#include <array>
#include <iomanip>
#include <memory>
#include <vector>

#include <openssl/evp.h>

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
  std::vector<std::byte> buffer(kMiB);
  for (int64_t offset = 0, size = file.size(); offset < size; offset += kMiB) {
    const auto piece = std::span(buffer).first(std::min(kMiB, size - offset));
    file.read(offset, piece);
    digest.add(piece);
    tick();
  }
  return digest.finish();
}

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

} // namespace mlac::hub
