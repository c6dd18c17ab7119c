#include "harness/data/csv_columns.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "engine/base/text.hpp"
#include "harness/data/names.hpp"

namespace lockstep {
namespace {

using Columns = std::vector<const CsvColumn*>;

/// A column with so many kinds too many still holds the labels, and its slips must be reported.
constexpr int64_t label_slips = 2;

std::vector<std::string> names_of_columns(const Columns& columns) {
  std::vector<std::string> names;
  for (const CsvColumn* column : columns) names.push_back(column->name);
  return names;
}

bool is_empty_column(const CsvColumn& column) {
  return column.is_text &&
         std::ranges::all_of(column.others, [](const auto& cell) { return cell.second.empty(); });
}

/// As "PassengerId" and "user_id" are.
bool is_named_as_id(const CsvColumn& column) {
  const std::string& name = column.heading;
  return name.ends_with("Id") || name.ends_with("ID") || name.ends_with("_id") ||
         name.ends_with(" id");
}

/// It counts the rows, or is named as one.
bool may_be_an_id(const CsvColumn& column) {
  const auto jumps = [](double value, double next) { return next != value + 1; };
  return is_named_as_id(column) ||
         std::ranges::adjacent_find(column.values, jumps) == column.values.end();
}

bool may_hold_classes(const CsvColumn& column, int64_t classes) {
  std::set<std::string_view> words;
  std::set<double> numbers;
  for (const auto& cell : column.others) words.insert(cell.second);
  for (size_t row = 0; row < column.values.size(); ++row) {
    const double value = column.values[row];
    if (std::isnan(value) || column.others.contains(row)) continue;
    if (value != std::floor(value)) return false;
    numbers.insert(value);
  }
  const int64_t kinds = std::ssize(words) + std::ssize(numbers);
  return kinds >= 2 && kinds <= classes;
}

/// The last, unless it cannot hold the classes and a column of words or the first one can.
const CsvColumn* likeliest_class_column(const Columns& columns, int64_t classes) {
  if (may_hold_classes(*columns.back(), classes + label_slips)) return columns.back();
  Columns words = columns;
  std::erase_if(words, [&](const CsvColumn* column) {
    return !column->is_text || !may_hold_classes(*column, classes + label_slips);
  });
  if (words.size() == 1) return words[0];
  return may_hold_classes(*columns[0], classes) ? columns[0] : columns.back();
}

/// None if no name says so.
Columns usual_label_columns(const Columns& columns, size_t count) {
  const auto named = [&](const std::string& start) {
    Columns found = columns;
    std::erase_if(found, [&](const CsvColumn* column) {
      const std::string name = folded_name(column->heading);
      // Several are numbered, as "y1" and "target_2" are.
      return count == 1 ? name != start
                        : name.substr(0, name.find_first_of("_ 0123456789")) != start;
    });
    return found;
  };
  for (const std::string& usual : split(usual_label_names, " ")) {
    // Beside "x", "y" may be a coordinate.
    if (usual == "y" && !named("x").empty() && columns.size() > 2 * count) continue;
    if (Columns found = named(usual); found.size() == count) return found;
  }
  return {};
}

/// By their place, and with a warning if others would do as well.
Columns guessed_label_columns(const Network& network, const Columns& columns, size_t count,
                              Dataset& data) {
  Columns labels{columns.end() - int64_t(count), columns.end()};
  if (count == 1 && !is_regression(network)) {
    labels = {likeliest_class_column(columns, network.classes)};
    const auto is_rival = [&](const CsvColumn* column) {
      return column != labels[0] && column->is_text >= labels[0]->is_text &&
             may_hold_classes(*column, network.classes);
    };
    if (std::ranges::none_of(columns, is_rival)) return labels;
  }
  data.warnings.push_back(fmt::format(
      "{}: {} {} taken for the labels only by place; to be sure, give `train` --label, or name "
      "'labels' in the network's [columns]",
      data.source, some_names(names_of_columns(labels)), count == 1 ? "is" : "are"));
  return labels;
}

/// Columns of words, and then ids, are left out only if that leaves just what the network takes.
void drop_surplus_columns(Columns& inputs, size_t wanted) {
  for (const bool ids : {false, true}) {
    if (inputs.size() <= wanted) return;
    Columns fewer = inputs;
    std::erase_if(fewer, [&](const CsvColumn* column) {
      return column->is_text || (ids && may_be_an_id(*column));
    });
    if (fewer.size() == wanted) inputs = fewer;
  }
}

}  // namespace

bool is_bookkeeping_column(const CsvTable& table, const CsvColumn& column) {
  if (column.heading.empty()) {
    return is_empty_column(column) || (table.has_header && &column == table.columns.data());
  }
  // "index" also names measurements, which repeat or have fractions.
  const auto all_differ = [&] {
    std::set<double> seen;
    return std::ranges::all_of(column.values, [&](double value) {
      return std::isnan(value) || (value == std::floor(value) && seen.insert(value).second);
    });
  };
  return column.heading.starts_with("Unnamed: 0") || is_named_one_of(column.heading, "id") ||
         (is_named_one_of(column.heading, usual_index_names) && all_differ());
}

std::vector<std::string> configured_columns(const Network& network, std::string_view key) {
  const Setting* table = network.file.find("columns");
  const Setting* setting = table ? table->find(key) : nullptr;
  if (!setting) return {};
  std::vector<std::string> names;
  for (const Setting& item :
       setting->is<Setting::List>() ? setting->items() : std::vector{*setting}) {
    names.push_back(item.is<int64_t>() ? std::to_string(item.integer(1)) : item.text());
  }
  return names;
}

size_t find_column(const CsvTable& table, const std::string& name) {
  const std::vector<CsvColumn>& columns = table.columns;
  auto found = std::ranges::find(columns, name, &CsvColumn::name);
  if (found == columns.end()) {
    found = std::ranges::find(columns, folded_name(name),
                              [](const CsvColumn& column) { return folded_name(column.name); });
  }
  if (found != columns.end()) return found - columns.begin();
  for (size_t i = 0; i < columns.size(); ++i) {
    if (name == std::to_string(i + 1) || name == fmt::format("column {}", i + 1)) return i;
  }
  fail("{}: no column is named '{}'; {}", table.file, name,
       table.has_header ? "it has " + some_names(names_of(columns))
                        : fmt::format("it has {} columns, and no header", columns.size()));
}

void choose_columns(const Network& network, const CsvTable& table,
                    const std::vector<std::string>& label_names, Dataset& data) {
  const size_t width = element_count(network.fields[input_field].shape);
  const size_t count = element_count(network.fields[labels_field].shape);
  Columns inputs;
  for (const CsvColumn& column : table.columns) {
    if (!is_bookkeeping_column(table, column)) inputs.push_back(&column);
  }
  for (const std::string& name : configured_columns(network, "ignore")) {
    std::erase(inputs, &table.columns[find_column(table, name)]);
  }
  Columns labels;
  for (const std::string& name : label_names) {
    labels.push_back(&table.columns[find_column(table, name)]);
  }
  if (labels.empty()) {
    // Remarks and ids at the end of a table are no labels, nor in regression are any words.
    Columns candidates = inputs;
    while (candidates.size() > width + count &&
           (candidates.back()->is_text || is_named_as_id(*candidates.back())) &&
           (is_regression(network) ||
            !may_hold_classes(*candidates.back(), network.classes + label_slips))) {
      candidates.pop_back();
    }
    require(candidates.size() > count,
            "{}: it has {} columns of data, but {} takes {} and {} more "
            "for the labels",
            table.file, candidates.size(), network.name, width, count);
    labels = usual_label_columns(candidates, count);
    if (labels.empty()) labels = guessed_label_columns(network, candidates, count, data);
  }
  const std::string chosen = some_names(names_of_columns(labels));
  require(std::set(labels.begin(), labels.end()).size() == count && labels.size() == count,
          "{}: the labels are to be {}, but {} predicts {}; its 'labels' gives their shape",
          table.file, chosen, network.name, count);
  for (const CsvColumn* label : labels) std::erase(inputs, label);
  drop_surplus_columns(inputs, width);
  require(inputs.size() == width,
          "{}: with the labels in {}, {} columns are left for the input ({}), but {} takes {}; "
          "change its 'input', or name 'labels' and what to 'ignore' in its [columns]",
          table.file, chosen, inputs.size(), some_names(names_of_columns(inputs)), network.name,
          width);
  data.preparation.columns = names_of_columns(inputs);
  data.preparation.label_columns = names_of_columns(labels);
  data.notes.push_back(fmt::format("inputs from {}", some_names(data.preparation.columns)));
  data.notes.push_back(fmt::format("labels from {}{}", chosen,
                                   label_names.empty() ? " (--label names another)" : ""));
  Columns unused;
  for (const CsvColumn& column : table.columns) {
    const bool used = std::ranges::count(inputs, &column) + std::ranges::count(labels, &column) > 0;
    if (!used && !is_empty_column(column)) unused.push_back(&column);
  }
  if (!unused.empty()) data.notes.push_back("left out: " + some_names(names_of_columns(unused)));
}

}  // namespace lockstep
