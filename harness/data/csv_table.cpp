#include "harness/data/csv_table.hpp"

#include <algorithm>
#include <cmath>
#include <set>
#include <span>

#include "engine/base/error.hpp"
#include "engine/base/file.hpp"
#include "harness/data/names.hpp"

namespace lockstep {
namespace {

/// With either decimal mark: one that is ambiguous is still no word.
bool looks_numeric(const std::string& cell) {
  return CsvDialect{.decimal_mark = '.'}.number(cell) ||
         CsvDialect{.decimal_mark = ','}.number(cell);
}

std::optional<double> truth_value(const std::string& cell) {
  if (cell == "True" || cell == "TRUE" || cell == "true") return 1;
  if (cell == "False" || cell == "FALSE" || cell == "false") return 0;
  return std::nullopt;
}

bool is_word_cell(const std::string& cell) {
  return !cell.empty() && !looks_numeric(cell) && !truth_value(cell);
}

/// Without the empty cells at its end.
size_t width_of_row(const CsvRow& row) {
  return row.cells.rend() - std::find_if_not(row.cells.rbegin(), row.cells.rend(),
                                             [](const std::string& cell) { return cell.empty(); });
}

size_t filled_cells(const CsvRow& row) {
  return row.cells.size() - std::ranges::count(row.cells, "");
}

/// pandas heads the columns of an array 0, 1, 2, which a short row of data may hold too.
bool has_numbered_header(std::span<const CsvRow> rows) {
  const std::vector<std::string>& cells = rows[0].cells;
  const size_t first = cells[0].empty() ? 1 : 0;
  size_t run = 0;
  while (first + run < cells.size() && cells[first + run] == std::to_string(run)) ++run;
  const bool decimals = rows[1].cells[0].find_first_of(".,") != std::string::npos;
  return run >= 4 || (run >= 1 && first == 1) || (run >= 2 && decimals);
}

/// Whether the first of these rows names the columns. One that is mostly numbers needs better
/// evidence than one word above a number, which may be a missing value.
bool starts_with_header(std::span<const CsvRow> rows, const std::vector<std::string>& label_names) {
  const std::vector<std::string>& cells = rows[0].cells;
  const auto is_data = [](const std::string& cell) { return !cell.empty() && !is_word_cell(cell); };
  if (std::ranges::none_of(cells, is_data)) return true;
  if (rows.size() == 1) return false;
  std::set<std::string> above_numbers;
  for (size_t i = 0; i < std::min(cells.size(), rows[1].cells.size()); ++i) {
    if (!is_word_cell(cells[i])) continue;
    if (is_data(rows[1].cells[i])) above_numbers.insert(cells[i]);
    const bool recurs = std::ranges::any_of(rows.subspan(1), [&](const CsvRow& row) {
      return i < row.cells.size() && row.cells[i] == cells[i];
    });
    if (!recurs && (is_named_one_of(cells[i], usual_label_names) ||
                    std::ranges::count(label_names, folded_name(cells[i]), folded_name) > 0)) {
      return true;
    }
  }
  return above_numbers.size() > 1 || has_numbered_header(rows);
}

size_t usual_width(std::span<const CsvRow> rows) {
  std::map<size_t, int> counts;
  for (const CsvRow& row : rows) ++counts[width_of_row(row)];
  return std::ranges::max_element(
             counts, {}, [](const auto& entry) { return std::pair(entry.second, entry.first); })
      ->first;
}

std::vector<std::string> headings_of(CsvRow header, std::span<const CsvRow> rows, char separator) {
  std::vector<std::string>& cells = header.cells;
  // NumPy's savetxt writes its header as a comment.
  if (cells[0].starts_with("# ")) cells[0].erase(0, 2);
  if (cells[0] == "#" && separator == ' ') cells.erase(cells.begin());
  // R's write.table has no cell above its row names.
  const std::string& first = rows[0].cells[0];
  if (cells.size() + 1 == usual_width(rows) && !is_named_one_of(cells[0], usual_index_names) &&
      (first == "1" || is_word_cell(first))) {
    cells.insert(cells.begin(), "");
  }
  // A cell that is empty and has data below it still heads a column.
  cells.resize(std::max(width_of_row(header), std::min(cells.size(), usual_width(rows))));
  std::ranges::transform(cells, cells.begin(), tidy_name);
  return cells;
}

void name_csv_columns(const std::vector<std::string>& headings, CsvTable& table) {
  std::map<std::string, int> uses{{"", 1}};
  for (const std::string& heading : headings) ++uses[folded_name(heading)];
  for (const std::string& heading : headings) {
    const bool own = uses[folded_name(heading)] == 1;
    table.columns.push_back(
        {heading, own ? heading : fmt::format("column {}", table.columns.size() + 1)});
  }
}

void add_table_row(CsvRow& row, size_t least, CsvTable& table) {
  const size_t width = table.columns.size();
  require(row.cells.size() >= least && width_of_row(row) <= width,
          "{}:{}: this row has {} cells, but the table has {} columns; it starts with {}",
          table.file, row.line, row.cells.size(), width, some_names({row.cells[0]}));
  row.cells.resize(width);
  for (size_t i = 0; i < width; ++i) {
    CsvColumn& column = table.columns[i];
    std::optional<double> value = table.dialect.number(row.cells[i]);
    if (!value) value = truth_value(row.cells[i]);
    column.values.push_back(value.value_or(NAN));
    if (!value) column.others.emplace(table.lines.size(), std::move(row.cells[i]));
  }
  table.lines.push_back(row.line);
}

}  // namespace

CsvTable read_csv_table(const std::filesystem::path& file, size_t needed,
                        const std::vector<std::string>& label_names) {
  const std::string text = read_file(file);
  CsvTable table{.file = file.string()};
  // The decimal mark is known only at the end, so the first pass keeps just the top of the file.
  constexpr size_t top_rows = 100;
  std::vector<CsvRow> top;
  table.dialect = for_each_csv_row(text, table.file, [&](CsvRow& row) {
    if (top.size() < top_rows) top.push_back(std::move(row));
  });
  require(!top.empty(), "{}: the file is empty", table.file);

  // Above a header, a row that is too short to be an example is a title.
  std::span<const CsvRow> rows = top;
  const size_t full = std::min(needed, usual_width(rows));
  const auto first_full =
      std::ranges::find_if(rows, [&](const CsvRow& row) { return filled_cells(row) >= full; });
  if (first_full != rows.end() && starts_with_header({first_full, rows.end()}, label_names)) {
    rows = {first_full, rows.end()};
  }
  table.has_header = starts_with_header(rows, label_names);
  if (table.has_header) {
    require(rows.size() > 1, "{}: there are no examples below the header", table.file);
    name_csv_columns(headings_of(rows[0], rows.subspan(1), table.dialect.separator), table);
    rows = rows.subspan(1);
  } else {
    name_csv_columns(std::vector<std::string>(usual_width(rows)), table);
  }
  const size_t least = std::min(usual_width(rows), table.columns.size());
  for_each_csv_row(text, table.file, [&](CsvRow& row) {
    if (row.line >= rows[0].line) add_table_row(row, least, table);
  });
  for (CsvColumn& column : table.columns) {
    column.is_text = column.others.size() == table.lines.size() &&
                     std::ranges::none_of(column.others, [](const auto& cell) {
                       return looks_numeric(cell.second);
                     });
  }
  return table;
}

}  // namespace lockstep
