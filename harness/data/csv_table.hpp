// A CSV file as named columns: what lies between any title and the end.
#pragma once

#include <filesystem>
#include <map>

#include "engine/base/csv.hpp"

namespace lockstep {

/// What the columns of labels and of row numbers are usually called. The likeliest come first.
constexpr std::string_view usual_label_names = "label labels target class y outcome";
constexpr std::string_view usual_index_names = "id index idx # rownames ...1";

struct CsvColumn {
  std::string heading;  ///< May be empty.
  std::string name;     ///< The heading, or "column N" if it has none of its own.
  /// True and false count as 1 and 0.
  std::vector<double> values;
  /// The cells that are no plain numbers, by row. Those with the column's unit have a value too.
  std::map<size_t, std::string> others;
  bool has_marks = false;  ///< Some of its plain numbers have a point or a comma.
  bool is_text = false;    ///< It has no number at all, or is empty.
};

struct CsvTable {
  std::string file;
  CsvDialect dialect;
  bool has_header = false;
  std::vector<int64_t> lines;  ///< Of each row of data.
  std::vector<CsvColumn> columns;
  std::vector<int64_t> remarks;  ///< The lines of units and footnotes that were skipped.
};

/// The ways in which people and programs write that a value is missing.
bool says_missing(const std::string& cell);

/// Rows of data have at least `needed` cells, and `label_names` may be in the header. Throws
/// InputError if there is no such row, or if their lengths differ.
CsvTable read_csv_table(const std::filesystem::path& file, size_t needed,
                        const std::vector<std::string>& label_names);

}  // namespace lockstep
