#include "runtime/profile/Profile.h"

#include <algorithm>
#include <iomanip>
#include <ostream>
#include <regex>
#include <sstream>

namespace mlac {
namespace {

constexpr size_t kColumns = 120;

void printLine(std::ostream &out, std::string line) {
  constexpr std::string_view kCut = "...";
  if (line.size() > kColumns) {
    size_t end = kColumns - kCut.size();
    while (end > 0 && (line[end] & 0xC0) == 0x80) // within a character of UTF-8
      --end;
    line.erase(end).append(kCut);
  }
  out << line << '\n';
}

/// `amount` for each launch in millions, its rate in `rateUnit`s a second, and that rate's share of `limit`.
void printRate(std::ostream &out, const Profile::Row &row, double amount, double rateUnit, double limit) {
  const double rate = 1e9 * amount / std::max(row.nanoseconds, 1.0);
  out << ' ' << std::setprecision(2) << std::setw(10) << amount / row.launches / 1e6 << ' '
      << std::setprecision(rateUnit > 1e9 ? 2 : 0) << std::setw(6) << rate / rateUnit << ' ' << std::setprecision(0)
      << std::setw(4);
  if (limit > 0)
    out << 100 * rate / limit << '%';
  else
    out << "" << '-';
}

} // namespace

std::string symbolsOf(const Kernel &kernel) {
  return std::regex_replace(std::regex_replace(kernel.name, std::regex("^mlac_"), "@"), std::regex("_and_"), " + @");
}

std::string opsOf(const Kernel &kernel) {
  std::string ops;
  for (const Work &part : kernel.work)
    ops += (ops.empty() ? "" : " + ") + part.op;
  return ops;
}

void Profile::setTimes(std::span<const LaunchTimes> times) {
  int64_t finished = 0;
  for (size_t i = 0; i < times.size(); ++i) {
    Entry &entry = entries[i];
    entry.start = static_cast<int64_t>(times[i].start - times.front().start);
    entry.end = static_cast<int64_t>(times[i].end - times.front().start);
    entry.charged = std::max<int64_t>(entry.end - finished, 0);
    finished += entry.charged;
  }
}

int64_t Profile::weightBytes() const {
  int64_t bytes = 0;
  for (const Entry &entry : entries)
    bytes += entry.weightBytes;
  return bytes;
}

int64_t Profile::nanoseconds() const {
  int64_t total = 0;
  for (const Entry &entry : entries)
    total += entry.charged;
  return total;
}

std::vector<Profile::Row> Profile::rows() const {
  std::vector<Row> rows;
  for (const Entry &entry : entries) {
    auto row = std::ranges::find(rows, entry.launch->kernel, [](const Row &other) { return other.first->kernel; });
    if (row == rows.end())
      row = rows.insert(row, {entry.launch});
    row->launches += 1;
    row->nanoseconds += static_cast<double>(entry.charged);
    row->cost += entry.cost;
  }
  return rows;
}

void Profile::printTable(const Plan &plan, std::ostream &out) const {
  Row all = {nullptr, 1, static_cast<double>(nanoseconds())};
  const auto print = [&](const Row &row, size_t launches, const std::string &name) {
    std::ostringstream line;
    line << std::fixed << std::setw(8) << launches << ' ' << std::setprecision(2) << std::setw(10)
         << row.nanoseconds / row.launches / 1e3 << std::setprecision(1) << std::setw(6)
         << 100 * row.nanoseconds / std::max(all.nanoseconds, 1.0) << '%';
    printRate(line, row, row.cost.bytes, 1e9, limits.bytes);
    printRate(line, row, row.cost.operations, 1e12, limits.operations);
    printLine(out, line.str() + "  " + name);
  };

  std::vector<Row> slowestFirst = rows();
  std::ranges::sort(slowestFirst, std::greater(), &Row::nanoseconds);
  out << "launches    us each  share    MB each   GB/s limit   Mop each  Top/s limit  kernel\n";
  for (const Row &row : slowestFirst) {
    print(row, static_cast<size_t>(row.launches), symbolsOf(plan.kernels[row.first->kernel]));
    all.cost += row.cost;
  }
  print(all, entries.size(), "the whole step");
  if (limits.bytes > 0)
    out << std::fixed << std::setprecision(0) << "The limits are the card's peaks: " << limits.bytes / 1e9
        << " GB/s and " << limits.operations / 1e12 << " Top/s in 16 bits.\n";

  out << "\nkernel: op (first layer)\n";
  for (const Row &row : slowestFirst) {
    const Kernel &kernel = plan.kernels[row.first->kernel];
    const std::string &label = row.first->label;
    printLine(out, symbolsOf(kernel) + (kernel.work.empty() ? "" : ": ") + opsOf(kernel) +
                       (label.empty() ? "" : " (" + label.substr(0, label.find(',')) + ")"));
  }
}

} // namespace mlac
