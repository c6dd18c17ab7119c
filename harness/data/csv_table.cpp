#include "harness/data/csv_table.hpp"

#include <algorithm>
#include <cmath>
#include <set>
#include <span>

#include "engine/base/error.hpp"
#include "engine/base/file.hpp"
#include "harness/data/csv_units.hpp"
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

bool is_data_cell(const std::string& cell) { return !cell.empty() && !is_word_cell(cell); }

bool holds_data(const CsvRow& row) { return std::ranges::any_of(row.cells, is_data_cell); }

/// Whether its numbers rise evenly, as the years or wavelengths that head some tables do.
bool is_a_scale(const CsvRow& row) {
  std::vector<double> marks;
  for (const std::string& cell : row.cells) {
    if (const auto number = CsvDialect{.decimal_mark = '.'}.number(cell)) marks.push_back(*number);
  }
  if (marks.size() < 3 || marks[0] < 100 || marks[1] <= marks[0]) return false;
  const auto uneven = [&](double mark, double next) { return next - mark != marks[1] - marks[0]; };
  return std::ranges::adjacent_find(marks, uneven) == marks.end();
}

/// Whether the first of these rows, which has no number, is no example with missing values either.
bool is_row_of_words(std::span<const CsvRow> rows) {
  if (rows.size() < 2 || holds_data(rows[0]) || !holds_data(rows[1])) return false;
  for (size_t i = 0; i < rows[0].cells.size(); ++i) {
    const std::string& cell = rows[0].cells[i];
    const auto repeats = [&](const CsvRow& row) {
      return i < row.cells.size() && row.cells[i] == cell;
    };
    if (cell.empty()) continue;
    if (says_missing(cell) || std::ranges::any_of(rows.subspan(1), repeats)) return false;
  }
  return true;
}

/// Of two rows of words, the second has the units, unless it stands apart or names the labels.
bool starts_with_title(std::span<const CsvRow> rows) {
  const auto names_labels = [](const std::string& cell) {
    return is_named_one_of(cell, usual_label_names);
  };
  return is_row_of_words(rows.subspan(1)) && !holds_data(rows[0]) &&
         filled_cells(rows[1]) + 1 >= width_of_row(rows[2]) &&
         std::ranges::none_of(rows[0].cells, names_labels) &&
         (rows[1].line - rows[0].line > rows[2].line - rows[1].line ||
          std::ranges::any_of(rows[1].cells, names_labels));
}

/// Whether the first of these rows names the columns. One that is mostly numbers needs better
/// evidence than one word above a number, which may be a missing value.
bool starts_with_header(std::span<const CsvRow> rows, const std::vector<std::string>& label_names) {
  const std::vector<std::string>& cells = rows[0].cells;
  if (!holds_data(rows[0])) return true;
  if (rows.size() == 1) return false;
  std::set<std::string> above_numbers;
  for (size_t i = 0; i < std::min(cells.size(), rows[1].cells.size()); ++i) {
    if (!is_word_cell(cells[i])) continue;
    if (is_data_cell(rows[1].cells[i])) above_numbers.insert(cells[i]);
    const bool recurs = std::ranges::any_of(rows.subspan(1), [&](const CsvRow& row) {
      return i < row.cells.size() && row.cells[i] == cells[i];
    });
    if (!recurs && (is_named_one_of(cells[i], usual_label_names) ||
                    std::ranges::count(label_names, folded_name(cells[i]), folded_name) > 0)) {
      return true;
    }
  }
  return above_numbers.size() > 1 || has_numbered_header(rows) ||
         (is_a_scale(rows[0]) && std::ranges::none_of(rows.subspan(1), is_a_scale));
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
  std::set<std::string> row_names;
  const auto is_named = [&](const CsvRow& row) {
    const std::string& name = row.cells[0];
    return (is_word_cell(name) || name.find_first_not_of("0123456789") == std::string::npos) &&
           row_names.insert(name).second;
  };
  if (cells.size() + 1 == usual_width(rows) && !is_named_one_of(cells[0], usual_index_names) &&
      std::ranges::all_of(rows, is_named)) {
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
    if (value && row.cells[i].find_first_of(".,") != std::string::npos) column.has_marks = true;
    if (!value) value = truth_value(row.cells[i]);
    column.values.push_back(value.value_or(NAN));
    if (!value) column.others.emplace(table.lines.size(), std::move(row.cells[i]));
  }
  table.lines.push_back(row.line);
}

/// From the line `first` on. Files that were joined repeat the `header`.
void add_table_rows(std::string_view text, int64_t first, const std::vector<std::string>& header,
                    size_t least, CsvTable& table) {
  std::vector<CsvRow> footnotes;  // unless data follows
  for_each_csv_row(text, table.file, [&](CsvRow& row) {
    if (row.line < first || row.cells == header) return;
    if (least > 2 && width_of_row(row) == 1 && is_word_cell(row.cells[0]) && row.line > first) {
      footnotes.push_back(std::move(row));
      return;
    }
    for (CsvRow& held : footnotes) add_table_row(held, least, table);
    footnotes.clear();
    add_table_row(row, least, table);
  });
  for (const CsvRow& row : footnotes) table.remarks.push_back(row.line);
}

}  // namespace

bool says_missing(const std::string& cell) {
  return cell.empty() || is_named_one_of(cell, "nan na n/a #n/a null ?");
}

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
  if (starts_with_title(rows)) rows = rows.subspan(1);
  std::vector<std::string> header;
  table.has_header = starts_with_header(rows, label_names);
  if (table.has_header) {
    require(rows.size() > 1, "{}: there are no examples below the header", table.file);
    const CsvRow& heading = rows[0];
    if (std::ranges::any_of(heading.cells, is_word_cell)) header = heading.cells;
    rows = rows.subspan(1);
    if (is_row_of_words(rows)) {
      table.remarks.push_back(rows[0].line);
      rows = rows.subspan(1);
    }
    name_csv_columns(headings_of(heading, rows, table.dialect.separator), table);
  } else {
    name_csv_columns(std::vector<std::string>(usual_width(rows)), table);
  }
  const size_t least = std::min(usual_width(rows), table.columns.size());
  add_table_rows(text, rows[0].line, header, least, table);
  for (CsvColumn& column : table.columns) {
    const bool has_numbers = read_own_format(column, table.dialect);
    column.is_text = !has_numbers && column.others.size() == table.lines.size() &&
                     std::ranges::none_of(column.others, [](const auto& cell) {
                       return looks_numeric(cell.second);
                     });
  }
  return table;
}

}  // namespace lockstep
