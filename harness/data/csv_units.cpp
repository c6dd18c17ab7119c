#include "harness/data/csv_units.hpp"

#include <algorithm>
#include <cmath>

namespace lockstep {
namespace {

struct Quantity {
  std::string number;
  std::string unit;  ///< May be empty.
};

/// Nothing for a cell without a digit. Letters before the digits make a name, such as "A12".
std::optional<Quantity> quantity_in(std::string_view cell) {
  const size_t last = cell.find_last_of("0123456789");
  if (last == std::string_view::npos) return std::nullopt;
  const std::string_view suffix = cell.substr(last + 1);
  // Those would be part of a number or of its sign.
  if (suffix.find_first_of(".,-)") == 0) return Quantity{std::string(cell), ""};
  Quantity quantity{std::string(cell.substr(0, last + 1)), std::string(suffix)};
  const size_t sign = cell.starts_with('-') ? 1 : 0;
  for (const std::string_view currency : {"$", "€", "£", "¥", "₹"}) {
    if (!cell.substr(sign).starts_with(currency)) continue;
    const size_t end = cell.find_first_not_of(' ', sign + currency.size());
    quantity.number.erase(sign, end - sign);
    quantity.unit.insert(0, currency);
  }
  return quantity;
}

}  // namespace

bool read_own_format(CsvColumn& column, const CsvDialect& dialect) {
  std::map<size_t, std::string> numbers;
  std::string unit;
  for (const auto& [row, cell] : column.others) {
    const std::optional<Quantity> quantity = quantity_in(cell);
    if (!quantity) continue;
    if (!numbers.empty() && quantity->unit != unit) return false;
    unit = quantity->unit;
    numbers[row] = quantity->number;
  }
  const bool mixed = unit.empty() ? column.has_marks : column.others.size() < column.values.size();
  if (numbers.empty() || mixed) return false;
  const auto reads_all = [&](const CsvDialect& reader) {
    return std::ranges::all_of(
        numbers, [&](const auto& cell) { return reader.number(cell.second).has_value(); });
  };
  CsvDialect own = dialect;
  if (!reads_all(own)) {
    const bool point = reads_all({.decimal_mark = '.'});
    const bool comma = reads_all({.decimal_mark = ','});
    // Between commas, "1,2" is more likely a list.
    if (point == comma || (comma && dialect.separator == ',')) return false;
    own.decimal_mark = point ? '.' : ',';
  }
  for (const auto& [row, number] : numbers) {
    column.values[row] = own.number(number).value_or(NAN) / (unit.ends_with('%') ? 100 : 1);
    if (unit.empty()) column.others.erase(row);
  }
  return true;
}

}  // namespace lockstep
