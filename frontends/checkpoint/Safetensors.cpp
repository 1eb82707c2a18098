// A safetensors file is 8 bytes of header length, a JSON header that places each tensor, and the data.
#include "frontends/checkpoint/Safetensors.h"

#include "frontends/checkpoint/FileNames.h"
#include "support/Error.h"
#include "support/GitLfs.h"
#include "support/Json.h"
#include "support/MappedFile.h"
#include "support/Units.h"

#include <algorithm>
#include <cstring>
#include <deque>
#include <map>
#include <ranges>
#include <set>
#include <unordered_map>

namespace mlac {

int64_t bytesOfDtype(const std::string &dtype) {
  static const std::map<std::string, int64_t> sizes = {
      {"F64", 8}, {"I64", 8}, {"U64", 8}, {"F32", 4}, {"I32", 4},  {"U32", 4},     {"F16", 2},     {"BF16", 2},
      {"I16", 2}, {"U16", 2}, {"I8", 1},  {"U8", 1},  {"BOOL", 1}, {"F8_E4M3", 1}, {"F8_E5M2", 1}, {"F8_E8M0", 1}};
  const auto found = sizes.find(dtype);
  return found == sizes.end() ? 0 : found->second;
}

namespace {

/// The format's own limit on a header. It serves for the index too.
constexpr int64_t kMaxHeaderBytes = 100'000'000;

bool isSizeList(const Json &json) {
  return json.is_array() && std::ranges::all_of(json, [](const Json &size) {
           return size.is_number_unsigned() && size.get<uint64_t>() < uint64_t{1} << 60;
         });
}

bool fillsExactly(const StoredTensor &tensor, int64_t bytes) {
  int64_t expected = bytesOfDtype(tensor.dtype);
  if (expected == 0)
    return bytes >= 0; // refused later, if the model needs it
  for (const int64_t size : tensor.shape)
    if (__builtin_mul_overflow(expected, size, &expected))
      return false;
  return expected == bytes;
}

/// Each tensor's file.
Json readHomes(const Path &index) {
  Json homes = readJsonObject(index, kMaxHeaderBytes).value("weight_map", Json());
  if (!homes.is_object() || homes.empty())
    fail(index.string(), " has no \"weight_map\" of tensors and files");
  return homes;
}

class Safetensors final : public TensorStore {
public:
  explicit Safetensors(Path folder) : folder(std::move(folder)) {}

  /// `homes` is the index: it settles which file holds a tensor that several do.
  void addFile(const std::string &fileName, const Json &homes) {
    const std::string path = (folder / fileName).string();
    if (std::error_code unreadable; !std::filesystem::exists(path, unreadable) && !unreadable)
      fail(path, std::filesystem::is_symlink(path) ? " is a link to nothing" : " is missing, and the index names it",
           ". Download it again");
    const std::span<const std::byte> bytes = files.emplace_back(path).bytes();
    const std::string_view header = headerOf(bytes, path);
    const int64_t dataStart = 8 + std::ssize(header);

    std::map<int64_t, std::pair<int64_t, std::string>> ranges; // each tensor's end and name, by its start
    const Json descriptions = parseJsonObject(header, "the header of " + path);
    for (const auto &[name, description] : descriptions.items()) {
      if (name == "__metadata__" || (homes.contains(name) && homes.at(name) != fileName))
        continue;
      const auto field = [&](const char *key) { return description.contains(key) ? description.at(key) : Json(); };
      const Json offsets = field("data_offsets");
      if (!field("dtype").is_string() || !isSizeList(field("shape")) || !isSizeList(offsets) || offsets.size() != 2)
        fail(path, " is damaged: its header describes ", name, " as ", excerpt(description));
      const StoredTensor tensor = {field("dtype"), field("shape")};
      const int64_t start = dataStart + offsets[0].get<int64_t>();
      const int64_t end = dataStart + offsets[1].get<int64_t>();
      if (!fillsExactly(tensor, end - start))
        fail(path, " is damaged: ", name, " has ", end - start, " bytes for the shape ", excerpt(field("shape")),
             " of ", tensor.dtype);
      if (end > std::ssize(bytes))
        fail(path, " is cut short: it has ", bytes.size(), " bytes, and its tensors need ",
             neededBytes(descriptions, dataStart), ". Download it again");
      if (start < end) {
        const auto next = ranges.lower_bound(end);
        if (next != ranges.begin() && std::prev(next)->second.first > start)
          fail(path, " is damaged: ", name, " overlaps ", std::prev(next)->second.second);
        ranges[start] = {end, name};
      }
      if (!tensors.try_emplace(name, Entry{tensor, &files.back(), bytes.data() + start}).second)
        fail(path, " holds ", name, ", and so does another file there. Remove the one that is left over");
    }
  }

  std::string origin() const override { return folder.string(); }

  std::vector<std::string> names() const override {
    const auto all = std::views::keys(tensors);
    return {all.begin(), all.end()};
  }

  const StoredTensor *find(const std::string &name) const override {
    const auto found = tensors.find(name);
    return found == tensors.end() ? nullptr : &found->second.tensor;
  }

  void read(const std::string &name, const Window &window, void *to) const override {
    const Entry &entry = tensors.at(name);
    const int64_t element = bytesOfDtype(entry.tensor.dtype);
    const int64_t stride = element * (entry.tensor.shape.size() > 1 ? entry.tensor.shape.back() : 1);
    const int64_t length = element * window.columns;
    const std::byte *from = entry.data + window.firstRow * stride + window.firstColumn * element;
    for (int64_t row = 0; row < window.rows; ++row)
      std::memcpy(static_cast<std::byte *>(to) + row * length, from + row * stride, length);
    entry.file->checkUnchanged();
  }

private:
  struct Entry {
    StoredTensor tensor;
    const MappedFile *file;
    const std::byte *data;
  };

  static std::string_view headerOf(std::span<const std::byte> bytes, const std::string &path) {
    const std::string_view text(reinterpret_cast<const char *>(bytes.data()), bytes.size());
    refuseLfsPointer(text, path);
    if (text.starts_with("<!DOCTYPE") || text.starts_with("<!doctype") || text.starts_with("<html"))
      fail(path, " is not a safetensors file, but a web page. Download it again, from the link to the raw file");
    uint64_t length = 0;
    if (text.size() < sizeof length)
      fail(path, " is cut short: it has ", text.size(), " bytes. Download it again");
    std::memcpy(&length, text.data(), sizeof length);
    if (length > kMaxHeaderBytes)
      fail(path, " is not a safetensors file: its header would have ", length, " bytes, past the limit of ",
           kMaxHeaderBytes, ". Download it again");
    if (sizeof length + length > text.size())
      fail(path, " is cut short: it has ", text.size(), " bytes, and its header alone needs ", sizeof length + length,
           ". Download it again");
    return text.substr(sizeof length, length);
  }

  static int64_t neededBytes(const Json &descriptions, int64_t dataStart) {
    int64_t end = 0;
    for (const Json &description : descriptions)
      if (description.contains("data_offsets") && isSizeList(description.at("data_offsets")))
        for (const Json &offset : description.at("data_offsets"))
          end = std::max(end, offset.get<int64_t>());
    return dataStart + end;
  }

  Path folder;
  std::deque<MappedFile> files;
  std::unordered_map<std::string, Entry> tensors;
};

class IndexAlone final : public TensorStore {
public:
  explicit IndexAlone(Path path) : path(std::move(path)), homes(readHomes(this->path)) {}

  std::string origin() const override { return path.string(); }

  std::vector<std::string> names() const override {
    std::vector<std::string> all;
    for (const auto &entry : homes.items())
      all.push_back(entry.key());
    return all;
  }

  const StoredTensor *find(const std::string &name) const override { return homes.contains(name) ? &unknown : nullptr; }
  void read(const std::string &name, const Window &, void *) const override { fail(name, " is not downloaded"); }

private:
  Path path;
  Json homes;
  StoredTensor unknown;
};

std::set<std::string> filesInIndex(const Json &homes, const Path &index) {
  std::set<std::string> names;
  for (const Json &home : homes) {
    const Path name = home.is_string() ? home.get<std::string>() : "";
    if (name.empty() || name.is_absolute() || std::ranges::find(name, "..") != name.end())
      fail(index.string(), " names ", excerpt(home), ", which is not a file inside its folder");
    names.insert(name);
  }
  return names;
}

std::set<std::string> filesInFolder(const Path &folder) {
  std::set<std::string> names;
  for (const auto &entry : std::filesystem::directory_iterator(folder)) {
    const std::string name = entry.path().filename();
    // macOS leaves a "._NAME" beside each file that it copies.
    if (name.ends_with(".safetensors") && !name.starts_with('.'))
      names.insert(name);
  }
  // Mistral's tools save the whole model once more, under other names.
  const auto isCopy = [](const std::string &name) { return name.starts_with("consolidated"); };
  if (!std::ranges::all_of(names, isCopy))
    std::erase_if(names, isCopy);
  return names;
}

} // namespace

std::unique_ptr<TensorStore> openSafetensorsIndex(const Path &folder) {
  if (!std::filesystem::exists(folder / kWeightIndexFile))
    return nullptr;
  return std::make_unique<IndexAlone>(folder / kWeightIndexFile);
}

std::unique_ptr<TensorStore> openSafetensors(const Path &folder) {
  const Path index = folder / kWeightIndexFile;
  std::set<std::string> names = filesInFolder(folder);
  Json homes = Json::object();
  // As in transformers, a single file wins over an index.
  if (names.contains(kSingleWeightFile)) {
    names = {kSingleWeightFile};
  } else if (std::filesystem::exists(index)) {
    homes = readHomes(index);
    const bool hasAny = !names.empty();
    names = filesInIndex(homes, index);
    if (!hasAny && !std::filesystem::exists(folder / *names.begin()))
      return nullptr;
  }
  if (names.empty())
    return nullptr;

  auto store = std::make_unique<Safetensors>(folder);
  for (const std::string &name : names)
    store->addFile(name, homes);
  return store;
}

} // namespace mlac
