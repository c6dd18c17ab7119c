// Examples from the columns of a CSV file, one to a row.

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "engine/base/text.hpp"
#include "harness/data/csv_columns.hpp"
#include "harness/data/names.hpp"
#include "harness/data/parts.hpp"

namespace lockstep {
namespace {

std::string place_of_cell(const std::string& file, int64_t line, const std::string& column) {
  return fmt::format("{}:{}: in {}", file, line, some_names({column}));
}

/// A spreadsheet's row of totals would pass for an example, and a far-off one.
void require_no_totals(const CsvTable& table, const std::vector<size_t>& inputs,
                       const std::vector<size_t>& labels) {
  const size_t last = table.lines.size() - 1;
  const auto says_total = [&](const CsvColumn& column) {
    const auto cell = column.others.find(last);
    if (cell == column.others.end()) return false;
    std::vector<std::string> words = split(folded_name(cell->second), " :");
    std::erase(words, "grand");
    // A class may be called "average".
    const bool is_label = std::ranges::count(labels, size_t(&column - table.columns.data())) > 0;
    return words.size() == 1 &&
           is_named_one_of(words[0],
                           is_label ? "total totals sum" : "total totals sum mean average avg") &&
           std::ranges::count(column.others, cell->second,
                              [](const auto& other) { return other.second; }) == 1;
  };
  const auto is_sum = [&](size_t input) {
    const std::vector<double>& values = table.columns[input].values;
    const double sum = std::accumulate(values.begin(), values.end() - 1, 0.0);
    // In a column that is nearly all zeros, a sum is met by chance.
    return values.size() - std::ranges::count(values, 0) > 8 &&
           std::abs(values.back() - sum) < 1e-3 * std::abs(sum);
  };
  require(std::ranges::none_of(table.columns, says_total) && !std::ranges::all_of(inputs, is_sum),
          "{}:{}: this last row holds totals, and is no example; delete it", table.file,
          table.lines.back());
}

/// Reports the fault that comes first in the file.
void require_numbers_in(const CsvTable& table, const std::vector<size_t>& columns) {
  const CsvColumn* first = nullptr;
  size_t row = table.lines.size();
  for (const size_t i : columns) {
    const CsvColumn& column = table.columns[i];
    const auto faulty = std::ranges::find_if(
        column.others, [&](const auto& cell) { return std::isnan(column.values[cell.first]); });
    if (faulty == column.others.end() || faulty->first >= row) continue;
    first = &column;
    row = faulty->first;
  }
  if (!first) return;
  const std::string& cell = first->others.at(row);
  fail("{}: {}{}", place_of_cell(table.file, table.lines[row], first->name),
       table.dialect.why_no_number(cell),
       first->is_text && !cell.empty() ? "; if the column holds categories, give it to --label, "
                                         "turn it into numbers, or list it under "
                                         "'ignore' in the network's [columns]"
                                       : "");
}

IdxArray array_of_columns(const CsvTable& table, const std::vector<size_t>& columns,
                          const Field& field) {
  std::vector<double> values;
  values.reserve(table.lines.size() * columns.size());
  for (size_t row = 0; row < table.lines.size(); ++row) {
    for (const size_t i : columns) values.push_back(table.columns[i].values[row]);
  }
  return {field.batch_type(std::ssize(table.lines)).shape, std::move(values)};
}

/// Makes each label the position of its word. Numbers among words are words too.
void spell_labels(const CsvTable& table, const std::vector<size_t>& columns, DataPart& part) {
  std::vector<double>& labels =
      std::get<std::vector<double>>(part.split.fields[labels_field].values);
  std::map<std::string, double> positions;
  for (size_t i = 0; i < labels.size(); ++i) {
    const CsvColumn& column = table.columns[columns[i % columns.size()]];
    const auto cell = column.others.find(i / columns.size());
    const std::string word =
        cell == column.others.end() ? fmt::format("{}", labels[i]) : cell->second;
    const auto [known, is_new] = positions.try_emplace(word, double(positions.size()));
    labels[i] = known->second;
    if (!is_new) continue;
    if (says_missing(word)) {
      fail("{}: the label is missing ({}); fill it in, or leave out the example",
           part.place(labels_field, int64_t(i)), some_names({word}));
    }
    part.label_words.push_back(tidy_name(word));
  }
}

}  // namespace

DataPart read_csv_part(const Network& network, const std::filesystem::path& file,
                       const std::vector<std::string>& label_columns, Dataset& data) {
  require(network.fields.size() == 2,
          "{}: {} has more fields than an input and labels, so it needs an .npz file",
          file.string(), network.name);
  const Preparation& preparation = data.preparation;
  std::vector<std::string> asked = label_columns;
  if (asked.empty()) asked = preparation.label_columns;
  if (asked.empty()) asked = configured_columns(network, "labels");
  const CsvTable table = read_csv_table(
      file, element_count(network.fields[0].shape) + element_count(network.fields[1].shape), asked);
  if (!table.remarks.empty()) {
    data.notes.push_back(fmt::format("{}: skipped as units or footnotes: line {}", table.file,
                                     fmt::join(table.remarks, ", ")));
  }
  if (preparation.columns.empty()) choose_columns(network, table, asked, data);
  const auto find_all = [&](const std::vector<std::string>& names) {
    std::vector<size_t> found(names.size());
    std::ranges::transform(names, found.begin(),
                           [&](const std::string& name) { return find_column(table, name); });
    return found;
  };
  const std::vector<size_t> inputs = find_all(preparation.columns);
  const std::vector<size_t> labels = find_all(preparation.label_columns);
  require(label_columns.empty() || find_all(label_columns) == labels,
          "--label: the saved model predicts {}", some_names(preparation.label_columns));
  // By number, the columns are the same only if the table is laid out as before.
  for (const size_t input : inputs) {
    require(std::ranges::count(labels, input) == 0, "{}: '{}' would be both an input and a label",
            table.file, table.columns[input].name);
    const bool by_number =
        std::ranges::count(preparation.columns, fmt::format("column {}", input + 1)) > 0;
    require(!by_number || !is_bookkeeping_column(table, table.columns[input]),
            "{}: column {} is an index here, but was an input in training; save the table without "
            "its index, or give both files a header",
            table.file, input + 1);
  }
  require_no_totals(table, inputs, labels);
  // A few words among numbers are slips, and no classes.
  const bool words = !is_regression(network) && std::ranges::any_of(labels, [&](size_t i) {
    return table.columns[i].others.size() * 10 > table.lines.size();
  });
  std::vector<size_t> numeric = inputs;
  if (!words) numeric.insert(numeric.end(), labels.begin(), labels.end());
  require_numbers_in(table, numeric);

  DataPart part;
  part.split.fields.push_back(array_of_columns(table, inputs, network.fields[input_field]));
  part.split.fields.push_back(array_of_columns(table, labels, network.fields[labels_field]));
  part.place = [file = table.file, lines = table.lines,
                names = std::array{preparation.columns, preparation.label_columns}](
                   size_t field, int64_t element) {
    const size_t width = names[field].size();
    return place_of_cell(file, lines[element / width], names[field][element % width]);
  };
  if (words) spell_labels(table, labels, part);
  return part;
}

}  // namespace lockstep
