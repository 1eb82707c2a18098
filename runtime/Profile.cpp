#include "runtime/Profile.h"

#include <algorithm>
#include <iomanip>
#include <ostream>

namespace mlac {

int64_t Profile::weightBytes() const {
  int64_t bytes = 0;
  for (const Entry &entry : entries)
    bytes += entry.weightBytes;
  return bytes;
}

void Profile::printTable(const Plan &plan, std::ostream &out) const {
  struct Row {
    const Launch *first = nullptr;
    double launches = 0, nanoseconds = 0, bytes = 0;
  };
  std::vector<Row> rows;
  int64_t finished = 0;
  for (const Entry &entry : entries) {
    auto row = std::ranges::find(rows, entry.launch->kernel, [](const Row &other) { return other.first->kernel; });
    if (row == rows.end())
      row = rows.insert(row, {entry.launch});
    row->launches += 1;
    row->nanoseconds += static_cast<double>(std::max<int64_t>(entry.end - finished, 0));
    row->bytes += static_cast<double>(entry.weightBytes);
    finished = std::max(finished, entry.end);
  }

  const double total = std::max(static_cast<double>(finished), 1.0);
  out << std::fixed << "launches   us each  share  weight GB/s  kernel (first layer)\n";
  for (const Row &row : rows) {
    const std::string &label = row.first->label;
    out << std::setprecision(0) << std::setw(8) << row.launches << std::setprecision(2) << std::setw(10)
        << row.nanoseconds / row.launches / 1e3 << std::setprecision(1) << std::setw(6) << 100 * row.nanoseconds / total
        << '%' << std::setprecision(0) << std::setw(13) << row.bytes / std::max(row.nanoseconds, 1.0) << "  "
        << plan.kernels[row.first->kernel].name << (label.empty() ? "" : " (" + label.substr(0, label.find(',')) + ")")
        << '\n';
  }
  out << std::setw(8) << entries.size() << std::setprecision(1) << std::setw(10) << total / 1e3 << " us in all\n";
}

} // namespace mlac
